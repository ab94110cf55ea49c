// What a stack can be weighed by.

import { bytes, count, duration } from "#ui/format";

/** @typedef {"time" | "bytes" | "blocks" | "entries"} Measure */

/** @type {Measure[]} In the order of the exact sums. */
export const MEASURES = ["time", "bytes", "blocks", "entries"];

/** @type {Record<Measure, string>} */
export const TITLES = { time: "Time", bytes: "Bytes", blocks: "Blocks", entries: "Entries" };

/** Unlike the others, entries are by custom a function's own. */
export const INHERITED_TITLES = { ...TITLES, entries: "Entries within" };

/** @type {Record<Measure, (amount: number) => string>} */
export const FORMATS = { time: duration, bytes, blocks: count, entries: count };
