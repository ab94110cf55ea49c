// The predicted speed-up, between the bounds that work and span set.

import { processorsOf, times } from "#scaling/runs";
import { onKeys } from "#ui/dom";
import { clip, decimalStep, drawValueAxis, traceArea, traceLine } from "#ui/drawing";
import { percent, seconds } from "#ui/format";
import { Surface } from "#ui/surface";
import { COLOURS, GREY, theme } from "#ui/theme";
import { clamp, greatest, indices, maxBy } from "#util";

/** @import { Answer, Range, Run } from "#schema" */
/** @import { Pen } from "#ui/surface" */

const MARGIN = { left: 44, top: 10, right: 20, bottom: 24 };
const POINTS = 80;

/**
 * The bounds on any greedy schedule's speed-up.
 * @type {(answer: Answer, processors: number) => Range}
 */
function bounds({ work_s, span_s, one_processor_s }, processors) {
  if (work_s + span_s === 0) return [1, 1];
  return [
    one_processor_s / (work_s / processors + span_s),
    one_processor_s / Math.max(work_s / processors, span_s),
  ];
}

/** @type {(answer: Answer, choose: (run: Run) => void) => {element: HTMLElement, update: (run: Run) => void}} */
export function speedupChart(answer, choose) {
  const runs = answer.runs.toSorted((a, b) => a.procs_used - b.procs_used);
  const widest = Math.max(2, greatest(runs.map((run) => run.procs_used)));
  const most = 1.12 * Math.max(greatest(runs.map((run) => run.speedup)), bounds(answer, widest)[1]);
  let chosen = runs[0];
  const surface = new Surface("Speed-up", draw);
  /** @param {number} processors Each doubling takes the same room. */
  const x = (processors) =>
    MARGIN.left +
    8 +
    (Math.log(Math.max(processors, 1)) / Math.log(widest)) *
      (surface.width - MARGIN.left - MARGIN.right - 16);
  const runAt = (/** @type {number} */ place) =>
    maxBy(runs, (run) => -Math.abs(x(run.procs_used) - place)) ?? chosen;

  /** @param {Pen} pen */
  function draw(pen) {
    const box = {
      ...MARGIN,
      right: surface.width - MARGIN.right,
      bottom: surface.height - MARGIN.bottom,
    };
    const y = drawValueAxis(pen, box, most, decimalStep, (it) => `${Number(it.toPrecision(3))}×`);
    const counts = indices(POINTS + 1).map((at) => widest ** (at / POINTS));
    const [lower, upper] = [0, 1].map((side) =>
      counts.map((count) => y(bounds(answer, count)[side])),
    );
    clip(pen, box);
    pen.fillStyle = `${COLOURS.sky}48`;
    traceArea(pen, counts.map(x), lower, upper);
    pen.fill();
    pen.strokeStyle = GREY;
    pen.setLineDash([4, 4]);
    traceLine(pen, counts.map(x), counts.map(y));
    pen.stroke();
    pen.restore();
    pen.strokeStyle = COLOURS.red;
    pen.lineWidth = 2;
    traceLine(
      pen,
      runs.map((run) => x(run.procs_used)),
      runs.map((run) => y(run.speedup)),
    );
    pen.stroke();
    pen.textAlign = "center";
    let labelled = -Infinity;
    for (const run of runs) {
      const place = x(run.procs_used);
      pen.beginPath();
      pen.arc(place, y(run.speedup), run === chosen ? 6 : 3.5, 0, 2 * Math.PI);
      pen.fillStyle = run === chosen ? COLOURS.red : theme().paper;
      pen.fill();
      pen.stroke();
      pen.fillStyle = theme().faint;
      if (place > labelled + 28)
        pen.fillText(String(run.procs_used), (labelled = place), box.bottom + 14);
    }
  }

  surface.onClick((place) => choose(runAt(place)));
  surface.onHover((place) => {
    const run = runAt(place);
    return {
      title: processorsOf(run),
      rows: [
        ["Speed-up", times(run)],
        ["Time", seconds(run.time_s)],
        ["Efficiency", percent(run.efficiency)],
        ["With no locks or costs", run.bounds_s.map(seconds).join(" to ")],
      ],
    };
  });
  const step = (/** @type {number} */ by) =>
    choose(runs[clamp(runs.indexOf(chosen) + by, 0, runs.length - 1)]);
  onKeys(surface.canvas, { ArrowLeft: () => step(-1), ArrowRight: () => step(1) });
  surface.element.style.height = "240px";
  return {
    element: surface.element,
    update(run) {
      chosen = run;
      surface.redraw();
    },
  };
}
