// The diff view: what grew and what shrank, as a flame graph and as tables.

import { changeAt, changeText, coloured, colourOf, GREW, MEASURES, SHRANK } from "#diff/changes";
import { loadDiff, mostChangedNode } from "#diff/stacks";
import { functionTable, holderTable, stackTable } from "#diff/tables";
import { Flame } from "#stacks/flame";
import * as state from "#state";
import { replaceControls, searchBox, segmented } from "#ui/controls";
import { fill, h } from "#ui/dom";
import { counted } from "#ui/format";
import { aside, fact, legend } from "#ui/parts";
import { finder, matcher } from "#ui/search";
import { Table } from "#ui/table";
import { COLOURS, GREY, theme } from "#ui/theme";
import { memo } from "#util";

/** @import { Compared, Diff, Pairs } from "#schema" */
/** @import { Tree } from "#stacks/tree" */

/** @type {[string, string][]} */
const MODES = [
  ["flame", "Flame graph"],
  ["functions", "Functions"],
  ["down", "Top-down"],
  ["holders", "Holders"],
];
/**
 * What a box's width can show. With both, nothing new or gone can hide.
 * @type {[string, string][]}
 */
const WIDTHS = [
  ["both", "Old + new"],
  ["old", "Old"],
  ["new", "New"],
];

const weightsOf = memo((/** @type {Compared} */ { stacks }, /** @type {string} */ width) =>
  Float64Array.from(
    stacks.old,
    (old, node) => (width === "new" ? 0 : old) + (width === "old" ? 0 : old + stacks.change[node]),
  ),
);

/** @type {(data: Diff, tree: Tree, measure: Compared, node: number) => HTMLElement} */
function details({ centres }, tree, { name, stacks, own, total }, node) {
  const [{ format }, centre] = [MEASURES[name], tree.centre[node]];
  /** @type {[string, Pairs, number][]} */
  const rows = [
    ["This stack", stacks, node],
    ["All its stacks", total, centre],
    ["Its own", own, centre],
  ];
  const facts = rows.map(([label, pairs, at]) => {
    const change = changeAt(pairs, at);
    return fact(label, [
      `${format(change.old)} → ${format(change.now)} `,
      change.change !== 0 && coloured(change, changeText(change, format)),
    ]);
  });
  const [label, module] = centres[centre];
  return h(
    "div",
    {},
    h("h2", {}, h("code", {}, label), aside(module)),
    h("dl", { class: "facts" }, facts),
  );
}

