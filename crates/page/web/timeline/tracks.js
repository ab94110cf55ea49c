// Tracks of spans, unpacked so that a moment can be looked up in them.

import { has, load } from "#data";
import { rangeText } from "#state";
import { firstAbove, indices, memo } from "#util";

/** @import { Range, SpanColumns, TrackData } from "#schema" */

/** @typedef {SpanColumns & {start: Float64Array, end: Float64Array}} Row */
/** @typedef {Omit<TrackData, "rows"> & {rows: Row[]}} Track */
/** @typedef {{track: Track, depth: number, at: number}} Span */

export const isTrace = !has("runtime");
export const FLAGS = {
  resumed: 1,
  cut: 2,
  unwound: 4,
  mixed: 8,
  inferred: 16,
  suspended: 32,
  wait: 64,
};

/** @type {(columns: SpanColumns) => Row} */
function unpacked(columns) {
  const { gap, length } = columns;
  const [start, end] = [new Float64Array(gap.length), new Float64Array(gap.length)];
  for (let at = 0, time = 0; at < gap.length; at++) {
    start[at] = time += gap[at];
    end[at] = time += length[at];
  }
  return { ...columns, start, end };
}

export const loadTimeline = memo(async () => {
  const data = await load("timeline");
  /** @type {Track[]} */
  const tracks = data.tracks.map((track) => ({ ...track, rows: track.rows.map(unpacked) }));
  return { data, tracks };
});

/** @param {Span} span */
export function factsOf({ track, depth, at }) {
  const { start, end, name, flags, count, idle } = track.rows[depth];
  const busy = end[at] - start[at] - idle[at];
  return {
    start: start[at],
    end: end[at],
    name: name[at],
    flags: flags[at],
    count: count[at],
    busy,
  };
}

/**
 * The span of a row that is nearest to a moment, unless that is further off than `slack`.
 * @type {(track: Track, depth: number, time: number, slack: number) => Span | undefined}
 */
export function spanNear(track, depth, time, slack) {
  const row = track.rows[depth];
  if (!row) return undefined;
  const later = firstAbove(row.start, time);
  const [before, after] = [
    time - (row.end[later - 1] ?? -Infinity),
    (row.start[later] ?? Infinity) - time,
  ];
  const isNear = Math.min(before, after) <= slack && row.start.length > 0;
  return isNear ? { track, depth, at: before <= after ? later - 1 : later } : undefined;
}

/** @param {Span} span The span whose key for the state is wanted. */
export function keyOf(span) {
  const { name, start } = factsOf(span);
  return [span.track.id, name, start, span.depth].join("_");
}

/** @param {Span} span The state in which it is selected and fills the view. */
export function zoomedTo(span) {
  const { start, end } = factsOf(span);
  const margin = Math.max((end - start) / 10, 1);
  return { call: keyOf(span), window: rangeText([start - margin, end + margin]) };
}

/**
 * The span that a key names. A key need not have the depth.
 * @type {(tracks: Track[], key: string) => Span | undefined}
 */
export function spanOf(tracks, key) {
  const [id, name, start, depth] = key.split("_").map(parseFloat);
  const track = tracks.find((it) => it.id === id);
  if (!track) return undefined;
  const depths = depth === undefined ? indices(track.rows.length) : [depth];
  const spans = depths.flatMap((it) => spanNear(track, it, start, 0) ?? []);
  return spans.findLast((span) => factsOf(span).name === name);
}

/**
 * The next span with one of these names, by time, then track, then depth. It comes after the
 * selected span if that is in view, and otherwise it is the first in view or beyond. After the last
 * comes the first. A `step` of -1 goes backwards.
 * @type {(tracks: Track[], names: Uint8Array, selected: Span | undefined, view: Range, step: number) => Span | undefined}
 */
export function nextMatch(tracks, names, selected, [left, right], step) {
  const isInView = selected && factsOf(selected).end >= left && factsOf(selected).start <= right;
  const from = isInView && names[factsOf(selected).name] ? selected : undefined;
  /** @type {(a: Span, b: Span) => number} */
  const order = (a, b) =>
    step *
    (factsOf(a).start - factsOf(b).start ||
      a.track.id - b.track.id ||
      a.depth - b.depth ||
      a.at - b.at);
  const nearest = tracks.flatMap((track) =>
    track.rows.flatMap(({ name, start, end }, depth) => {
      const edge = step > 0 ? firstAbove(end, left) : firstAbove(start, right) - 1;
      let at = from ? firstAbove(start, factsOf(from).start - step / 2) - Number(step < 0) : edge;
      for (; at >= 0 && at < name.length; at += step) {
        if (names[name[at]] && (!from || order({ track, depth, at }, from) > 0))
          return [{ track, depth, at }];
      }
      return [];
    }),
  );
  const [match] = nearest.sort(order);
  if (match || left === -Infinity) return match;
  return nextMatch(tracks, names, undefined, [-Infinity, Infinity], step);
}
