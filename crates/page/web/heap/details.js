// Who holds the selected band at the selected moment, and who allocated it.

import { allocatorTable } from "#heap/allocators";
import { blocksOf, censusesAt, liveIn } from "#heap/blocks";
import { holderFlame } from "#heap/flame";
import { findHolders, holderTable, rootsOf } from "#heap/holders";
import * as state from "#state";
import { replaceControls, segmented } from "#ui/controls";
import { fill, h } from "#ui/dom";
import { bytes, counted, moment } from "#ui/format";
import { aside, panel, prose } from "#ui/parts";
import { Table } from "#ui/table";
import { greatest, memo } from "#util";

/** @import { Allocator } from "#heap/allocators" */
/** @import { Blocks } from "#heap/blocks" */
/** @import { Holder } from "#heap/holders" */
/** @import { Census, Censuses, Chart } from "#schema" */

/** @type {[value: string, title: string][]} */
const SHAPES = [
  ["tree", "Tree"],
  ["flame", "Flame graph"],
];

/** @param {Census[]} censuses */
function when(censuses) {
  const time = moment(greatest(censuses.map((it) => it.time_ms)) * 1e6, 1e6);
  return `${censuses.length === 1 ? `census ${censuses[0].number}` : counted(censuses.length, "process")} at ${time}`;
}

/** @type {(holder: Holder | undefined) => Holder[]} */
const pathTo = (holder) => (holder ? [...pathTo(holder.parent), holder] : []);

/**
 * @param {Censuses} data
 * @param {boolean} hasStacks Whether it is known where the blocks were allocated.
 */
export function detailsPanel(data, hasStacks) {
  /** @type {Table<Holder>} */
  const holders = new Table("Holders");
  /** @type {Table<Allocator>} */
  const allocators = new Table("Allocating stacks");
  holders.onSelect = (row) => state.adjust({ holder: row.key });
  const hasWalks = data.censuses.some((census) => census.walk);
  const [title, heldWhen, allocatedWhat] = [
    h("h2", { "aria-live": "polite" }),
    h("span", {}),
    h("span", {}),
  ];
  const [shapes, heldBy] = [h("span", {}), h("div", { class: "fills" })];
  const noWalk = "To see who holds these blocks, record with `costscope run --retainers`.";
  const element = h(
    "section",
    { class: "details tall", "aria-label": "Selected band" },
    h("div", { class: "details-heading" }, title),
    h(
      "div",
      { class: "panels" },
      hasWalks && panel([h("h3", {}, "Held by"), shapes, heldWhen], heldBy),
      hasStacks &&
        panel(
          [h("h3", {}, "Allocated in"), hasWalks ? allocatedWhat : aside(prose(noWalk))],
          allocators.element,
        ),
    ),
  );

  const showBand = memo(
    (
      /** @type {Chart} */ chart,
      /** @type {number} */ sample,
      /** @type {number | undefined} */ band,
    ) => {
      const walked = censusesAt(data, chart, sample, true);
      const censuses = ["retainer", "type"].includes(chart.by)
        ? walked
        : censusesAt(data, chart, sample, false);
      const [blocks, held] = [censuses, walked].map((it) => blocksOf(data, it, chart, band));
      const [live, found] = [liveIn(blocks), findHolders(data, held)];
      const figures = `${bytes(live.bytes)} in ${counted(live.blocks, "block")}, ${when(censuses)}`;
      fill(
        title,
        band === undefined ? "The whole heap" : h("code", {}, chart.bands[band].label),
        aside(figures),
      );
      fill(
        heldWhen,
        walked.length > 0 &&
          when(walked) !== when(censuses) &&
          aside(`in the nearest walk: ${when(walked)}`),
      );
      holders.show(holderTable(found, liveIn(held).bytes));
      return { blocks, found };
    },
  );
  const showAllocators = memo((/** @type {Blocks[]} */ blocks) =>
    allocators.show(allocatorTable(data, blocks)),
  );
  const flameOf = memo((/** @type {Map<string, Holder>} */ found) => holderFlame(rootsOf(found)));
  const showShape = memo((/** @type {string} */ shape, /** @type {HTMLElement} */ body) => {
    replaceControls(
      shapes,
      segmented("Show holders as", SHAPES, shape, (held) => state.set({ held })),
    );
    fill(heldBy, body);
  });
  /** @param {Map<string, Holder>} found Shows the holders, and gives the selected one. */
  function showHolders(found) {
    if (state.getOption("held", ["tree", "flame"]) === "tree") {
      const holder = found.get(state.get("holder"));
      showShape("tree", holders.element);
      holders.select(pathTo(holder));
      return holder;
    }
    const graph = flameOf(found);
    showShape("flame", graph.flame.surface.element);
    graph.flame.update(graph.weights);
    return graph.holders[state.getIndex("node", graph.holders.length) ?? 0];
  }
  return {
    element,
    /** @type {(chart: Chart, sample: number, band: number | undefined) => void} */
    update(chart, sample, band) {
      const { blocks, found } = showBand(chart, sample, band);
      const holder = showHolders(found);
      showAllocators(holder?.blocks ?? blocks);
      fill(allocatedWhat, holder && aside("only what lies at the selected path or further on"));
    },
  };
}
