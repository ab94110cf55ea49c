// Shorter forms of Rust and C++ names.

import { cached } from "#util";

/** @typedef {{open: string, parts: Part[], close: string}} Group */
/** @typedef {string | Group} Part */

/**
 * A token of a name. Operators and arrows come first, since their angles open and close nothing.
 */
const TOKEN = /operator ?(?:<=>|<<=?|>>=?|->\*?|[<>]=?|\(\)|\[\])|->|::| as |[<>(){}[\]]|\w+|[^]/gu;
const CLOSERS = new Map(["<>", "()", "{}", "[]"].map(([open, close]) => [open, close]));
const DEEPEST = 64;
/** A last segment that says nothing without the one before it. */
const NAMELESS = /^(\{|\$_|<|operator ?\(\)|'lambda)/;
/** What a form must keep some of. GHC's `<Main.go>` would otherwise become `<…>`. */
const WORD = /[\p{L}\d]/u;

/** @type {(name: string) => Part[]} */
function parse(name) {
  /** @type {Group[]} */
  const groups = [{ open: "", parts: [], close: "" }];
  for (const [token] of name.matchAll(TOKEN)) {
    const top = groups[groups.length - 1];
    if (token === CLOSERS.get(top.open)) {
      top.close = token;
      groups.pop();
    } else if (CLOSERS.has(token) && groups.length < DEEPEST) {
      groups.push({ open: token, parts: [], close: "" });
      top.parts.push(groups[groups.length - 1]);
    } else {
      top.parts.push(token);
    }
  }
  return groups[0].parts;
}

/** @type {(parts: Part[], separator: string) => Part[][]} */
function split(parts, separator) {
  /** @type {Part[][]} */
  const pieces = [[]];
  for (const part of parts) {
    if (part === separator) pieces.push([]);
    else pieces[pieces.length - 1].push(part);
  }
  return pieces;
}

/** @type {(parts: Part[]) => Part[]} */
const withoutPaths = (parts) =>
  parts.filter((part, at) => {
    const isPrefix = (/** @type {number} */ index) =>
      typeof parts[index] === "string" &&
      parts[index + 1] === "::" &&
      parts[index + 2] !== undefined &&
      typeof parts[index + 2] === "string";
    return !isPrefix(at) && !(part === "::" && isPrefix(at - 1));
  });

/**
 * @param {Part[]} parts
 * @param {number} levels How many levels of arguments to keep.
 * @param {(parts: Part[]) => Part[]} inside What to make of the arguments that are kept.
 * @returns {string}
 */
function written(parts, levels, inside) {
  const texts = parts.map((part) => {
    if (typeof part === "string") return part;
    const isArguments = part.open === "<" || (part.open === "(" && part.parts.length > 3);
    const isCut = isArguments && levels === 0;
    const rest = levels - Number(isArguments);
    return part.open + (isCut ? "…" : written(inside(part.parts), rest, inside)) + part.close;
  });
  return texts.join("");
}

/**
 * `<Type as Trait>::method` becomes `Type::method`.
 * @type {(parts: Part[]) => Part[]}
 */
function withoutTrait(parts) {
  const [first, ...rest] = parts;
  if (typeof first !== "object" || first.open !== "<" || rest[0] !== "::") return parts;
  return [...split(first.parts, " as ")[0], ...rest];
}

/** A name and ever shorter forms of it. */
export const forms = cached((/** @type {string} */ name) => {
  const parts = parse(name);
  const plain = withoutTrait(parts);
  const segments = split(plain, "::").map((segment) => written(segment, 0, withoutPaths));
  const named = Math.max(
    0,
    segments.findLastIndex((segment) => !NAMELESS.test(segment)),
  );
  const all = [
    name,
    written(parts, Infinity, withoutPaths),
    written(plain, 1, withoutPaths),
    ...[0, named - 1, named].map((first) => segments.slice(Math.max(first, 0)).join("::")),
  ].filter((form) => WORD.test(form) || !WORD.test(name));
  return all.filter((form, at) =>
    all.slice(0, at).every((earlier) => form.length < earlier.length),
  );
});

/** @type {(name: string, room: number) => string} The longest form that fits, or else the shortest. */
export function shorten(name, room) {
  if (name.length <= room) return name;
  const all = forms(name);
  return all.find((form) => form.length <= room) ?? all[all.length - 1];
}

/**
 * Splits a list at the separators outside brackets.
 * @type {(list: string, separator: string) => string[]}
 */
export const itemsOf = (list, separator) =>
  split(parse(list), separator).map((item) => written(item, Infinity, (same) => same));

/**
 * Shortens a retainer and keeps its kind, which a name's shorter forms drop.
 * @type {typeof shorten}
 */
export function shortenRetainer(label, room) {
  const [, kind, name, maker] = /^(\S+) (.*?)(?: from (.*))?$/.exec(label) ?? [];
  if (label.length <= room || !kind) return shorten(label, room);
  const left = room - kind.length;
  if (!maker) return `${kind} ${shorten(name, left)}`;
  return `${kind} ${shorten(name, left / 2)} from ${shorten(maker, left / 2)}`;
}