class DiffView {
  #data;
  #tree;
  #flame;
  #find;
  /** @type {Record<string, Table<number>>} */
  #tables = {
    functions: new Table("Functions"),
    down: new Table("Top-down"),
    holders: new Table("Holders"),
  };
  #choices = h("div", { class: "choices" });
  #search = searchBox("q", "Search", (step) => this.#goToMatch(step));
  #details = h("div", { class: "details-heading", "aria-live": "polite" });

  /**
   * @param {Diff} data
   * @param {Tree} tree
   */
  constructor(data, tree) {
    this.#data = data;
    this.#tree = tree;
    this.#find = finder(data.centres.map(([label]) => label));
    this.#flame = new Flame(tree, {
      label: (node) => data.centres[tree.centre[node]][0],
      colour: (node) => {
        const isFound = this.#find(state.get("q"))?.[tree.centre[node]];
        return isFound
          ? theme().wash(COLOURS.yellow, theme().isDark ? 0.45 : 1)
          : colourOf(changeAt(this.#measure.stacks, node));
      },
      describe: (node) => this.#describe(node),
    });
    const { functions, down } = this.#tables;
    down.onSelect = (node) => state.adjust({ node });
    functions.onSelect = (centre) =>
      state.adjust({ node: mostChangedNode(tree, this.#measure, centre) });
    down.onFollow = functions.onFollow = () =>
      state.set({ as: undefined, zoom: state.get("node"), x: undefined });
    this.element = h(
      "div",
      { class: "view" },
      h("div", { class: "toolbar" }, this.#choices, this.#flame.controls, this.#search.element),
      this.#flame.notice,
      this.#flame.surface.element,
      Object.values(this.#tables).map((table) => table.element),
      h("section", { class: "details", "aria-label": "Selected stack" }, this.#details),
    );
  }

  get #measure() {
    return this.#data.measures.find((it) => it.name === state.get("by")) ?? this.#data.measures[0];
  }

  get #modes() {
    return MODES.filter(([mode]) => mode !== "holders" || this.#data.holders.length > 0);
  }

  update() {
    const [tree, measure] = [this.#tree, this.#measure];
    const mode = state.getChoice("as", this.#modes);
    const width = state.getChoice("width", WIDTHS);
    const node = mode === "holders" ? undefined : state.getIndex("node", tree.size);
    this.#showChoices(mode, measure, width);
    const found = mode === "holders" ? undefined : this.#find(state.get("q"));
    this.#search.update(found ? counted(found.filter(Boolean).length, "function") : "");
    this.#flame.notice.hidden = true;
    this.#flame.surface.element.hidden = this.#flame.controls.hidden = mode !== "flame";
    Object.entries(this.#tables).forEach(([key, table]) => (table.element.hidden = key !== mode));
    this.#details.hidden = node === undefined;
    if (node !== undefined) fill(this.#details, details(this.#data, tree, measure, node));
    if (mode === "flame") return this.#flame.update(weightsOf(measure, width));
    this.#showTable(mode, measure, state.get("q"));
    if (mode === "holders") return;
    if (node === undefined) this.#tables[mode].select([]);
    else this.#tables[mode].select(mode === "down" ? tree.path(node) : [tree.centre[node]]);
  }

  reset() {
    this.#flame.zoomTo(undefined);
    this.#tables.holders.select([]);
  }

  /** @type {(mode: string, measure: Compared, query: string) => void} */
  #showTable = memo((mode, measure, query) => {
    const [data, { functions, down, holders }] = [this.#data, this.#tables];
    if (mode === "functions") functions.show(functionTable(data, measure, matcher(query)));
    else if (mode === "down") down.show(stackTable(data, this.#tree, measure, this.#find(query)));
    else holders.show(holderTable(data, matcher(query)));
  });

  /** @type {(mode: string, measure: Compared, width: string) => void} */
  #showChoices = memo((mode, measure, width) => {
    /** @type {[string, string][]} */
    const measures = this.#data.measures.map(({ name }) => [name, MEASURES[name].title]);
    replaceControls(
      this.#choices,
      segmented("Show as", this.#modes, mode, (as) => state.set({ as })),
      mode !== "holders" &&
        segmented("Compare", measures, measure.name, (by) =>
          state.set({ ...this.#flame.anchor, by }),
        ),
      mode === "flame" &&
        segmented("Width", WIDTHS, width, (width) => state.set({ ...this.#flame.anchor, width })),
      mode === "flame" &&
        legend([
          ["grew", `${GREW}b0`],
          ["shrank", `${SHRANK}b0`],
          ["same, or noise", `${GREY}40`],
        ]),
    );
  });

  /** @type {(node: number) => import("#ui/tooltip").Tip} */
  #describe(node) {
    const { name, stacks } = this.#measure;
    const [{ format }, change] = [MEASURES[name], changeAt(stacks, node)];
    const [title, module] = this.#data.centres[this.#tree.centre[node]];
    return {
      title,
      rows: [
        ["Old", format(change.old)],
        ["New", format(change.now)],
        ["Change", changeText(change, format)],
        ["In", module],
      ],
    };
  }

  /** @param {number} step */
  #goToMatch(step) {
    const [found, { stacks }] = [this.#find(state.get("q")), this.#measure];
    const nodes = this.#tree
      .nodesWhere((centre) => found?.[centre])
      .filter((node) => stacks.old[node] > 0 || stacks.change[node] > 0);
    this.#flame.zoomToNext(
      nodes.sort((a, b) => Math.abs(stacks.change[b]) - Math.abs(stacks.change[a])),
      step,
    );
  }
}

export async function diffView() {
  const { data, tree } = await loadDiff();
  return new DiffView(data, tree);
}
