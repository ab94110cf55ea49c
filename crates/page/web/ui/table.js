// A sortable table whose rows may have children. Only the rows in view are in the document.

import * as state from "#state";
import { fill, h, onKeys } from "#ui/dom";
import { clamp, sum } from "#util";

/** @import { Child } from "#ui/dom" */

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title The column's heading, and its name in the URL.
 * @property {string} [hint]
 * @property {number} [width] In pixels. The one column without is the text, and is indented.
 * @property {(row: Row) => number | string} value What the column sorts by.
 * @property {(row: Row) => Child} cell
 */

/**
 * @template Row
 * @typedef {object} Content
 * @property {Column<Row>[]} columns
 * @property {Row[]} roots
 * @property {string} [sortBy] The title of a column. Without it, rows keep their order.
 * @property {(row: Row) => Row[]} [children] Must give the same rows each time.
 * @property {(row: Row) => boolean} [hasChildren] For rows where asking is quicker than listing the children.
 * @property {(row: Row, depth: number) => boolean} [startsOpen]
 * @property {number} [textWidth] The pixels that text needs which must not be cut. The table scrolls.
 * @property {string} [empty] What to say if there are no rows.
 */

const ROW_HEIGHT = 24;
const INDENT = 12;
/** The pixels that a name needs. With fewer left, names come first and the numbers scroll. */
const NAME_ROOM = 180;
/** The pixels that a tree needs beside that, for its indents. */
const TREE_ROOM = 96;
const PADDING = 20;
const SPARE_ROWS = 4;

/** @template Row */
export class Table {
  /** @type {(row: Row) => void} */
  onSelect = () => {};
  /** @type {((row: Row) => void) | undefined} For Enter, and a click if `followsClicks`. */
  onFollow;
  followsClicks = false;
  /** @type {Content<Row>} */
  #content = { columns: [], roots: [] };
  /** @type {{row: Row, depth: number}[]} */
  #lines = [];
  /** @type {Map<Row, boolean>} */
  #opened = new Map();
  /** @type {Row | undefined} */
  #selected;
  #order = "";
  /** Rows deeper than this start again from the left, and show their depth. */
  #indents = 1;
  #key;
  #head = h("div", { class: "head", role: "row" });
  #body = h("div", { class: "body", role: "rowgroup" });

