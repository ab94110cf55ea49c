// How a cost centre is shown.

import { count } from "#ui/format";
import { aside, name } from "#ui/parts";
import { theme } from "#ui/theme";

/** @import { Centre, Stacks } from "#schema" */

/** @type {(data: Stacks, centre: Centre) => string} A centre's source line, or else its module. */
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
    aside([
      centre.kind === "inlined" && "inlined, ",
      centre.span ? centre.module : withoutFolder(placeOf(data, centre)),
    ]),
];

/** @type {(centre: Centre, entries: number) => string} */
export function entriesText({ kind, throttled }, entries) {
  if (entries === 0 && kind !== "counted") return "–";
  return `${throttled ? "≥ " : ""}${count(entries)}`;
}

/**
 * A centre's colour, with the hue of its source file or module.
 * @type {(data: Stacks, centre: Centre) => string}
 */
export function colourOf({ lines }, { own, source, module, label }) {
  const family = source ? lines.files[source[0]].name : module;
  return theme().tint(own ? family : undefined, label);
}
