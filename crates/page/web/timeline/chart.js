// Tracks one below the other, under an axis of time.

import * as state from "#state";
import { COUNTERS_HEIGHT, countersAt, drawCounters } from "#timeline/counters";
import { describe, titleOf } from "#timeline/describe";
import { describeLoad, drawLoad, LOAD_HEIGHT, loadText } from "#timeline/load";
import { drawRow, ROW } from "#timeline/rows";
import { factsOf, keyOf, spanNear, zoomedTo } from "#timeline/tracks";
import { onKeys } from "#ui/dom";
import { clip, drawCut, drawTimeAxis, outline, traceLine } from "#ui/drawing";
import { counted, moment } from "#ui/format";
import { Surface } from "#ui/surface";
import { GREY, theme } from "#ui/theme";
import { Viewport } from "#ui/viewport";
import { clamp } from "#util";

/** @import { Timeline } from "#schema" */
/** @import { Span, Track } from "#timeline/tracks" */
/** @import { Pen } from "#ui/surface" */
/** @import { Tip } from "#ui/tooltip" */

/**
 * @typedef {object} Shown
 * @property {Track[]} tracks
 * @property {number} levels How many rows of each to show.
 * @property {Span | undefined} selected
 * @property {Uint8Array | undefined} found For each name, whether the search matches it.
 */

const AXIS = 22;
const HEADING = 22;
const GAP = 8;
const NARROWEST_NS = 20;
/** How near the pointer must come to a thin span or a mark, in pixels. */
const REACH = 3;