  /** @param {string} label */
  constructor(label) {
    this.#key = `sort-${label.toLowerCase().replaceAll(" ", "-")}`;
    const attributes = { class: "table", role: "treegrid", tabindex: 0, "aria-label": label };
    this.element = h(
      "div",
      { ...attributes, onscroll: () => this.#render() },
      this.#head,
      this.#body,
    );
    new ResizeObserver(() => requestAnimationFrame(() => this.#render())).observe(this.element);
    state.onChange(() => state.get(this.#key) === this.#order || this.#arrange());
    const page = () => Math.floor(this.element.clientHeight / ROW_HEIGHT) - 2;
    onKeys(this.element, {
      ArrowDown: () => this.#choose(this.#at + 1),
      ArrowUp: () => this.#choose(this.#at - 1),
      PageDown: () => this.#choose(this.#at + page()),
      PageUp: () => this.#choose(this.#at - page()),
      Home: () => this.#choose(0),
      End: () => this.#choose(Infinity),
      ArrowRight: () => this.#stepIn(),
      ArrowLeft: () => this.#stepOut(),
      Enter: () => this.#selected !== undefined && this.onFollow?.(this.#selected),
    });
  }

  /** @param {Content<Row>} content */
  show(content) {
    [this.#content, this.#opened, this.#selected] = [content, new Map(), undefined];
    this.#body.style.minHeight = "";
    this.element.scrollTop = 0;
    this.#arrange();
  }

  /** @param {Row[]} path From a root to the row. An empty one selects nothing. */
  select(path) {
    if (path.at(-1) === this.#selected) return;
    this.#selected = path.at(-1);
    const closed = path.slice(0, -1).filter((row, depth) => !this.#isOpen({ row, depth }));
    closed.forEach((row) => this.#opened.set(row, true));
    if (closed.length > 0) this.#arrange();
    this.#reveal();
  }

  /** @param {Row} row Scrolls so that it is at the top, even if few rows follow. */
  scrollTo(row) {
    const top = this.#lines.findIndex((line) => line.row === row) * ROW_HEIGHT;
    this.#body.style.minHeight = `calc(${top - ROW_HEIGHT}px + 100%)`;
    this.element.scrollTop = top;
    this.#render();
  }

  get selected() {
    return this.#selected;
  }

  get #at() {
    return this.#lines.findIndex((line) => line.row === this.#selected);
  }

  /** @param {Row} row */
  #hasChildren(row) {
    return this.#content.hasChildren?.(row) ?? Boolean(this.#content.children?.(row).length);
  }

  /** @param {{row: Row, depth: number}} line */
  #isOpen({ row, depth }) {
    return (
      (this.#opened.get(row) ?? this.#content.startsOpen?.(row, depth)) && this.#hasChildren(row)
    );
  }

  /**
   * The order of rows. Numbers start with the greatest and text with the least. A `-` in the state
   * turns that round.
   */
  get #sorting() {
    const { columns, sortBy } = this.#content;
    const chosen = columns.find((it) => it.title === this.#order.replace(/^-/, ""));
    const column = chosen ?? columns.find((it) => it.title === sortBy);
    const isTurned = chosen !== undefined && this.#order.startsWith("-");
    return { column, isTurned, rises: (column?.width === undefined) !== isTurned };
  }

  #arrange() {
    this.#order = state.get(this.#key);
    const { column, rises } = this.#sorting;
    const direction = rises ? 1 : -1;
    /** @type {(rows: Row[], depth: number) => {row: Row, depth: number}[]} */
    const backwards = (rows, depth) => {
      const lines = rows.map((row) => ({ row, depth, value: column?.value(row) ?? 0 }));
      return lines
        .sort((a, b) => direction * (Number(a.value > b.value) - Number(a.value < b.value)))
        .reverse();
    };
    const pending = backwards(this.#content.roots, 0);
    this.#lines = [];
    for (let line; (line = pending.pop());) {
      this.#lines.push(line);
      const children = this.#isOpen(line) ? this.#content.children?.(line.row) : undefined;
      for (const child of backwards(children ?? [], line.depth + 1)) pending.push(child);
    }
    this.#renderHead();
    this.#render();
  }

  #renderHead() {
    const { column: sorted, isTurned, rises } = this.#sorting;
    const { columns } = this.#content;
    const focused = [...this.#head.children].findIndex((it) => it.contains(document.activeElement));
    const cells = columns.map((column) => {
      const order = column === sorted && !isTurned ? `-${column.title}` : column.title;
      const onclick = () => state.set({ [this.#key]: order });
      const sort = column === sorted ? (rises ? "ascending" : "descending") : undefined;
      const attributes = {
        role: "columnheader",
        "aria-sort": sort,
        class: column.width ? "number" : "text",
      };
      return h(
        "div",
        attributes,
        h("button", { type: "button", onclick, title: column.hint }, column.title),
      );
    });
    fill(this.#head, cells);
    cells[focused]?.querySelector("button")?.focus();
    this.element.ariaRowCount = String(this.#lines.length + 1);
  }

  #fitColumns() {
    const [{ columns, children, textWidth }, { element }] = [this.#content, this];
    const left = element.clientWidth - PADDING - sum(columns, (it) => it.width ?? 0);
    const needed = Math.min(NAME_ROOM + (children ? TREE_ROOM : 0), 0.6 * element.clientWidth);
    const isTight = left < needed && textWidth === undefined;
    const text = `minmax(${textWidth ?? needed}px, 1fr)`;
    const order = isTight
      ? columns.toSorted((a, b) => Number(!b.width) - Number(!a.width))
      : columns;
    element.classList.toggle("tight", isTight);
    element.style.setProperty(
      "--columns",
      order.map((it) => (it.width ? `${it.width}px` : text)).join(" "),
    );
    this.#indents = clamp(Math.floor((Math.max(left, needed) - NAME_ROOM) / INDENT), 4, 24);
  }

  #render() {
    this.#fitColumns();
    const { scrollTop, clientHeight } = this.element;
    const first = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const last = first + Math.ceil(clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS;
    const rows = this.#lines
      .slice(first, last)
      .map((_, offset) => this.#rowElement(first + offset));
    const isEmpty = this.#lines.length === 0;
    this.#body.style.height = isEmpty ? "" : `${this.#lines.length * ROW_HEIGHT}px`;
    fill(this.#body, isEmpty ? h("p", { class: "faint" }, this.#content.empty ?? "None.") : rows);
    this.element.setAttribute("aria-activedescendant", rows.find((row) => row.id)?.id ?? "");
  }

  /** @param {number} at */
  #rowElement(at) {
    const { row, depth } = this.#lines[at];
    const expanded = this.#hasChildren(row)
      ? String(Boolean(this.#isOpen(this.#lines[at])))
      : undefined;
    const indent = this.#content.children && [
      h("span", { class: "twisty", style: `margin-left: ${(depth % this.#indents) * INDENT}px` }),
      depth >= this.#indents && h("span", { class: "depth" }, String(depth)),
    ];
    const cells = this.#content.columns.map(({ width, cell }) =>
      h("div", { role: "gridcell", class: width ? "number" : "text" }, !width && indent, cell(row)),
    );
    /** @param {MouseEvent} event */
    const onclick = ({ target, detail }) => {
      const isTwisty = target instanceof Element && target.matches(".twisty");
      if (isTwisty || detail === 2) return this.#toggle(at);
      this.#choose(at);
      if (this.followsClicks) this.onFollow?.(row);
    };
    const isSelected = row === this.#selected;
    const position = {
      "aria-rowindex": at + 2,
      "aria-level": depth + 1,
      style: `top: ${at * ROW_HEIGHT}px`,
    };
    const status = { "aria-expanded": expanded, "aria-selected": String(isSelected) };
    const id = isSelected ? `${this.#key}-${at}` : undefined;
    return h("div", { role: "row", id, onclick, ...position, ...status }, cells);
  }

  #reveal() {
    const { element } = this;
    const top = this.#at * ROW_HEIGHT;
    const least = top + 2 * ROW_HEIGHT - element.clientHeight;
    if (top >= 0) element.scrollTop = Math.min(top, Math.max(element.scrollTop, least));
    this.#render();
  }

  /** @param {number} at */
  #choose(at) {
    const line = this.#lines[clamp(at, 0, this.#lines.length - 1)];
    if (!line) return;
    this.#selected = line.row;
    this.onSelect(line.row);
    this.#reveal();
  }

  /** @param {number} at */
  #toggle(at) {
    this.#opened.set(this.#lines[at].row, !this.#isOpen(this.#lines[at]));
    this.#arrange();
  }

  #stepIn() {
    const at = this.#at;
    if (at < 0 || this.#isOpen(this.#lines[at])) this.#choose(at + 1);
    else this.#toggle(at);
  }

  #stepOut() {
    const at = this.#at;
    if (at < 0) return;
    const { depth } = this.#lines[at];
    if (this.#isOpen(this.#lines[at])) this.#toggle(at);
    else if (depth > 0)
      this.#choose(this.#lines.findLastIndex((it, index) => index < at && it.depth < depth));
  }
}
