// What is said of a span, and its colour.

import { factsOf, FLAGS, isTrace } from "#timeline/tracks";
import { count, duration, moment } from "#ui/format";
import { COLOURS, GREY, theme } from "#ui/theme";

/** @import { Timeline } from "#schema" */
/** @import { Span } from "#timeline/tracks" */

/** @type {[label: string, colour: string]} The legend of a wait. Its alpha is that of the wash. */
export const WAITING = ["Waiting for capabilities to stop", `${GREY}b3`];

/**
 * A span's colour. An eventlog's pauses have a name for each generation.
 * @type {(name: number, flags: number) => string}
 */
export function colourOf(name, flags) {
  if (isTrace) return theme().tintAt(name);
  return theme().wash(flags & FLAGS.wait ? GREY : name % 2 ? COLOURS.red : COLOURS.orange, 0.7);
}

/** @type {(data: Timeline, span: Span) => string} */
export function titleOf({ names }, span) {
  const { name, flags } = factsOf(span);
  return flags & FLAGS.mixed ? `${names[name]} and others` : names[name];
}

/** @type {(span: Span) => [label: string, value: string][]} */
export function describe(span) {
  const { start, end, flags, busy, count: merged } = factsOf(span);
  const isOpen = flags & (FLAGS.resumed | FLAGS.cut);
  /** @type {([string, string] | false | 0)[]} */
  const rows = [
    merged > 1 && ["Merged calls", count(merged)],
    [merged > 1 ? "Together" : "Duration", `${isOpen ? "≥ " : ""}${duration(busy)}`],
    ["Start", flags & FLAGS.resumed ? "before this part" : moment(start, (end - start) / 100)],
    flags & FLAGS.cut && ["End", "after this part"],
    flags & FLAGS.unwound && ["End", "left without returning"],
    flags & FLAGS.inferred && ["End", "not seen, so it may have come earlier"],
    flags & FLAGS.suspended && ["End", "the future waits for its next poll"],
    ["On", span.track.label],
  ];
  return rows.filter((row) => !!row);
}
