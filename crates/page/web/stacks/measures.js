// What a stack can be weighed by.

import { bytes, count, duration } from "#ui/format";

/** @typedef {"time" | "bytes" | "blocks" | "entries"} Measure */

/** @type {Measure[]} In the order of the exact sums. */
export const MEASURES = ["time", "bytes", "blocks", "entries"];

/** @type {Record<Measure, string>} */
export const TITLES = { time: "Time", bytes: "Bytes", blocks: "Blocks", entries: "Entries" };

/** @type {Record<Measure, (amount: number) => string>} */
export const FORMATS = { time: duration, bytes, blocks: count, entries: count };
