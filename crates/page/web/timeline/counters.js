// Bytes over time, above the tracks.

import { traceLine } from "#ui/drawing";
import { bytes, moment } from "#ui/format";
import { COLOURS, theme } from "#ui/theme";
import { cached, clamp, firstAbove, greatest } from "#util";

/** @import { Timeline } from "#schema" */
/** @import { Pen } from "#ui/surface" */
/** @import { Tip } from "#ui/tooltip" */
/** @import { Viewport } from "#ui/viewport" */

export const COUNTERS_HEIGHT = 96;
const LEGEND_HEIGHT = 22;
const LINES = [COLOURS.pink, COLOURS.green];

const peakOf = cached((/** @type {Timeline["counters"][0]} */ counter) => greatest(counter.bytes));

/** @type {(data: Timeline, time: number) => Tip} */
export const countersAt = ({ counters, end_ns }, time) => ({
  title: `At ${moment(time, end_ns / 1e4)}`,
  rows: counters.map((counter) => {
    const last = counter.bytes[firstAbove(counter.time_ns, time) - 1];
    return last !== undefined && [counter.label, bytes(last)];
  }),
});

/** @type {(pen: Pen, data: Timeline, viewport: Viewport, top: number) => void} */
export function drawCounters(pen, { counters }, viewport, top) {
  const scale = (COUNTERS_HEIGHT - LEGEND_HEIGHT - 6) / Math.max(1, ...counters.map(peakOf));
  let left = 8;
  counters.forEach((counter, index) => {
    const first = Math.max(0, firstAbove(counter.time_ns, viewport.from) - 1);
    const end = firstAbove(counter.time_ns, viewport.to) + 1;
    // A value holds until the next.
    const xs = counter.time_ns
      .slice(first, end)
      .flatMap((time) => [viewport.x(time), viewport.x(time)]);
    const ys = counter.bytes
      .slice(first, end)
      .flatMap((it) => Array(2).fill(top + COUNTERS_HEIGHT - 6 - it * scale));
    pen.strokeStyle = pen.fillStyle = LINES[index % LINES.length];
    pen.lineWidth = 1.5;
    traceLine(
      pen,
      [...xs.slice(1), viewport.width].map((x) => clamp(x, -9, viewport.width + 9)),
      ys,
    );
    pen.stroke();
    const label = `${counter.label}, up to ${bytes(peakOf(counter))}`;
    pen.fillRect(left, top + 9, 12, 3);
    pen.fillStyle = theme().ink;
    pen.fillText(label, left + 17, top + LEGEND_HEIGHT / 2);
    left += pen.measureText(label).width + 36;
  });
}
