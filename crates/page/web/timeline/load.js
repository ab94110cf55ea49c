// How busy a capability is. That is known for equal steps of time, and not for single events.

import { duration, moment, percent } from "#ui/format";
import { COLOURS, theme } from "#ui/theme";
import { cached, clamp } from "#util";

/** @import { Load, Range } from "#schema" */
/** @import { Pen } from "#ui/surface" */
/** @import { Tip } from "#ui/tooltip" */
/** @import { Viewport } from "#ui/viewport" */

export const LOAD_HEIGHT = 56;
/** @type {[label: string, colour: string][]} The legend, in the order of the data. */
export const ACTIVITIES = [
  ["Running", COLOURS.blue],
  ["Collecting", COLOURS.orange],
];

const runningSums = cached((/** @type {number[]} */ series) => {
  let sum = 0;
  return [0, ...series.map((ns) => (sum += ns))];
});

/** @type {(load: Load, range: Range) => number[]} Each activity's share of that time. */
export const sharesIn = ({ step_ns, busy_ns }, [from, to]) =>
  busy_ns.map((series) => {
    const [before, after] = [from, to].map((time) => {
      const place = clamp(time / step_ns, 0, series.length);
      return (
        runningSums(series)[Math.floor(place)] + (place % 1) * (series[Math.floor(place)] ?? 0)
      );
    });
    return (after - before) / (to - from);
  });

/** @type {(load: Load, viewport: Viewport) => string} */
export function loadText(load, { from, to }) {
  const [running, collecting] = sharesIn(load, [from, to]).map(percent);
  return `running for ${running} and collecting for ${collecting} of the time in view`;
}

/** @type {(pen: Pen, load: Load, viewport: Viewport, top: number) => void} */
export function drawLoad(pen, load, viewport, top) {
  const colours = ACTIVITIES.map(([, colour]) => theme().wash(colour, 0.85));
  for (let x = 0; x < viewport.width; x++) {
    let bottom = top + LOAD_HEIGHT;
    sharesIn(load, [viewport.valueAt(x), viewport.valueAt(x + 1)]).forEach((share, index) => {
      pen.fillStyle = colours[index];
      pen.fillRect(x, (bottom -= share * LOAD_HEIGHT), 1, share * LOAD_HEIGHT);
    });
  }
}

/** @type {(label: string, load: Load, viewport: Viewport, x: number) => Tip} */
export function describeLoad(label, load, viewport, x) {
  const { step_ns } = load;
  const from = Math.floor(viewport.valueAt(x) / step_ns) * step_ns;
  const to = Math.ceil(viewport.valueAt(x + 1) / step_ns) * step_ns;
  const [here, inView] = [sharesIn(load, [from, to]), sharesIn(load, [viewport.from, viewport.to])];
  /** @type {Tip["rows"]} */
  const rows = ACTIVITIES.map(([title], at) => [
    title,
    `${percent(here[at])}, and ${percent(inView[at])} of all in view`,
  ]);
  return {
    title: label,
    rows: [["During", `${duration(to - from)} from ${moment(from, to - from)}`], ...rows],
  };
}
