// The cost-centre view: its choices, and the flame graph or table that they shape.

import { has } from "#data";
import * as state from "#state";
import { colourOf, entriesText, placeOf } from "#stacks/centres";
import { Costs, loadCosts, loadOwnCosts } from "#stacks/costs";
import { detailsPanel } from "#stacks/details";
import { Flame } from "#stacks/flame";
import { foundStacks, foundText } from "#stacks/found";
import { laneChoice } from "#stacks/lanes";
import { FORMATS, TITLES } from "#stacks/measures";
import { RangeStrip } from "#stacks/range";
import { bottomUp, topDown } from "#stacks/tables";
import { replaceControls, searchBox, segmented } from "#ui/controls";
import { h } from "#ui/dom";
import { percent, share } from "#ui/format";
import { finder } from "#ui/search";
import { Table } from "#ui/table";
import { theme } from "#ui/theme";
import { memo } from "#util";

/** @import { Lane } from "#schema" */
/** @import { Measure } from "#stacks/measures" */
/** @import { Caller } from "#stacks/tables" */
/** @import { Tip } from "#ui/tooltip" */

/** @type {[string, string][]} */
const MODES = [
  ["flame", "Flame graph"],
  ["down", "Top-down"],
  ["up", "Bottom-up"],
];

/** @type {[string, string][]} */
const CODES = [
  ["", "All code"],
  ["own", "Own code"],
];

const PARTIAL =
  "In a range of time, the figures of functions leave out what is summed as “(smaller stacks)”.";

/** @type {(costs: Costs, node: number) => Tip} */
function describe(costs, node) {
  const centre = costs.data.centres[costs.tree.centre[node]];
  /** @type {Tip["rows"]} */
  const rows = costs.measures().map((measure) => {
    const { own, total } = costs.byNode(measure);
    const [format, part] = [FORMATS[measure], percent(share(total[node], costs.whole(measure)))];
    if (measure === "entries")
      return ["Entries", `${entriesText(centre, own[node])}, with callees ${format(total[node])}`];
    return (
      total[node] > 0 && [
        TITLES[measure],
        `${format(total[node])} (${part}), own ${format(own[node])}`,
      ]
    );
  });
  return { title: centre.label, rows: [...rows, ["In", placeOf(costs.data, centre)]] };
}

class StacksView {
  #whole;
  #costs;
  /** @type {Measure} */
  #measure = "time";
  /** @type {Uint8Array | undefined} For each centre, whether the search matches it. */
  #found;
  #find;
  #lanes;
  #range;
  #flame;
  #details;
  #other;
  /** @type {Table<number>} */
  #down = new Table("Top-down");
  /** @type {Table<Caller>} */
  #up = new Table("Bottom-up");
  #choices = h("div", { class: "choices" });
  #partial = h("p", { class: "notice" }, PARTIAL);
  #search = searchBox("q", "Search functions", (step) => this.#goToMatch(step));

