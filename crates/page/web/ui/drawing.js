// What several charts draw: names that fit, axes and stacked areas.

import { moment } from "#ui/format";
import { forms } from "#ui/names";
import { theme } from "#ui/theme";
import { cached } from "#util";

/** @import { Range } from "#schema" */
/** @import { Pen } from "#ui/surface" */
/** @typedef {{left: number, top: number, right: number, bottom: number}} Box */

const NARROWEST_TEXT = 24;
/** @type {Map<string, number>} */
const widths = new Map();

/** @type {(pen: Pen, text: string) => number} */
function widthOf(pen, text) {
  const width = widths.get(text) ?? pen.measureText(text).width;
  widths.set(text, width);
  return width;
}

/** @type {(pen: Pen, text: string, x: number, y: number, room: number) => void} */
export function drawCut(pen, text, x, y, room) {
  if (room < NARROWEST_TEXT) return;
  const width = widthOf(pen, text);
  const letters = Math.floor((text.length * (room - 12)) / width);
  pen.fillText(width <= room ? text : `${text.slice(0, letters)}…`, x, y, room);
}

/** @type {typeof drawCut} Draws a name in the longest form that fits. */
export function drawName(pen, name, x, y, room) {
  if (room < NARROWEST_TEXT) return;
  const all = forms(name);
  const fitting = all.find(
    (form) => form.length < Math.min(room / 3, 100) && widthOf(pen, form) <= room,
  );
  drawCut(pen, fitting ?? all[all.length - 1], x, y, room);
}

/** @param {number} least The least length of the round step that is returned. */
export function decimalStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((factor) => power * factor >= least) ?? 10);
}

/** @param {number} least */
export const binaryStep = (least) => 2 ** Math.max(0, Math.ceil(Math.log2(least)));

/** @type {(range: Range, step: number) => number[]} */
function multiples([from, to], step) {
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, at) => (first + at) * step);
}

/**
 * Lines down the box, and their times at `labelY`.
 * @type {(pen: Pen, box: Box, rangeNs: Range, labelY: number) => void}
 */
export function drawTimeAxis(pen, box, [from, to], labelY) {
  const width = Math.max(1, box.right - box.left);
  const step = decimalStep(Math.max(1, ((to - from) * 100) / width));
  for (const time of multiples([from, to], step)) {
    const x = Math.round(box.left + ((time - from) / (to - from)) * width);
    const label = time === 0 ? "0" : moment(time, step, to);
    pen.fillStyle = theme().line;
    pen.fillRect(x, box.top, 1, box.bottom - box.top);
    pen.fillStyle = theme().faint;
    if (x + pen.measureText(label).width < box.right) pen.fillText(label, x + 3, labelY);
  }
}

/**
 * Lines across the box from 0 to `most`, with labels on its left. Gives each value's height.
 * @param {Pen} pen
 * @param {Box} box
 * @param {number} most
 * @param {(least: number) => number} roundStep
 * @param {(value: number) => string} format
 */
export function drawValueAxis(pen, box, most, roundStep, format) {
  const height = Math.max(1, box.bottom - box.top);
  const y = (/** @type {number} */ value) => box.bottom - (value / most) * height;
  pen.textAlign = "right";
  for (const value of multiples([0, most], roundStep((most * 36) / height))) {
    pen.fillStyle = theme().line;
    pen.fillRect(box.left, Math.round(y(value)), box.right - box.left, 1);
    pen.fillStyle = theme().faint;
    pen.fillText(format(value), box.left - 8, y(value));
  }
  pen.textAlign = "left";
  return y;
}

/** @type {(pen: Pen, box: Box) => void} Until `pen.restore()`. */
export function clip(pen, { left, top, right, bottom }) {
  pen.save();
  pen.beginPath();
  pen.rect(left, top, right - left, bottom - top);
  pen.clip();
}

/** @type {(pen: Pen, xs: number[], ys: number[]) => void} */
export function traceLine(pen, xs, ys) {
  pen.beginPath();
  xs.forEach((x, at) => pen.lineTo(x, ys[at]));
}

/** @type {(pen: Pen, xs: number[], lower: number[], upper: number[]) => void} */
export function traceArea(pen, xs, lower, upper) {
  traceLine(pen, xs, upper);
  for (let at = xs.length - 1; at >= 0; at--) pen.lineTo(xs[at], lower[at]);
  pen.closePath();
}

/**
 * Marks the chosen part of a strip, by fading what lies on either side of it.
 * @type {(pen: Pen, strip: {width: number, height: number}, left: number, right: number) => void}
 */
export function fadeOutside(pen, { width, height }, left, right) {
  pen.fillStyle = `${theme().paper}b0`;
  pen.fillRect(0, 0, left, height);
  pen.fillRect(right, 0, width, height);
  pen.fillStyle = theme().ink;
  [left, right - 1].forEach((x) => pen.fillRect(x, 0, 1, height));
}

/** Thin slanted lines of a colour, to lay over a fill. */
export const stripes = cached((/** @type {string} */ colour) => {
  const pen = /** @type {OffscreenCanvasRenderingContext2D} */ (
    new OffscreenCanvas(6, 6).getContext("2d")
  );
  pen.fillStyle = colour;
  for (let at = 0; at < 6; at++) pen.fillRect(at, 5 - at, 1, 1);
  return pen.createPattern(pen.canvas, "repeat") ?? colour;
});

/** @type {(pen: Pen, x: number, y: number, width: number, height: number) => void} */
export function outline(pen, x, y, width, height) {
  pen.strokeStyle = theme().ink;
  pen.lineWidth = 2;
  pen.strokeRect(x + 1, y + 1, Math.max(width - 2, 1), height - 2);
}
