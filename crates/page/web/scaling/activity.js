// What the threads and the processors of one run do over time.

import { decimalStep, drawTimeAxis, drawValueAxis, traceLine } from "#ui/drawing";
import { count, moment, percent } from "#ui/format";
import { Surface } from "#ui/surface";
import { COLOURS, theme } from "#ui/theme";
import { clamp, greatest, sum } from "#util";

/** @import { Activity, Run } from "#schema" */
/** @import { Pen } from "#ui/surface" */

/** @type {[label: string, colour: string][]} The legend, in the order of the data. */
export const STATES = [
  ["running", COLOURS.blue],
  ["runnable", COLOURS.orange],
  ["fetching", COLOURS.sky],
  ["blocked", COLOURS.red],
  ["migrating", COLOURS.pink],
];
const MARGIN = { left: 44, right: 48 };
const AXIS = 20;
/** The least height of a strip that has room for its share of busy time. */
const LEGIBLE = 12;

/** @type {(surface: Surface, bins: number, bin: number) => number} */
const edgeOf = ({ width }, bins, bin) =>
  Math.round(MARGIN.left + (bin / bins) * (width - MARGIN.left - MARGIN.right));

/** @type {(surface: Surface, bins: number, x: number) => number} */
const binAt = ({ width }, bins, x) =>
  clamp(Math.floor(((x - MARGIN.left) / (width - MARGIN.left - MARGIN.right)) * bins), 0, bins - 1);

/** @type {(run: Run, bins: number, bin: number) => string} */
const timeOf = ({ time_s }, bins, bin) =>
  moment((time_s * 1e9 * bin) / bins, (time_s * 1e9) / bins, time_s * 1e9);

/** @type {(pen: Pen, surface: Surface, run: Run) => import("#ui/drawing").Box} */
function drawFrame(pen, { width, height }, run) {
  const box = { left: MARGIN.left, top: 6, right: width - MARGIN.right, bottom: height - AXIS };
  drawTimeAxis(
    pen,
    { ...box, bottom: height - 4 },
    [0, Math.max(run.time_s * 1e9, 1)],
    height - AXIS / 2 + 1,
  );
  return box;
}

/** @type {(run: Run, activity: Activity) => HTMLElement} */
export function threadChart(run, { threads, sparks }) {
  const bins = sparks.length;
  const most =
    1.05 * Math.max(1, greatest(sparks.map((_, bin) => sum(threads, (series) => series[bin]))));
  const surface = new Surface("Threads over time", (pen) => {
    const y = drawValueAxis(
      pen,
      drawFrame(pen, surface, run),
      most,
      (it) => decimalStep(Math.max(it, 1)),
      count,
    );
    const edge = (/** @type {number} */ bin) => edgeOf(surface, bins, bin);
    const levels = sparks.map(() => 0);
    threads.forEach((series, index) => {
      pen.fillStyle = theme().wash(STATES[index][1], 0.9);
      series.forEach((mean, bin) => {
        const [bottom, top] = [y(levels[bin]), y((levels[bin] += mean))];
        pen.fillRect(edge(bin), top, edge(bin + 1) - edge(bin), bottom - top);
      });
    });
    const mostSparks = greatest(sparks);
    if (mostSparks < 0.5) return;
    pen.strokeStyle = theme().ink;
    traceLine(
      pen,
      sparks.map((_, bin) => edge(bin + 0.5)),
      sparks.map((mean) => y((mean / mostSparks) * most)),
    );
    pen.stroke();
  });
  surface.onHover((x) => {
    const bin = binAt(surface, bins, x);
    /** @type {[string, string][]} */
    const rows = STATES.map(([label], index) => [label, threads[index][bin].toFixed(1)]);
    return {
      title: `At ${timeOf(run, bins, bin)}`,
      rows: [...rows, ["sparks", sparks[bin].toFixed(1)]],
    };
  });
  surface.element.style.height = "230px";
  return surface.element;
}

/** @type {(run: Run, activity: Activity) => HTMLElement} */
export function processorChart(run, { processors, sparks: { length: bins } }) {
  const strip = clamp(Math.floor(204 / processors.length), 3, 34);
  const surface = new Surface("Processors over time", (pen) => {
    const box = drawFrame(pen, surface, run);
    const labelEvery = decimalStep(Math.max(1, 16 / strip));
    pen.textAlign = "right";
    processors.forEach((busy, index) => {
      const top = box.top + index * strip;
      pen.fillStyle = theme().faint;
      if (index % labelEvery === 0) pen.fillText(String(index), box.left - 8, top + strip / 2);
      if (strip >= LEGIBLE)
        pen.fillText(percent(sum(busy, Number) / bins), surface.width, top + strip / 2);
      pen.fillStyle = COLOURS.blue;
      busy.forEach((part, bin) => {
        const left = edgeOf(surface, bins, bin);
        pen.globalAlpha = Math.min(part, 1);
        if (part > 0)
          pen.fillRect(
            left,
            top,
            edgeOf(surface, bins, bin + 1) - left,
            strip - Math.ceil(strip / 8),
          );
      });
      pen.globalAlpha = 1;
    });
  });
  surface.onHover((x, y) => {
    const [index, bin] = [Math.floor((y - 6) / strip), binAt(surface, bins, x)];
    const busy = processors[index];
    return (
      busy && {
        title: `Processor ${index}`,
        rows: [
          ["At", timeOf(run, bins, bin)],
          ["Busy", percent(busy[bin])],
        ],
      }
    );
  });
  surface.element.style.height = `${strip * processors.length + 6 + AXIS}px`;
  return surface.element;
}
