// Who holds the selected band at the selected moment, and who allocated it.

import { FLAME_KEYS } from "#heap/bands";
import { blocksOf, censusesAt, liveIn } from "#heap/blocks";
import { holderFlame } from "#heap/flame";
import { findHolders, holderTable, rootsOf } from "#heap/holders";
import { originsPanel } from "#heap/origins";
import { taskTable } from "#heap/tasks";
import * as state from "#state";
import { replaceControls, segmented } from "#ui/controls";
import { fill, h } from "#ui/dom";
import { bytes, counted, moment } from "#ui/format";
import { aside, panel, panelRow, prose } from "#ui/parts";
import { resizable } from "#ui/resize";
import { Table } from "#ui/table";
import { greatest, memo } from "#util";

/** @import { Holder } from "#heap/holders" */
/** @import { TaskRow } from "#heap/tasks" */
/** @import { Census, Censuses, Chart, Heap } from "#schema" */

/** @type {[value: string, title: string][]} */
const SHAPES = [
  ["tree", "Tree"],
  ["flame", "Flame graph"],
  ["tasks", "Async tasks"],
];
const NO_WALK = "To see who holds these blocks, record with `costscope run --retainers`.";

/** @param {Census[]} censuses */
function when(censuses) {
  const time = moment(greatest(censuses.map((it) => it.time_ms)) * 1e6, 1e6);
  return `${censuses.length === 1 ? `census ${censuses[0].number}` : counted(censuses.length, "process")} at ${time}`;
}

/** @type {(holder: Holder | undefined) => Holder[]} */
const pathTo = (holder) => (holder ? [...pathTo(holder.parent), holder] : []);

/**
 * @param {Censuses} data
 * @param {Heap} heap
 */
export function detailsPanel(data, heap) {
  /** @type {[Table<Holder>, Table<TaskRow>]} */
  const [holders, tasks] = [new Table("Holders"), new Table("Async tasks")];
  const origins = originsPanel(data, heap.lifetimes);
  const hasWalks = data.censuses.some((census) => census.walk);
  const hasStacks = heap.charts.some((it) => it.by === "module");
  const offered = SHAPES.filter(([shape]) => shape !== "tasks" || heap.tasks);
  const [title, heldWhen] = [h("h2", { "aria-live": "polite" }), h("span", { class: "aside" })];
  const [shapes, heldBy] = [h("span", {}), h("div", { class: "fills" })];
  const element = h(
    "section",
    { class: "details tall", "aria-label": "Selected band" },
    h("div", { class: "details-heading" }, title),
    panelRow(
      hasWalks && panel([h("h3", {}, "Held by"), shapes, heldWhen], heldBy),
      hasStacks && origins.element,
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
          `in the nearest walk: ${when(walked)}`,
      );
      holders.show(holderTable(found, liveIn(held).bytes));
      tasks.show(taskTable(walked.flatMap((census) => census.tasks)));
      return { blocks, found };
    },
  );
  const flameOf = memo((/** @type {Map<string, Holder>} */ found) => holderFlame(rootsOf(found)));
  const showShape = memo((/** @type {string} */ shape, /** @type {HTMLElement} */ body) => {
    replaceControls(
      shapes,
      segmented("Show holders as", offered, shape, (held) => state.set({ held })),
    );
    fill(heldBy, body);
  });
  /** @param {Map<string, Holder>} found Shows the holders, and gives the selected one. */
  function showHolders(found) {
    holders.onSelect = (row) => state.adjust({ holder: row.key });
    holders.onFollow = (row) => {
      const { flame, holders: nodes } = flameOf(found);
      flame.zoomTo(nodes.indexOf(row), { held: "flame" });
    };
    const shape = state.getChoice("held", offered);
    if (shape === "tasks") {
      showShape(shape, tasks.element);
      return undefined;
    }
    if (shape === "tree") {
      const holder = found.get(state.get("holder"));
      showShape("tree", holders.element);
      holders.select(pathTo(holder));
      return holder;
    }
    const graph = flameOf(found);
    showShape("flame", graph.flame.surface.element);
    graph.flame.update(graph.weights);
    return graph.holders[state.getIndex(FLAME_KEYS.node, graph.holders.length) ?? 0];
  }
  return {
    element: resizable("top", element),
    /** @type {(chart: Chart, sample: number, band: number | undefined) => void} */
    update(chart, sample, band) {
      const { blocks, found } = showBand(chart, sample, band);
      const holder = showHolders(found);
      const remark = holder && "only what lies at the selected path or further on";
      origins.update(holder?.blocks ?? blocks, hasWalks ? remark : prose(NO_WALK));
    },
  };
}
