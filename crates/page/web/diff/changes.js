// Old and new amounts, and how a change is written and coloured.

import { h } from "#ui/dom";
import { bytes, count, duration, percent, signed } from "#ui/format";
import { COLOURS, theme } from "#ui/theme";

/** @import { Compared, Pairs } from "#schema" */
/** @typedef {{old: number, now: number, change: number, isNoise: boolean}} Change */
/** @typedef {(amount: number) => string} Format */

/** @type {Record<Compared["name"], {title: string, format: Format}>} */
export const MEASURES = {
  time: { title: "Time", format: duration },
  entries: { title: "Entries", format: count },
  alloc: { title: "Bytes", format: bytes },
  blocks: { title: "Blocks", format: count },
  retained: { title: "Live heap", format: bytes },
  wait: { title: "Waits", format: duration },
  wall: { title: "Wall time", format: duration },
};
export const [GREW, SHRANK] = [COLOURS.red, COLOURS.blue];

/** @type {(pairs: Pairs, at: number) => Change} */
export const changeAt = ({ old, change, is_noise }, at) => ({
  old: old[at],
  now: old[at] + change[at],
  change: change[at],
  isNoise: is_noise[at] === 1,
});

/** @param {Change} change Nothing, if it is noise. */
export const realChange = ({ change, isNoise }) => (isNoise ? 0 : change);

/** @param {Change} change */
export function ratioText({ old, now, change }) {
  if (change === 0) return "same";
  if (old === 0 || now === 0) return old === 0 ? "new" : "gone";
  return now >= 10 * old ? `${count(now / old)}×` : signed(change / old, percent);
}

/** @type {(change: Change, format: Format) => string} */
export const changeText = (it, format) =>
  it.change === 0
    ? "none"
    : `${signed(it.change, format)} (${it.isNoise ? "noise" : ratioText(it)})`;

/** @type {(change: Change, text: string) => HTMLElement} */
export const coloured = (change, text) =>
  h("span", { class: ["shrank", "faint", "grew"][Math.sign(realChange(change)) + 1] }, text);

/** @param {Change} change Its colour is stronger the larger the change is for its size. */
export function colourOf(change) {
  const part = realChange(change) / Math.max(change.old, change.now);
  if (!part) return theme().dimmed;
  return theme().wash(part > 0 ? GREW : SHRANK, 0.16 + 0.48 * Math.sqrt(Math.abs(part)));
}
