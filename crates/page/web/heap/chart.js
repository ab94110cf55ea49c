// The stacked chart of the live heap.

import { fillOf, OF_ONE_BAND, shortenerOf, timeOf, totalAt } from "#heap/bands";
import * as state from "#state";
import { onKeys } from "#ui/dom";
import {
  binaryStep,
  clip,
  drawCut,
  drawTimeAxis,
  drawValueAxis,
  stripes,
  traceArea,
  traceLine,
} from "#ui/drawing";
import { bytes, percent, share } from "#ui/format";
import { Surface } from "#ui/surface";
import { theme } from "#ui/theme";
import { Viewport } from "#ui/viewport";
import { clamp, firstAbove, greatest, indices, maxBy } from "#util";

/** @import { Chart } from "#schema" */
/** @import { Box } from "#ui/drawing" */
/** @import { Pen } from "#ui/surface" */
/** @import { Tip } from "#ui/tooltip" */

/**
 * @typedef {object} Shown
 * @property {Chart} chart
 * @property {number[]} bands The bands to stack, from the bottom.
 * @property {number | undefined} band The selected band.
 * @property {number} sample
 * @property {boolean} withResident
 */

const MARGIN = { left: 76, top: 26, right: 16, bottom: 24 };
const NS_PER_MS = 1e6;
/** How much of the time in view is left by a zoom to a moment. */
const CLOSER = 1 / 4;

