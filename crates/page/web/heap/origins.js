// The panel of who allocated: the selected blocks, or all the blocks of the run.

import { has } from "#data";
import { allocatorTable } from "#heap/allocators";
import { lifetimeTable } from "#heap/lifetimes";
import { loadCosts } from "#stacks/costs";
import * as state from "#state";
import { replaceControls, segmented } from "#ui/controls";
import { fill, h } from "#ui/dom";
import { count } from "#ui/format";
import { panel } from "#ui/parts";
import { Table } from "#ui/table";
import { memo } from "#util";

/** @import { Allocator } from "#heap/allocators" */
/** @import { Blocks } from "#heap/blocks" */
/** @import { Censuses, Lifetimes, Site } from "#schema" */
/** @import { Child } from "#ui/dom" */

/** @type {[value: string, title: string][]} */
const SCOPES = [
  ["live", "Live blocks"],
  ["lifetimes", "Lifetimes"],
];

/** @param {string} label */
async function showFunction(label) {
  const node = has("stacks") ? (await loadCosts()).nodeNamed(label, "bytes") : undefined;
  if (node !== undefined)
    location.hash = state.href({ view: "stacks", by: "bytes", node, zoom: node });
}

/** @param {Lifetimes} lifetimes */
function scopeOf({ sites, stacks }) {
  const part =
    sites.length < stacks ? `, from ${count(sites.length)} of ${count(stacks)} stacks` : "";
  return `all bands and processes, in the whole run${part}`;
}

/**
 * @param {Censuses} data
 * @param {Lifetimes | null} lifetimes
 */
export function originsPanel(data, lifetimes) {
  /** @type {[Table<Allocator>, Table<Site>]} */
  const [live, sites] = [new Table("Allocating stacks"), new Table("Lifetimes")];
  live.onFollow = (row) => showFunction(row.label);
  sites.onFollow = (row) => showFunction(row.stack[0]);
  if (lifetimes) sites.show(lifetimeTable(lifetimes));
  const [scopes, remarks] = [h("span", {}), h("span", { class: "aside" })];
  const showLive = memo((/** @type {Blocks[]} */ blocks) =>
    live.show(allocatorTable(data, blocks)),
  );
  const showScopes = memo((/** @type {string} */ scope) =>
    replaceControls(
      scopes,
      segmented("Blocks", SCOPES, scope, (blocks) => state.set({ blocks })),
    ),
  );
  return {
    element: panel(
      [h("h3", {}, "Allocated in"), lifetimes && scopes, remarks],
      live.element,
      sites.element,
    ),
    /** @type {(blocks: Blocks[], remark: Child) => void} */
    update(blocks, remark) {
      const shown = state.get("blocks") === "lifetimes" && lifetimes;
      showScopes(shown ? "lifetimes" : "live");
      [live.element.hidden, sites.element.hidden] = [Boolean(shown), !shown];
      fill(remarks, shown ? scopeOf(shown) : remark);
      if (!shown) showLive(blocks);
    },
  };
}
