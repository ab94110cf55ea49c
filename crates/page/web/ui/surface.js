// A canvas that fills its box, stays sharp, and can scroll over something taller.

import { h } from "#ui/dom";
import { FONT, darkMode } from "#ui/theme";
import { hideTooltip, showTooltip } from "#ui/tooltip";

/** @import { Range } from "#schema" */
/** @import { Tip } from "#ui/tooltip" */
/** @typedef {CanvasRenderingContext2D} Pen */

/** A press that moves further than this is a drag. */
const CLICK_SLACK = 4;

export class Surface {
  width = 0;
  height = 0;
  #spacer = h("div", {});
  #draw;
  #frame = 0;
  /** @type {Range | undefined} */
  #kept;
  #mustScroll = false;

  /**
   * @param {string} label
   * @param {(pen: Pen) => void} draw
   */
  constructor(label, draw) {
    this.#draw = draw;
    this.canvas = h("canvas", { tabindex: 0, role: "application", "aria-label": label });
    this.element = h("div", { class: "surface", tabindex: -1 }, this.canvas, this.#spacer);
    new ResizeObserver(() => this.redraw()).observe(this.element);
    this.element.addEventListener("scroll", () => this.redraw());
    darkMode.addEventListener("change", () => this.redraw());
  }

  get scrollTop() {
    return this.element.scrollTop;
  }

  /** @param {number} height */
  set contentHeight(height) {
    this.#spacer.style.height = `${Math.max(0, height - this.element.clientHeight)}px`;
  }

  /**
   * Scrolls a stretch into view, and again whenever the height changes. That waits for the next
   * paint, since only then has the canvas its size.
   * @param {Range | undefined} stretch
   */
  keepInView(stretch) {
    [this.#kept, this.#mustScroll] = [stretch, true];
    this.redraw();
  }

  /** @param {Range} stretch */
  #scrollTo([top, bottom]) {
    const { element } = this;
    if (bottom > element.scrollHeight) this.contentHeight = bottom;
    element.scrollTop = Math.min(top, Math.max(element.scrollTop, bottom - this.height));
  }

  redraw() {
    this.#frame ||= requestAnimationFrame(() => this.paint());
  }

  paint() {
    cancelAnimationFrame(this.#frame);
    this.#frame = 0;
    const { canvas, element } = this;
    const pen = canvas.getContext("2d");
    this.#mustScroll ||= this.height !== element.clientHeight;
    [this.width, this.height] = [element.clientWidth, element.clientHeight];
    if (!pen || this.width === 0 || this.height === 0) return;
    const [width, height] = [this.width, this.height].map((it) =>
      Math.round(it * devicePixelRatio),
    );
    if (canvas.width !== width || canvas.height !== height)
      Object.assign(canvas, { width, height });
    canvas.style.cssText = `width: ${this.width}px; height: ${this.height}px`;
    if (this.#kept && this.#mustScroll) this.#scrollTo(this.#kept);
    this.#mustScroll = false;
    pen.reset();
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = FONT;
    pen.textBaseline = "middle";
    this.#draw(pen);
  }

  /** @param {(x: number, y: number) => Tip | undefined} describe */
  onHover(describe) {
    this.canvas.addEventListener("pointermove", (event) => {
      const tip = event.buttons ? undefined : describe(event.offsetX, event.offsetY);
      this.canvas.classList.toggle("pointing", tip !== undefined);
      if (tip) showTooltip(tip, event);
      else hideTooltip();
    });
    for (const type of ["pointerleave", "pointerdown", "keydown", "wheel"]) {
      this.canvas.addEventListener(type, hideTooltip, { passive: true });
    }
  }

  /** @param {(x: number, y: number, clicks: number) => void} act */
  onClick(act) {
    let press = { x: 0, y: 0 };
    this.canvas.addEventListener("pointerdown", ({ x, y }) => (press = { x, y }));
    this.canvas.addEventListener("click", (event) => {
      const moved = Math.hypot(event.x - press.x, event.y - press.y);
      if (moved <= CLICK_SLACK) act(event.offsetX, event.offsetY, event.detail);
    });
  }

  /** @param {(now: PointerEvent, before: PointerEvent, press: PointerEvent) => void} act */
  onDrag(act) {
    /** @type {{press: PointerEvent, before: PointerEvent} | undefined} */
    let drag;
    this.canvas.addEventListener("pointerdown", (press) => {
      drag = press.button === 0 ? { press, before: press } : undefined;
      this.canvas.setPointerCapture(press.pointerId);
    });
    this.canvas.addEventListener("lostpointercapture", () => (drag = undefined));
    this.canvas.addEventListener("pointermove", (now) => {
      if (!drag) return;
      const { press, before } = drag;
      if (before === press && Math.hypot(now.x - press.x, now.y - press.y) <= CLICK_SLACK) return;
      drag.before = now;
      act(now, before, press);
    });
  }
}
