// The part of a chart's width that is in view, and the ways to pan and zoom it.

import * as state from "#state";
import { button } from "#ui/controls";
import { h, onKeys } from "#ui/dom";
import { clamp } from "#util";

/** @import { Range } from "#schema" */
/** @import { Surface } from "#ui/surface" */

const GLIDE_MS = 180;
const STEP = 1.6;
const stillness = matchMedia("(prefers-reduced-motion: reduce)");

export class Viewport {
  /** @type {Range} */
  limits = [0, 1];
  from = 0;
  to = 1;
  /** The room left and right of the plot, in pixels. */
  margins = [0, 0];
  onMove = () => {};
  #surface;
  #key;
  #narrowest;
  #glide = 0;

  /**
   * @param {Surface} surface
   * @param {string} key Where the state keeps the range.
   * @param {number} narrowest
   */
  constructor(surface, key, narrowest) {
    this.#surface = surface;
    this.#key = key;
    this.#narrowest = narrowest;
    surface.canvas.addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
    surface.onDrag((now, before) => {
      surface.element.scrollTop -= now.y - before.y;
      this.pan((before.x - now.x) / this.width);
    });
    const [closer, further] = [() => this.zoom(1 / STEP), () => this.zoom(STEP)];
    const pans = { a: () => this.pan(-0.15), d: () => this.pan(0.15) };
    onKeys(surface.canvas, {
      w: closer,
      "+": closer,
      "=": closer,
      s: further,
      "-": further,
      ...pans,
    });
  }

  get width() {
    return Math.max(1, this.#surface.width - this.margins[0] - this.margins[1]);
  }

  get span() {
    return this.to - this.from;
  }

  /** @param {number} value */
  x(value) {
    return this.margins[0] + ((value - this.from) / this.span) * this.width;
  }

  /** @param {number} x */
  valueAt(x) {
    return this.from + ((x - this.margins[0]) / this.width) * this.span;
  }

  /** @param {() => void} reset Shows the whole range, from its button or its key. */
  controls(reset) {
    onKeys(this.#surface.canvas, { 0: reset });
    const buttons = [
      button("−", () => this.zoom(STEP), "Zoom out (S, or Ctrl and the wheel)"),
      button("+", () => this.zoom(1 / STEP), "Zoom in (W, or Ctrl and the wheel)"),
      button("Show all", reset, "Esc"),
    ];
    return h("div", { class: "segmented", role: "group", "aria-label": "Zoom" }, buttons);
  }

  /** @type {(range: Range) => Range} */
  #fitted([from, to]) {
    const [least, most] = this.limits;
    const span = Math.min(Math.max(to - from, this.#narrowest), most - least);
    const start = clamp((from + to - span) / 2, least, most - span);
    return [start, start + span];
  }

  /** @param {Range} range */
  jumpTo(range) {
    cancelAnimationFrame(this.#glide);
    [this.from, this.to] = this.#fitted(range);
    this.#surface.redraw();
    this.onMove();
  }

  /** @param {Range} range */
  glideTo(range) {
    if (stillness.matches || this.#surface.width === 0) return this.jumpTo(range);
    const [from, to] = this.#fitted(range);
    const [start, startSpan, began] = [this.from, this.span, performance.now()];
    const step = () => {
      const time = Math.min(1, (performance.now() - began) / GLIDE_MS);
      const eased = 1 - (1 - time) ** 2;
      // The scale changes by equal factors, around the one point that stays where it is.
      const span = startSpan * ((to - from) / startSpan) ** eased;
      const growth = to - from - startSpan;
      const way = Math.abs(growth) > startSpan / 100 ? (span - startSpan) / growth : eased;
      const left = start + (from - start) * way;
      this.jumpTo(time < 1 ? [left, left + span] : [from, to]);
      this.#surface.paint();
      if (time < 1) this.#glide = requestAnimationFrame(step);
    };
    cancelAnimationFrame(this.#glide);
    this.#glide = requestAnimationFrame(step);
  }

  /** @param {Range} range The range that the reader moved to, which the URL keeps. */
  moveTo(range) {
    this.jumpTo(range);
    state.remember({ [this.#key]: state.rangeText([this.from, this.to]) });
  }

  /** @param {number} widths */
  pan(widths) {
    this.moveTo([this.from + widths * this.span, this.to + widths * this.span]);
  }

  /** @param {number} factor Above 1 shows more. */
  zoom(factor, around = this.from + this.span / 2) {
    const allowed = Math.max(factor, this.#narrowest / this.span);
    this.moveTo([around - (around - this.from) * allowed, around + (this.to - around) * allowed]);
  }

  /** @param {WheelEvent} event A pinch comes as Ctrl and the wheel. */
  #onWheel(event) {
    const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    if (event.ctrlKey || event.metaKey) {
      this.zoom(Math.exp(clamp(event.deltaY * pixels, -50, 50) / 125), this.valueAt(event.offsetX));
    } else if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      this.pan(((event.deltaX || event.deltaY) * pixels) / this.width);
    } else {
      return;
    }
    event.preventDefault();
  }
}
