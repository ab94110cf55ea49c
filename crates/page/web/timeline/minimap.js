// The whole timeline in a strip, with the part that is in view.

import { sharesIn } from "#timeline/load";
import { h } from "#ui/dom";
import { fadeOutside } from "#ui/drawing";
import { Surface } from "#ui/surface";
import { COLOURS, theme } from "#ui/theme";
import { clamp, greatest, memo, sum } from "#util";

/** @import { Track } from "#timeline/tracks" */
/** @import { Viewport } from "#ui/viewport" */

const BINS = 600;

/**
 * The time that spans cover in each bin, summed over all rows. Where there are capabilities, how many run.
 * @type {(tracks: Track[], first: number, last: number) => Float64Array}
 */
function coverage(tracks, first, last) {
  // Each span adds a step up and a step down, so a long one costs no more than a short one.
  const steps = new Float64Array(BINS + 2);
  /** @type {(time: number, change: number) => void} */
  const step = (time, change) => {
    const place = clamp(((time - first) / (last - first)) * BINS, 0, BINS);
    steps[Math.floor(place)] += change * (1 - (place % 1));
    steps[Math.floor(place) + 1] += change * (place % 1);
  };
  for (const { start, end, length, idle } of tracks.flatMap((track) => track.rows)) {
    for (let at = 0; at < start.length; at++) {
      const busy = length[at] > 0 ? 1 - idle[at] / length[at] : 0;
      step(start[at], busy);
      step(end[at], -busy);
    }
  }
  let level = 0;
  const loads = tracks.flatMap((track) => track.load ?? []);
  const timeOf = (/** @type {number} */ bin) => first + (bin * (last - first)) / BINS;
  return steps.slice(0, BINS).map((change, bin) => {
    level += change;
    if (loads.length === 0) return level;
    return sum(loads, (load) => sharesIn(load, [timeOf(bin), timeOf(bin + 1)])[0]);
  });
}

/** @param {Viewport} viewport */
export function minimap(viewport) {
  const [first, last] = viewport.limits;
  const levelsOf = memo((/** @type {Track[]} */ tracks) => coverage(tracks, first, last));
  let levels = levelsOf([]);
  const surface = new Surface("The whole timeline", (pen) => {
    const { width, height } = surface;
    const scale = (height - 4) / greatest(levels);
    const edge = (/** @type {number} */ bin) => Math.round((bin * width) / BINS);
    pen.fillStyle = theme().wash(COLOURS.sky, 0.7);
    levels.forEach((level, bin) =>
      pen.fillRect(edge(bin), height, edge(bin + 1) - edge(bin), -level * scale),
    );
    if (viewport.span >= last - first) return;
    const [left, right] = [viewport.from, viewport.to].map(
      (time) => ((time - first) / (last - first)) * width,
    );
    fadeOutside(pen, surface, left, right);
  });
  // The chart's own keys do all that the minimap does.
  surface.canvas.tabIndex = -1;
  const timeAt = (/** @type {number} */ x) =>
    first + clamp(x / surface.width, 0, 1) * (last - first);
  surface.onDrag((now, _, press) => {
    const ends = [now, press].map(({ x }) => timeAt(x - surface.canvas.getBoundingClientRect().x));
    viewport.moveTo([Math.min(...ends), Math.max(...ends)]);
  });
  surface.onClick((x) =>
    viewport.moveTo([timeAt(x) - viewport.span / 2, timeAt(x) + viewport.span / 2]),
  );
  const caption = h("span", { class: "faint" });
  return {
    element: h("div", { class: "range" }, surface.element, h("div", {}, caption)),
    /** @type {(tracks: Track[], text: string) => void} */
    update(tracks, text) {
      levels = levelsOf(tracks);
      caption.textContent = text;
      surface.redraw();
    },
  };
}
