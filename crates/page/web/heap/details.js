// Who holds the selected band at the selected moment, and who allocated it.

import { allocatorTable } from "#heap/allocators";
import { blocksOf, censusesAt, liveIn } from "#heap/blocks";
import { findHolders, holderTable } from "#heap/holders";
import * as state from "#state";
import { fill, h } from "#ui/dom";
import { bytes, counted, moment } from "#ui/format";
import { aside, panel, prose } from "#ui/parts";
import { Table } from "#ui/table";
import { greatest, memo } from "#util";

/** @import { Allocator } from "#heap/allocators" */
/** @import { Blocks } from "#heap/blocks" */
/** @import { Holder } from "#heap/holders" */
/** @import { Census, Censuses, Chart } from "#schema" */

/** @param {Census[]} censuses */
function when(censuses) {
  const time = moment(greatest(censuses.map((it) => it.time_ms)) * 1e6, 1e6);
  return `${censuses.length === 1 ? `census ${censuses[0].number}` : counted(censuses.length, "process")} at ${time}`;
}

/** @type {(holder: Holder | undefined) => Holder[]} */
const pathTo = (holder) => (holder ? [...pathTo(holder.parent), holder] : []);

/** @param {Censuses} data */
export function detailsPanel(data) {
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
  const noWalk = "To see who holds these blocks, record with `costscope run --retainers`.";
  const element = h(
    "section",
    { class: "details tall", "aria-label": "Selected band" },
    h("div", { class: "details-heading" }, title),
    h(
      "div",
      { class: "panels" },
      hasWalks && panel([h("h3", {}, "Held by"), heldWhen], holders.element),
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
  return {
    element,
    /** @type {(chart: Chart, sample: number, band: number | undefined) => void} */
    update(chart, sample, band) {
      const { blocks, found } = showBand(chart, sample, band);
      const holder = found.get(state.get("holder"));
      holders.select(pathTo(holder));
      showAllocators(holder?.blocks ?? blocks);
      fill(allocatedWhat, holder && aside("only what lies at the selected path or further on"));
    },
  };
}
