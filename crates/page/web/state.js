// What the reader has chosen. It lives in the URL's fragment, which anyone may have edited.

/** @import { Range } from "#schema" */
/** @typedef {Record<string, string | number | undefined>} Changes `undefined` drops a key. */

/** The wait before the URL is written, as browsers ignore a page that writes it on every frame. */
const WRITE_DELAY_MS = 200;

let current = new URLSearchParams(location.hash.slice(1));
let pendingWrite = 0;
/** The keys that the gesture in progress changes, such as a drag or the typing of a word. */
let gesture = "";
/** @type {(() => void)[]} */
const listeners = [];
const notify = () => listeners.forEach((listener) => listener());

addEventListener("popstate", () => {
  clearTimeout(pendingWrite);
  gesture = "";
  current = new URLSearchParams(location.hash.slice(1));
  notify();
});

addEventListener("pointerdown", () => (gesture = ""), { capture: true });

/** @param {() => void} listener */
export const onChange = (listener) => listeners.push(listener);

/** @param {string} key */
export const get = (key) => current.get(key) ?? "";

/** @type {(key: string, count: number) => number | undefined} */
export const getIndex = (key, count) =>
  /^\d+$/.test(get(key)) && Number(get(key)) < count ? Number(get(key)) : undefined;

/**
 * The option that the state has chosen, or else the first.
 * @type {<T extends string>(key: string, options: readonly T[]) => T}
 */
export const getOption = (key, options) => options.find((it) => it === get(key)) ?? options[0];

/**
 * As `getOption`, for options that have titles.
 * @type {<T extends string>(key: string, options: [value: T, title: string][]) => T}
 */
export const getChoice = (key, options) =>
  getOption(
    key,
    options.map(([value]) => value),
  );

/** @type {(key: string) => Range | undefined} */
export function getRange(key) {
  const [from, to] = get(key).split("_").map(parseFloat);
  return Number.isFinite(to - from) && from < to ? [from, to] : undefined;
}

/** @param {Range} range */
export const rangeText = (range) => range.map((end) => Number(end.toPrecision(15))).join("_");

/** @type {(base: URLSearchParams, changes: Changes) => URLSearchParams} */
function changed(base, changes) {
  const result = new URLSearchParams(base);
  for (const [key, value] of Object.entries(changes)) {
    if (value === undefined || value === "") result.delete(key);
    else result.set(key, String(value));
  }
  return result;
}

/** @param {Changes} choices A link to these, and to nothing else that is chosen now. */
export const href = (choices) => `#${changed(new URLSearchParams(), choices)}`;

function write() {
  clearTimeout(pendingWrite);
  if (`${current}` !== location.hash.slice(1)) history.replaceState(null, "", `#${current}`);
}

addEventListener("pointerup", write);

/**
 * A gesture's first change is a step for Back, and its later ones amend that step.
 * @type {(changes: Changes, keys: string) => void}
 */
function record(changes, keys) {
  const next = changed(current, changes);
  if (`${next}` === `${current}`) return;
  clearTimeout(pendingWrite);
  if (keys !== "" && keys === gesture) {
    pendingWrite = setTimeout(write, WRITE_DELAY_MS);
  } else {
    write();
    history.pushState(null, "", `#${next}`);
  }
  [current, gesture] = [next, keys];
}

/** @param {Changes} changes A part of a gesture that is on the screen already. */
export const remember = (changes) => record(changes, Object.keys(changes).join());

/** @param {Changes} changes A part of a gesture, which Back undoes as a whole. */
export function adjust(changes) {
  remember(changes);
  notify();
}

/** @param {Changes} changes A step of its own for Back. */
export function set(changes) {
  record(changes, "");
  notify();
}
