// What is said of a span, and its colour.

import { FLAGS, factsOf } from "#timeline/tracks";
import { count, duration, moment } from "#ui/format";
import { COLOURS, GREY, theme } from "#ui/theme";

/** @import { Timeline } from "#schema" */
/** @import { Span } from "#timeline/tracks" */

export const ACTIVITY_COLOURS = { running: COLOURS.sky, collecting: COLOURS.red, waiting: GREY };

/** @type {(data: Timeline, name: number) => string} */
export function colourOf({ activities }, name) {
  const activity = activities[name];
  return activity ? theme().wash(ACTIVITY_COLOURS[activity], 0.62) : theme().tintAt(name);
}

/** @type {(data: Timeline, span: Span) => string} */
export function titleOf({ names }, span) {
  const { name, flags } = factsOf(span);
  return flags & FLAGS.mixed ? `${names[name]} and others` : names[name];
}

/** @type {(data: Timeline, span: Span) => [label: string, value: string][]} */
export function describe({ kind }, span) {
  const { start, end, flags, busy, count: merged } = factsOf(span);
  const isOpen = flags & (FLAGS.resumed | FLAGS.cut);
  /** @type {([string, string] | false | 0)[]} */
  const rows = [
    merged > 1 && [kind === "trace" ? "Merged calls" : "Merged spans", count(merged)],
    [merged > 1 ? "Together" : "Duration", `${isOpen ? "≥ " : ""}${duration(busy)}`],
    ["Start", flags & FLAGS.resumed ? "before this part" : moment(start, (end - start) / 100)],
    flags & FLAGS.cut && ["End", "after this part"],
    flags & FLAGS.unwound && ["End", "left without returning"],
    ["On", span.track.label],
  ];
  return rows.filter((row) => !!row);
}
