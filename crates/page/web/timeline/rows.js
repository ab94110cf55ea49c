// Draws a row of spans, in time that depends on its width and not on their number.

import { colourOf } from "#timeline/describe";
import { FLAGS, isTrace } from "#timeline/tracks";
import { drawName, stripes } from "#ui/drawing";
import { count } from "#ui/format";
import { theme } from "#ui/theme";
import { firstAbove } from "#util";

/** @import { Timeline } from "#schema" */
/** @import { Row } from "#timeline/tracks" */
/** @import { Pen } from "#ui/surface" */
/** @import { Viewport } from "#ui/viewport" */

export const ROW = 18;
/** A span that is wider than this has a gap after it, and shows whether it is merged. */
const DISTINCT = 4;

/**
 * The colour of the spans from `first` until `end`, which share a pixel or so. In an eventlog it is
 * that of the longest, or else each wait, however short, would hide its pause. A trace has too many
 * spans to look through.
 * @type {(row: Row, first: number, end: number) => string}
 */
function sharedColour({ name, flags, length }, first, end) {
  let shown = first;
  for (let at = first; at < end && !isTrace; at++) if (length[at] > length[shown]) shown = at;
  return colourOf(name[shown], flags[shown]);
}

/** @type {(pen: Pen, data: Timeline, row: Row, viewport: Viewport, y: number, found?: Uint8Array) => void} */
export function drawRow(pen, data, row, viewport, y, found) {
  const { start, end, name } = row;
  /** A run of thin neighbours of one colour, which are filled at once. */
  const run = { left: 0, right: 0, colour: "" };
  const flush = () => {
    if (run.right > run.left) {
      pen.fillStyle = run.colour;
      pen.fillRect(run.left, y, run.right - run.left, ROW - 1);
    }
    run.left = run.right;
  };
  for (
    let at = firstAbove(end, viewport.from - 0.5);
    at < start.length && start[at] <= viewport.to;
  ) {
    const left = Math.max(Math.floor(viewport.x(start[at])), run.right);
    const right = Math.max(Math.floor(Math.min(viewport.x(end[at]), viewport.width + 1)), left + 1);
    const isDistinct = right - left > DISTINCT;
    // Only thin spans share their pixels, or a wide one would hide the thin one after it.
    const next = Math.max(at + 1, isDistinct ? 0 : firstAbove(end, viewport.valueAt(right + 1)));
    const isFound = found && name.slice(at, next).some((it) => found[it]);
    const colour = found ? (isFound ? theme().found : theme().dimmed) : sharedColour(row, at, next);
    if (colour !== run.colour || left > run.right || isDistinct) {
      flush();
      [run.left, run.colour] = [left, colour];
    }
    run.right = right - Number(isDistinct);
    if (isDistinct) {
      flush();
      drawFace(pen, data, row, at, left, right - 1 - left, y);
    }
    at = next;
  }
  flush();
}

/** @type {(pen: Pen, data: Timeline, row: Row, at: number, x: number, width: number, y: number) => void} */
function drawFace(pen, { names }, row, at, x, width, y) {
  const merged = row.count[at];
  if (merged > 1) {
    pen.fillStyle = stripes(theme().paper);
    pen.fillRect(x, y, width, ROW - 1);
  }
  const name = row.flags[at] & FLAGS.mixed ? "merged" : names[row.name[at]];
  pen.fillStyle = theme().ink;
  drawName(pen, merged > 1 ? `${name} ×${count(merged)}` : name, x + 4, y + ROW / 2, width - 6);
}
