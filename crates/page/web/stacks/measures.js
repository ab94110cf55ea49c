// What a stack can be weighed by.

import { load } from "#data";
import { bytes, count, duration } from "#ui/format";

/** @typedef {"time" | "bytes" | "blocks" | "entries" | "wait" | "wall"} Measure */

/** @type {Measure[]} The measures, in the order of the exact sums. */
export const MEASURES = ["time", "bytes", "blocks", "entries", "wait", "wall"];

/** @type {(measure: Measure) => measure is "wait" | "wall"} */
export const needsWaits = (measure) => measure === "wait" || measure === "wall";

/** @type {Record<Measure, string>} */
export const TITLES = {
  time: "Time",
  bytes: "Bytes",
  blocks: "Blocks",
  entries: "Entries",
  wait: "Waits",
  wall: "Wall time",
};

/**
 * The titles of inherited amounts. Unlike the other measures, entries are by custom a function's
 * own.
 */
export const INHERITED_TITLES = { ...TITLES, entries: "Entries within" };

const estimate = await load("overview").then(
  (run) => (run.is_rounded ? "~" : ""),
  () => "",
);

/** @type {Record<Measure, (amount: number) => string>} */
export const FORMATS = {
  time: (ns) => estimate + duration(ns),
  bytes: (amount) => estimate + bytes(amount),
  blocks: count,
  entries: count,
  wait: duration,
  wall: duration,
};