export class HeapChart {
  surface = new Surface("Heap over time", (pen) => this.#draw(pen));
  #viewport = new Viewport(this.surface, "heap-range", 1e-3);
  controls = this.#viewport.controls(() => this.reset());
  #shown;
  /** The bytes at the top of the plot, as it was last drawn. */
  #most = 1;

  /** @param {Shown} shown */
  constructor(shown) {
    this.#shown = shown;
    this.#viewport.margins = [MARGIN.left, MARGIN.right];
    this.surface.onHover((x, y) => this.#describe(x, y));
    this.surface.onClick((x, y) => state.set({ ...OF_ONE_BAND, ...this.#pointAt(x, y) }));
    /** @param {number} step */
    const stepTime = (step) =>
      state.adjust({
        sample: clamp(this.#shown.sample + step, 0, this.#shown.chart.time_ms.length - 1),
      });
    /** @param {number} step */
    const stepBand = (step) => {
      const { bands, band } = this.#shown;
      state.adjust({
        ...OF_ONE_BAND,
        band: bands[Math.min(bands.indexOf(band ?? -1) + step, bands.length - 1)],
      });
    };
    onKeys(this.surface.canvas, {
      ArrowLeft: () => stepTime(-1),
      ArrowRight: () => stepTime(1),
      Home: () => stepTime(-Infinity),
      End: () => stepTime(Infinity),
      ArrowUp: () => stepBand(1),
      ArrowDown: () => stepBand(-1),
      Enter: () => this.zoomTo(this.#shown.sample),
    });
  }

  reset() {
    state.set({ ...OF_ONE_BAND, "heap-range": undefined, band: undefined });
  }

  /** @param {number} sample */
  zoomTo(sample) {
    const [time, reach] = [this.#shown.chart.time_ms[sample], (CLOSER * this.#viewport.span) / 2];
    state.set({ sample, "heap-range": state.rangeText([time - reach, time + reach]) });
  }

  /** @param {Shown} shown */
  update(shown) {
    this.#shown = shown;
    const times = shown.chart.time_ms;
    const [first, last] = [times[0], times[times.length - 1]];
    const marks = shown.chart.marks.map(([time]) => time);
    this.#viewport.limits =
      first < last ? [0, Math.max(last, greatest(marks))] : [first - 1, first + 1];
    this.#viewport.jumpTo(state.getRange("heap-range") ?? this.#viewport.limits);
  }

  /** @returns {Box} */
  get #box() {
    const { width, height } = this.surface;
    return { ...MARGIN, right: width - MARGIN.right, bottom: height - MARGIN.bottom };
  }

  /** @type {(x: number, y: number) => {sample: number, band: number | undefined}} */
  #pointAt(x, y) {
    const { chart, bands } = this.#shown;
    const [times, time] = [chart.time_ms, this.#viewport.valueAt(x)];
    const later = Math.min(firstAbove(times, time), times.length - 1);
    const earlier = Math.max(later - 1, 0);
    const way = clamp(share(time - times[earlier], times[later] - times[earlier]), 0, 1);
    const { top, bottom } = this.#box;
    let rest = ((bottom - y) / (bottom - top)) * this.#most;
    const band = bands.find((index) => {
      const { bytes } = chart.bands[index];
      return (rest -= bytes[earlier] * (1 - way) + bytes[later] * way) < 0;
    });
    // The nearer census may be one in which the band that was drawn here is empty.
    const [near, far] = way < 0.5 && time < times[later] ? [earlier, later] : [later, earlier];
    const isEmpty = band !== undefined && chart.bands[band].bytes[near] === 0;
    return { sample: isEmpty ? far : near, band: y > bottom ? undefined : band };
  }

  /** @type {(x: number, y: number) => Tip | undefined} */
  #describe(x, y) {
    if (x < MARGIN.left) return undefined;
    const { chart } = this.#shown;
    const { sample, band } = this.#pointAt(x, y);
    const [total, resident] = [totalAt(chart, sample), chart.resident[sample]];
    const own = band === undefined ? 0 : chart.bands[band].bytes[sample];
    const mark = chart.marks.find(([time]) => Math.abs(this.#viewport.x(time) - x) < 4);
    return {
      title: band === undefined ? "All bands" : chart.bands[band].label,
      rows: [
        ["At", timeOf(chart, sample)],
        band !== undefined && ["This band", `${bytes(own)} (${percent(share(own, total))})`],
        ["Live", bytes(total)],
        resident !== null && ["RSS", bytes(resident)],
        mark && ["Mark", mark[1]],
      ],
    };
  }

  /** The samples in view, and where they lie. A single moment is drawn as a bar. */
  #visible() {
    const { from, to } = this.#viewport;
    const times = this.#shown.chart.time_ms;
    const last = times.length - 1;
    if (times[0] === times[last]) {
      return {
        samples: [last, last],
        xs: [-0.4, 0.4].map((it) => this.#viewport.x(times[0] + it)),
      };
    }
    const samples = indices(times.length).slice(
      Math.max(firstAbove(times, from - 1e-9) - 1, 0),
      firstAbove(times, to) + 1,
    );
    return { samples, xs: samples.map((sample) => this.#viewport.x(times[sample])) };
  }

  /** @param {Pen} pen */
  #draw(pen) {
    const { chart, bands, withResident, sample } = this.#shown;
    const [box, { samples, xs }] = [this.#box, this.#visible()];
    const levels = [samples.map(() => 0)];
    for (const band of bands) {
      levels.push(
        levels[levels.length - 1].map((below, at) => below + chart.bands[band].bytes[samples[at]]),
      );
    }
    const resident = withResident
      ? samples.flatMap((it, at) =>
          chart.resident[it] === null ? [] : [[xs[at], chart.resident[it]]],
        )
      : [];
    this.#most =
      1.04 * Math.max(greatest(levels[bands.length]), greatest(resident.map((it) => it[1])), 16);
    const y = drawValueAxis(pen, box, this.#most, binaryStep, (it) =>
      it ? bytes(it).replace(".0", "") : "0",
    );
    if (samples[0] !== samples[1]) {
      const { from, to } = this.#viewport;
      drawTimeAxis(
        pen,
        { ...box, bottom: box.bottom + 18 },
        [from * NS_PER_MS, to * NS_PER_MS],
        box.bottom + 12,
      );
    }
    clip(pen, { ...box, top: 0 });
    const heights = levels.map((level) => level.map(y));
    bands.forEach((band, at) => this.#drawBand(pen, band, xs, heights[at], heights[at + 1]));
    pen.strokeStyle = pen.fillStyle = theme().ink;
    if (resident.length > 0) {
      pen.setLineDash([5, 4]);
      pen.lineWidth = 1.5;
      traceLine(
        pen,
        resident.map((it) => it[0]),
        resident.map((it) => y(it[1])),
      );
      pen.stroke();
    }
    this.#drawMarks(pen, box);
    const x = clamp(this.#viewport.x(chart.time_ms[sample]), -9, box.right + 9);
    pen.restore();
    if (x >= box.left - 1 && x <= box.right + 1) this.#drawCursor(pen, box, x);
    /** @type {Box[]} */
    const taken = [];
    bands.forEach((band, at) =>
      this.#drawLabel(pen, band, xs, heights[at], heights[at + 1], taken),
    );
  }

  /** @type {(pen: Pen, band: number, xs: number[], lower: number[], upper: number[]) => void} */
  #drawBand(pen, band, xs, lower, upper) {
    const { colour, isStriped } = fillOf(band);
    const isDimmed = this.#shown.band !== undefined && this.#shown.band !== band;
    traceArea(pen, xs, lower, upper);
    pen.fillStyle = theme().wash(colour, isDimmed ? 0.35 : 0.9);
    pen.fill();
    pen.fillStyle = stripes(theme().paper);
    if (isStriped) pen.fill();
  }

  /** @type {(pen: Pen, band: number, xs: number[], lower: number[], upper: number[], taken: Box[]) => void} */
  #drawLabel(pen, band, xs, lower, upper, taken) {
    const { chart } = this.#shown;
    const { left, right } = this.#box;
    const text = shortenerOf(chart.by)(chart.bands[band].label, 40);
    const width = Math.min(pen.measureText(text).width, 260);
    /** @type {(at: number) => Box} */
    const boxAt = (at) => {
      const [half, middle] = [width / 2 + 12, (lower[at] + upper[at]) / 2];
      return { left: xs[at] - half, right: xs[at] + half, top: middle - 11, bottom: middle + 11 };
    };
    /** @param {Box} box */
    const isFree = (box) =>
      box.left > left &&
      box.right < right &&
      taken.every(
        (it) =>
          it.right < box.left || it.left > box.right || it.bottom < box.top || it.top > box.bottom,
      );
    const roomy = indices(xs.length).filter(
      (at) => lower[at] - upper[at] >= 26 && isFree(boxAt(at)),
    );
    const at = maxBy(roomy, (it) => lower[it] - upper[it]);
    if (at === undefined) return;
    taken.push(boxAt(at));
    const [x, y] = [xs[at] - width / 2, (lower[at] + upper[at]) / 2];
    pen.fillStyle = `${theme().paper}d8`;
    pen.beginPath();
    pen.roundRect(x - 7, y - 10, width + 14, 20, 10);
    pen.fill();
    pen.fillStyle = theme().ink;
    drawCut(pen, text, x, y + 0.5, Math.max(width, 24));
  }

  /** @type {(pen: Pen, box: Box) => void} */
  #drawMarks(pen, box) {
    const { marks } = this.#shown.chart;
    pen.fillStyle = theme().faint;
    let last = -Infinity;
    marks.forEach(([time, text], at) => {
      const x = Math.round(this.#viewport.x(time));
      if (x < last + 3 || x < box.left || x > box.right) return;
      const next = at + 1 < marks.length ? this.#viewport.x(marks[at + 1][0]) : box.right;
      pen.fillRect((last = x), 4, 1, box.bottom - 4);
      drawCut(pen, text, x + 4, 10, Math.min(next, box.right) - x - 8);
    });
  }

  /** @type {(pen: Pen, box: Box, x: number) => void} */
  #drawCursor(pen, box, x) {
    pen.fillStyle = theme().ink;
    pen.fillRect(x - 0.75, box.top - 4, 1.5, box.bottom - box.top + 4);
    traceLine(pen, [x - 5, x + 5, x], [box.top - 8, box.top - 8, box.top]);
    pen.fill();
  }
}
