// How a cost centre is shown.

import { count } from "#ui/format";
import { aside, name } from "#ui/parts";
import { theme } from "#ui/theme";

/** @import { Centre, Stacks } from "#schema" */

/** @type {(data: Stacks, centre: Centre) => string} Its source line, or else its module. */
export function placeOf({ lines }, { source, span, module }) {
  if (span) return `${module} ${span}`;
  return source ? `${lines.files[source[0]].name}:${source[1]}` : module;
}

/** @param {string} path */
export const withoutFolder = (path) => path.slice(path.lastIndexOf("/") + 1);

/** @type {(data: Stacks, centre: Centre, room?: number) => import("#ui/dom").Child} */
export const centreCell = (data, centre, room = 64) => [
  name(centre.label, room),
  centre.kind !== "built-in" &&
    aside(centre.span ? centre.module : withoutFolder(placeOf(data, centre))),
];

/** @type {(centre: Centre, entries: number) => string} */
export function entriesText({ kind, throttled }, entries) {
  if (entries === 0 && kind !== "own" && kind !== "library") return "–";
  return `${throttled ? "≥ " : ""}${count(entries)}`;
}

/** @type {(data: Stacks, centre: Centre) => string} The hue is that of its source file, or else its module. */
export function colourOf({ lines }, { kind, source, module, label }) {
  const family = source ? lines.files[source[0]].name : module;
  return theme().tint(kind === "own" ? family : undefined, label);
}
