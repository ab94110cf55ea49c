// Time spent over the run, in which the reader picks a range.

import * as state from "#state";
import { button } from "#ui/controls";
import { h, onKeys } from "#ui/dom";
import { drawTimeAxis, fadeOutside } from "#ui/drawing";
import { duration, moment } from "#ui/format";
import { Surface } from "#ui/surface";
import { COLOURS, theme } from "#ui/theme";
import { clamp, greatest, memo } from "#util";

/** @import { Range, Stacks } from "#schema" */
/** @import { Costs } from "#stacks/costs" */
/** @import { Pen } from "#ui/surface" */

const AXIS_HEIGHT = 16;

export class RangeStrip {
  #data;
  #count;
  #surface = new Surface("Range of time", (pen) => this.#draw(pen));
  #caption = h("span", { class: "faint" });
  #clear = button("Whole run", () => this.#choose(undefined));
  #spent = { all: new Float64Array(), selected: new Float64Array() };

  /** @param {Stacks} data */
  constructor(data) {
    this.#data = data;
    const count = (this.#count =
      1 + greatest(data.lanes.map((lane) => greatest(lane.samples.bucket))));
    const { canvas, element } = this.#surface;
    this.element = h("div", { class: "range" }, element, h("div", {}, this.#caption, this.#clear));
    this.element.hidden = count < 2;
    /** @param {number} x */
    const bucketAt = (x) => clamp(Math.floor((x / this.#surface.width) * count), 0, count - 1);
    this.#surface.onDrag((now, _, press) => {
      const ends = [now, press].map(({ x }) => bucketAt(x - canvas.getBoundingClientRect().x));
      this.#choose([Math.min(...ends), Math.max(...ends) + 1]);
    });
    this.#surface.onClick(() => this.#choose(undefined));
    this.#surface.onHover((x) => ({
      title: this.#text([bucketAt(x), bucketAt(x) + 1]),
      rows: [["Time spent", duration(this.#spent.all[bucketAt(x)])]],
    }));
    onKeys(canvas, {
      ArrowLeft: (event) => this.#nudge(-1, event.shiftKey),
      ArrowRight: (event) => this.#nudge(1, event.shiftKey),
      Escape: () => this.#choose(undefined),
    });
  }

  /** @returns {Range | undefined} The buckets that the state's range touches. */
  get buckets() {
    const { start_ns, bucket_ns } = this.#data;
    const range = state.getRange("range")?.map((ns) => (ns - start_ns) / bucket_ns);
    if (!range || this.#count < 2) return undefined;
    const first = clamp(Math.floor(range[0]), 0, this.#count - 1);
    return [first, clamp(Math.ceil(range[1]), first + 1, this.#count)];
  }

  /**
   * @param {Costs} costs The costs of the whole run.
   * @param {number | undefined} centre The centre whose part is marked.
   */
  update(costs, centre) {
    const { buckets } = this;
    this.#spent = this.#sum(costs, centre);
    this.#caption.textContent = buckets ? this.#text(buckets) : "Drag to choose a range";
    this.#clear.hidden = !buckets;
    this.#surface.redraw();
  }

  #sum = memo((/** @type {Costs} */ costs, /** @type {number | undefined} */ centre) => {
    const { tree } = costs;
    const isWithin = new Uint8Array(tree.size);
    tree
      .nodesWhere((it) => it === centre)
      .forEach((node) => isWithin.fill(1, node, tree.end[node]));
    const [all, selected] = [new Float64Array(this.#count), new Float64Array(this.#count)];
    costs.forEachSample((node, ns, bucket) => {
      all[bucket] += ns;
      selected[bucket] += isWithin[node] * ns;
    });
    return { all, selected };
  });

  /** @type {(buckets: Range) => Range} */
  #times([first, end]) {
    const { start_ns, bucket_ns } = this.#data;
    return [start_ns + first * bucket_ns, start_ns + end * bucket_ns];
  }

  /** @param {Range} buckets */
  #text(buckets) {
    const [from, to] = this.#times(buckets);
    return [from, to].map((ns) => moment(ns, this.#data.bucket_ns / 10, to)).join(" to ");
  }

  /** @param {Range | undefined} buckets */
  #choose(buckets) {
    const range = buckets && state.rangeText(this.#times(buckets));
    state.adjust({ range, x: undefined, ...(buckets && { by: undefined }) });
  }

  /** @type {(direction: number, isEndOnly: boolean) => void} */
  #nudge(direction, isEndOnly) {
    const step = Math.ceil(this.#count / 20);
    if (!this.buckets) return this.#choose([0, Math.min(2 * step, this.#count - 1)]);
    const [first, end] = this.buckets;
    const move = clamp(direction * step, isEndOnly ? first + 1 - end : -first, this.#count - end);
    this.#choose([isEndOnly ? first : first + move, end + move]);
  }

  /** @param {Pen} pen */
  #draw(pen) {
    const { width, height } = this.#surface;
    const { all, selected } = this.#spent;
    const edge = (/** @type {number} */ bucket) => Math.round((bucket * width) / this.#count);
    const scale = (height - AXIS_HEIGHT) / greatest(all);
    const box = { left: 0, top: 0, right: width, bottom: height };
    drawTimeAxis(pen, box, this.#times([0, this.#count]), AXIS_HEIGHT / 2);
    for (const spent of [all, selected]) {
      pen.fillStyle = spent === all ? theme().wash(COLOURS.sky, 0.55) : COLOURS.blue;
      spent.forEach((ns, at) =>
        pen.fillRect(edge(at), height, edge(at + 1) - edge(at), -ns * scale),
      );
    }
    if (!this.buckets) return;
    const [left, right] = this.buckets.map(edge);
    fadeOutside(pen, this.#surface, left, right);
  }
}