export class TimelineChart {
  surface = new Surface("Timeline", (pen) => this.#draw(pen));
  viewport = new Viewport(this.surface, "window", NARROWEST_NS);
  controls = this.viewport.controls(() => this.reset());
  #data;
  /** @type {Shown} */
  #shown = { tracks: [], levels: 0, selected: undefined, found: undefined };
  /** Where each track's heading lies, and then where the last track ends. */
  #tops = [0];

  /** @param {Timeline} data */
  constructor(data) {
    this.#data = data;
    this.viewport.limits = [data.start_ns, Math.max(data.end_ns, data.start_ns + 1)];
    this.surface.onHover((x, y) => this.#describe(x, y));
    this.surface.onClick((x, y, clicks) => {
      const span = this.#spanAt(x, y);
      if (clicks === 2) this.zoomTo(this.#shown.selected);
      else state.set({ call: span && keyOf(span) });
    });
    onKeys(this.surface.canvas, {
      ArrowLeft: () => this.#step((span) => this.#neighbour(span, -1)),
      ArrowRight: () => this.#step((span) => this.#neighbour(span, 1)),
      ArrowUp: () => this.#step((span) => this.#inOtherRow(span, -1)),
      ArrowDown: () => this.#step((span) => this.#inOtherRow(span, 1)),
      Enter: () => this.zoomTo(this.#shown.selected),
    });
  }

  /** @param {Shown} shown */
  update(shown) {
    const { selected } = shown;
    const isNewlySelected = selected !== this.#shown.selected;
    this.#shown = shown;
    let top = AXIS + (this.#data.counters.length > 0 ? COUNTERS_HEIGHT : 0);
    this.#tops = [
      top,
      ...shown.tracks.map(
        (it) => (top += HEADING + (it.load ? LOAD_HEIGHT : this.#levelsOf(it) * ROW) + GAP),
      ),
    ];
    this.surface.contentHeight = top;
    this.viewport.glideTo(state.getRange("window") ?? this.viewport.limits);
    if (isNewlySelected)
      this.surface.keepInView(
        selected && [this.#topOf(selected) - AXIS - HEADING, this.#topOf(selected) + 2 * ROW],
      );
  }

  reset() {
    state.set({ window: undefined, call: undefined });
  }

  /** @param {Span | undefined} span */
  zoomTo(span) {
    if (span) state.set(zoomedTo(span));
  }

  /** @param {Track} track */
  #levelsOf(track) {
    return Math.min(track.rows.length, this.#shown.levels);
  }

  /** @param {Span} span */
  #topOf({ track, depth }) {
    return this.#tops[this.#shown.tracks.indexOf(track)] + HEADING + depth * ROW;
  }

  /** @param {number} y Gives a negative depth for the heading. */
  #rowAt(y) {
    const place = y + this.surface.scrollTop;
    const index = this.#tops.findLastIndex((top) => top <= place);
    const track = y < AXIS ? undefined : this.#shown.tracks[index];
    return track && { track, depth: Math.floor((place - this.#tops[index] - HEADING) / ROW) };
  }

  /** @type {(x: number, y: number) => Span | undefined} */
  #spanAt(x, y) {
    const [row, { viewport }] = [this.#rowAt(y), this];
    if (!row || row.depth >= this.#shown.levels) return undefined;
    return spanNear(
      row.track,
      row.depth,
      viewport.valueAt(x),
      (REACH * viewport.span) / viewport.width,
    );
  }

  /** @type {(x: number, y: number) => Tip | undefined} */
  #describe(x, y) {
    const [span, row] = [this.#spanAt(x, y), this.#rowAt(y)];
    if (span) return { title: titleOf(this.#data, span), rows: describe(span) };
    if (y >= AXIS && y + this.surface.scrollTop < this.#tops[0])
      return countersAt(this.#data, this.viewport.valueAt(x));
    if (row?.track.load) return describeLoad(row.track.label, row.track.load, this.viewport, x);
    const mark = row?.track.marks.find(
      ([time]) => Math.abs(this.viewport.x(time) - x) <= 2 * REACH,
    );
    return (
      mark && { title: mark[1], rows: [["Mark at", moment(mark[0], this.viewport.span / 1000)]] }
    );
  }

  /** @type {(span: Span, step: number) => Span} */
  #neighbour(span, step) {
    return { ...span, at: clamp(span.at + step, 0, span.track.rows[span.depth].start.length - 1) };
  }

  /** @type {(span: Span, step: number) => Span | undefined} Beyond a track's rows lies the next track. */
  #inOtherRow(span, step) {
    const { tracks, levels } = this.#shown;
    const { start, end } = factsOf(span);
    const depth = span.depth + step;
    const row = depth < levels ? span.track.rows[depth] : undefined;
    const at = row?.end.findIndex((it, index) => it > start && row.start[index] <= end) ?? -1;
    if (at >= 0) return { track: span.track, depth, at };
    const next = tracks[tracks.indexOf(span.track) + step];
    return next && spanNear(next, 0, start, Infinity);
  }

  /** @param {(span: Span) => Span | undefined} next */
  #step(next) {
    const { selected, tracks } = this.#shown;
    const { from, to, span: width } = this.viewport;
    const first = tracks.flatMap((track) => spanNear(track, 0, from, Infinity) ?? []).at(0);
    const span = selected ? next(selected) : first;
    if (!span) return;
    const { start, end } = factsOf(span);
    const window =
      end < from || start > to
        ? { window: state.rangeText([start - width / 2, start + width / 2]) }
        : {};
    state.adjust({ call: keyOf(span), ...window });
  }

  /** @param {Pen} pen */
  #draw(pen) {
    const { viewport } = this;
    const { width, height, scrollTop } = this.surface;
    const { tracks, selected, found } = this.#shown;
    const box = { left: 0, top: 0, right: width, bottom: height };
    this.surface.contentHeight = this.#tops[tracks.length];
    drawTimeAxis(pen, box, [viewport.from, viewport.to], AXIS / 2);
    clip(pen, { ...box, top: AXIS });
    drawCounters(pen, this.#data, viewport, AXIS - scrollTop);
    tracks.forEach((track, index) => {
      const top = this.#tops[index] - scrollTop;
      if (top > height || this.#tops[index + 1] < scrollTop) return;
      this.#drawHeading(pen, track, top);
      if (track.load) drawLoad(pen, track.load, viewport, top + HEADING);
      for (let depth = 0; depth < this.#levelsOf(track); depth++) {
        const y = top + HEADING + depth * ROW;
        if (y > 0 && y < height) drawRow(pen, this.#data, track.rows[depth], viewport, y, found);
      }
    });
    if (selected) {
      const { start, end } = factsOf(selected);
      const [left, right] = [start, end].map((time) => clamp(viewport.x(time), -9, width + 9));
      outline(pen, left, this.#topOf(selected) - scrollTop, right - left, ROW - 1);
    }
    pen.restore();
  }

  /** @type {(pen: Pen, track: Track, top: number) => void} */
  #drawHeading(pen, track, top) {
    const [{ width }, middle] = [this.surface, top + HEADING / 2];
    const hidden = track.rows.length - this.#levelsOf(track);
    const remark = track.load
      ? loadText(track.load, this.viewport)
      : hidden > 0 && `with ${counted(hidden, "deeper level")} hidden`;
    const label = remark ? `${track.label}, ${remark}` : track.label;
    pen.fillStyle = theme().wash(GREY, 0.12);
    pen.fillRect(0, top, width, HEADING - 2);
    pen.fillStyle = theme().ink;
    drawCut(pen, label, 8, middle - 1, width - 16);
    const labelEnd = pen.measureText(label).width + 16;
    let last = -Infinity;
    track.marks.forEach(([time, text], at) => {
      const x = this.viewport.x(time);
      if (x < 0 || x > width || x < last + REACH) return;
      last = x;
      traceLine(pen, [x - 4, x + 4, x], [middle + 2, middle + 2, middle + 10]);
      pen.fill();
      const next = Math.min(this.viewport.x(track.marks[at + 1]?.[0] ?? Infinity), width);
      if (x > labelEnd) drawCut(pen, text, x + 6, middle - 1, next - x - 12);
    });
  }
}
