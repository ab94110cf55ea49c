// Small pieces that several views show.

import { h } from "#ui/dom";
import { percent } from "#ui/format";
import { shorten } from "#ui/names";
import { resizable } from "#ui/resize";
import { clamp } from "#util";

/** @import { Caveat } from "#schema" */
/** @import { Child } from "#ui/dom" */
/** @typedef {[label: string, value: string, detail?: string]} Total */

/** @typedef {(full: string, room: number) => string} Shortener */

/** The rows in each of the overview's rankings. */
export const RANKED = 8;

/** @type {(full: string, room?: number, shortener?: Shortener) => HTMLElement} */
export const name = (full, room = 64, shortener = shorten) =>
  h("span", { class: "name", title: full }, shortener(full, room));

/** @param {Child} text */
export const aside = (text) => text && h("span", { class: "aside" }, text);

/** @type {(amount: string, share: number) => HTMLElement} An amount, over a bar for its share. */
export const bar = (amount, share) =>
  h(
    "span",
    { class: "bar", style: `--share: ${percent(clamp(share, 0, 1))}` },
    h("span", {}, amount),
    h("span", {}, percent(share)),
  );

/** @type {(colour: string, isStriped?: boolean) => HTMLElement} */
export const swatch = (colour, isStriped = false) =>
  h("span", {
    class: isStriped ? "swatch striped" : "swatch",
    style: `background-color: ${colour}`,
  });

/** @param {[label: string, colour: string][]} items */
export const legend = (items) =>
  h(
    "span",
    { class: "legend" },
    items.map(([label, colour]) => h("span", {}, swatch(colour), label)),
  );

/** @param {Total[]} totals */
export const totalList = (totals) =>
  h(
    "dl",
    { class: "totals" },
    totals.map(([label, value, detail]) =>
      h(
        "div",
        {},
        h("dt", {}, label),
        h("dd", {}, value),
        detail && h("dd", { class: "faint" }, detail),
      ),
    ),
  );

/** @param {string} text What lies between backquotes is set as code. */
export const prose = (text) =>
  text.split("`").map((piece, index) => (index % 2 ? h("code", {}, piece) : piece));

/** @param {string | Caveat} note A caveat is followed by the measures that it touches. */
function noteItem(note) {
  if (typeof note === "string") return h("li", {}, prose(note));
  const measures = note.measures.flatMap((it) => [" ", h("span", { class: "badge" }, it)]);
  return h("li", {}, prose(note.text), measures);
}

/** @type {(title: string, notes: (string | Caveat)[]) => Child} */
export const noteList = (title, notes) =>
  notes.length > 0 &&
  h(
    "section",
    { class: "card notes", "aria-label": title },
    h("h2", {}, title),
    h("ul", {}, notes.map(noteItem)),
  );

/** @type {(heading: Child, ...body: Child[]) => HTMLElement} */
export const panel = (heading, ...body) =>
  h("section", { class: "panel" }, h("div", { class: "panel-heading" }, heading), body);

/** @type {(...panels: (HTMLElement | false)[]) => HTMLElement} Panels side by side. */
export const panelRow = (...panels) =>
  h(
    "div",
    { class: "panels" },
    panels.filter((it) => it !== false).map((it, at) => (at > 0 ? resizable("left", it) : it)),
  );

/** @type {(label: string, value: Child) => HTMLElement} */
export const fact = (label, value) => h("div", {}, h("dt", {}, label), h("dd", {}, value));

/** @type {(title: string, remark: Child, body: Child) => HTMLElement} */
export const card = (title, remark, body) =>
  h(
    "section",
    { class: "card" },
    h("div", { class: "card-heading" }, h("h2", {}, title), remark),
    body,
  );