  /**
   * @param {Costs} whole
   * @param {Costs} [other] The same costs in all code if these are in own code, and the reverse.
   */
  constructor(whole, other) {
    this.#other = other;
    const { data, tree } = (this.#whole = this.#costs = whole);
    this.#find = finder(data.centres.map((it) => it.label));
    this.#lanes = laneChoice(data.lanes, (changes) => this.#reweigh(changes));
    this.#range = new RangeStrip(data);
    this.#details = detailsPanel(data, (centre) => this.#selectCentre(centre));
    this.#flame = new Flame(tree, {
      label: (node) => data.centres[tree.centre[node]].label,
      colour: (node) => {
        if (!this.#found) return colourOf(data, data.centres[tree.centre[node]]);
        return this.#found[tree.centre[node]] ? theme().found : theme().dimmed;
      },
      describe: (node) => describe(this.#costs, node),
    });
    this.#down.onSelect = (node) => state.adjust({ node });
    this.#down.onFollow = (node) => this.#showInFlame(node);
    this.#up.onSelect = ({ centre }) =>
      state.adjust({ node: this.#costs.largestNode(centre, this.#measure) });
    this.#up.onFollow = ({ centre }) =>
      this.#showInFlame(this.#costs.largestNode(centre, this.#measure));
    this.element = h(
      "div",
      { class: "view" },
      h("div", { class: "toolbar" }, this.#choices, this.#flame.controls, this.#search.element),
      this.#range.element,
      this.#partial,
      this.#flame.notice,
      this.#flame.surface.element,
      this.#down.element,
      this.#up.element,
      this.#details.element,
    );
  }

  update() {
    const { tree } = this.#whole;
    const mode = state.getChoice("as", MODES);
    const measures = this.#whole.measures();
    const measure = (this.#measure = state.getOption("by", measures) ?? "time");
    const unranged = this.#costsOf(this.#lanes.chosen());
    const buckets = measure === "time" ? this.#range.buckets : undefined;
    const costs = (this.#costs = buckets ? this.#costsWithin(unranged, ...buckets) : unranged);
    const found = (this.#found = this.#find(state.get("q")));
    const node = state.getIndex("node", tree.size);
    const centre = node === undefined ? undefined : tree.centre[node];

    this.#showChoices(mode, measure, unranged);
    this.#search.update(found ? this.#foundText(costs, measure, found) : "");
    this.#range.update(unranged, centre);
    this.#details.update(costs, measure, centre);
    this.#flame.surface.element.hidden = this.#flame.controls.hidden = mode !== "flame";
    this.#flame.notice.hidden = true;
    this.#partial.hidden = !buckets || costs.data.summed === 0;
    this.#down.element.hidden = mode !== "down";
    this.#up.element.hidden = mode !== "up";
    if (mode === "flame") {
      this.#flame.update(costs.byNode(measure).total);
    } else if (mode === "down") {
      this.#showDown(costs, measure, found);
      this.#down.select(node === undefined ? [] : tree.path(node));
    } else {
      const roots = this.#showUp(costs, measure, found);
      if (this.#up.selected?.centre !== centre)
        this.#up.select(roots.filter((row) => row.centre === centre));
    }
  }

  reset() {
    this.#flame.zoomTo(undefined);
  }

  /** @param {state.Changes} changes */
  #reweigh(changes) {
    state.set({ ...this.#flame.anchor, ...changes });
  }

  /** @type {(code: string, other: Costs) => void} Goes to the same function, or its nearest caller there. */
  #turnTo(code, other) {
    const { tree, data } = this.#whole;
    const there = new Set(other.data.centres.map((it) => it.label));
    const [node, zoom] = ["node", "zoom"].map((key) => {
      const chosen = state.getIndex(key, tree.size);
      const path = chosen === undefined ? [] : tree.path(chosen);
      const label = path
        .map((it) => data.centres[tree.centre[it]].label)
        .findLast((it) => there.has(it));
      return label && other.nodeNamed(label, this.#measure);
    });
    const lanes = this.#lanes.sameIn(other.data.lanes);
    state.set({ code, node, zoom, x: undefined, ...lanes });
  }

  #costsOf = memo((/** @type {Lane[]} */ lanes) => {
    const { data, tree } = this.#whole;
    return lanes.length === data.lanes.length ? this.#whole : new Costs(data, tree, lanes);
  });

  /** @type {(costs: Costs, first: number, end: number) => Costs} */
  #costsWithin = memo(
    ({ data, tree, lanes }, first, end) => new Costs(data, tree, lanes, [first, end]),
  );

  #foundText = memo(foundText);

  /** @type {(mode: string, measure: Measure, costs: Costs) => void} */
  #showChoices = memo((mode, measure, _costs) => {
    /** @type {[Measure, string][]} */
    const measures = this.#whole.measures().map((it) => [it, TITLES[it]]);
    const [other, code] = [this.#other, state.getChoice("code", CODES)];
    replaceControls(
      this.#choices,
      segmented("Show as", MODES, mode, (as) => state.set({ as })),
      segmented("Weigh by", measures, measure, (by) => this.#reweigh({ by, range: undefined })),
      other !== undefined &&
        segmented("Code", CODES, code, (it) => it === code || this.#turnTo(it, other)),
      ...this.#lanes.menus(),
    );
  });

  /** @type {(...given: Parameters<typeof topDown>) => void} */
  #showDown = memo((...given) => this.#down.show(topDown(...given)));

  /** @type {(...given: Parameters<typeof bottomUp>) => Caller[]} */
  #showUp = memo((...given) => {
    const content = bottomUp(...given);
    this.#up.show(content);
    return content.roots;
  });

  /** @param {number | undefined} centre */
  #selectCentre(centre) {
    if (centre === undefined) state.set({ node: undefined });
    else this.#flame.zoomTo(this.#costs.largestNode(centre, this.#measure));
  }

  /** @param {number | undefined} node */
  #showInFlame(node) {
    state.set({ as: undefined, node, zoom: node, x: undefined });
  }

  /** @param {number} step */
  #goToMatch(step) {
    if (!this.#found) return;
    const { measure, nodes } = foundStacks(this.#costs, this.#measure, this.#found);
    this.#flame.zoomToNext(nodes, step, measure === this.#measure ? {} : { by: measure });
  }
}

export async function stacksView() {
  const all = await loadCosts();
  if (!has("own-stacks")) return new StacksView(all);
  const own = await loadOwnCosts();
  const views = [new StacksView(all, own), new StacksView(own, all)];
  const chosen = () => views[Number(state.get("code") === "own")];
  const element = h("div", { class: "view" });
  return {
    element,
    update() {
      if (element.firstChild !== chosen().element) element.replaceChildren(chosen().element);
      chosen().update();
    },
    reset: () => chosen().reset(),
  };
}
