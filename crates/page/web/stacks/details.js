// All about the selected function.

import { has } from "#data";
import * as state from "#state";
import { entriesText, placeOf } from "#stacks/centres";
import { hotLines, startingLine } from "#stacks/lines";
import { FORMATS, TITLES } from "#stacks/measures";
import { neighbours } from "#stacks/neighbours";
import { waitFacts } from "#stacks/waits";
import { button, replaceControls, segmented } from "#ui/controls";
import { fill, h } from "#ui/dom";
import { duration, percent, share } from "#ui/format";
import { fact, panel, panelRow } from "#ui/parts";
import { resizable } from "#ui/resize";
import { Table } from "#ui/table";
import { memo } from "#util";

/** @import { Durations, Stacks } from "#schema" */
/** @import { Costs } from "#stacks/costs" */
/** @import { Grouping, LineRow } from "#stacks/lines" */
/** @import { Measure } from "#stacks/measures" */
/** @import { Neighbour } from "#stacks/neighbours" */
/** @import { Child } from "#ui/dom" */

/** @type {(durations: Durations, centre: number) => state.Changes} */
export function longestCallLink({ longest_ns, longest_start_ns, longest_thread }, centre) {
  const margin = longest_ns / 10;
  const window = state.rangeText([
    longest_start_ns - margin,
    longest_start_ns + longest_ns + margin,
  ]);
  return { view: "timeline", window, call: [longest_thread, centre, longest_start_ns].join("_") };
}

/**
 * A function's durations over the whole trace.
 * @type {(durations: Durations, centre: number) => Child}
 */
function durationFacts(durations, centre) {
  const longest = `${durations.longest_is_whole ? "" : "≥ "}${duration(durations.longest_ns)}`;
  const link = h("a", { href: state.href(longestCallLink(durations, centre)) }, longest);
  return [
    ["Shortest call", "Median", "99th percentile"].map((label, index) => {
      const ns = durations.spread_ns[index];
      return ns !== null && fact(label, duration(ns));
    }),
    fact("Longest", has("timeline") ? link : longest),
  ];
}

/** @type {(costs: Costs, chosen: Measure, index: number) => Child} */
function facts(costs, chosen, index) {
  const { centres, durations, lanes } = costs.data;
  const amounts = costs.listed(chosen).map((measure) => {
    const { own, total } = costs.byCentre(measure);
    const text = (/** @type {number} */ amount) =>
      `${FORMATS[measure](amount)} (${percent(share(amount, costs.whole(measure)))})`;
    if (measure === "entries") return fact("Entries", entriesText(centres[index], own[index]));
    if (measure === "blocks" || total[index] === 0) return undefined;
    return [fact(TITLES[measure], text(total[index])), fact(`Own ${measure}`, text(own[index]))];
  });
  const { folded } = centres[index];
  const isWhole = !costs.buckets && costs.lanes.length === lanes.length;
  return [
    amounts,
    isWhole && waitFacts(costs, centres[index].label),
    isWhole && durations[index] && durationFacts(durations[index], index),
    folded &&
      fact(
        "Same code as",
        h("span", { class: "name", title: folded.join("\n") }, folded.join(", ")),
      ),
  ];
}

/**
 * @param {Stacks} data
 * @param {(centre: number | undefined) => void} select
 */
export function detailsPanel(data, select) {
  /** @type {Table<Neighbour>[]} */
  const [callers, callees] = [new Table("Callers"), new Table("Callees")];
  for (const table of [callers, callees]) {
    table.onFollow = (row) => select(row.centre);
    table.followsClicks = true;
  }
  /** @type {Table<LineRow>} */
  const lines = new Table("Lines");
  /** @type {[Grouping, string][]} */
  const groupings = [["lines", "Hot lines"]];
  if (data.lines.text) groupings.push(["source", "Source"]);
  const hasLines = data.lines.places.length > 0 || data.lines.text !== null;
  const [title, figures, choices] = [
    h("h2", { "aria-live": "polite" }),
    h("dl", { class: "facts" }),
    h("div", {}),
  ];
  const element = h(
    "section",
    { class: "details", "aria-label": "Selected function" },
    h(
      "div",
      { class: "details-heading" },
      h("div", {}, title, figures),
      button("Close", () => select(undefined)),
    ),
    panelRow(
      panel(h("h3", {}, "Callers"), callers.element),
      panel(h("h3", {}, "Callees"), callees.element),
      hasLines && panel(choices, lines.element),
    ),
  );

  const showFunction = memo(
    (/** @type {Costs} */ costs, /** @type {Measure} */ measure, /** @type {number} */ index) => {
      const centre = data.centres[index];
      fill(
        title,
        h("code", {}, centre.label),
        centre.kind === "inlined" && h("span", { class: "aside" }, "inlined"),
        h("span", { class: "aside" }, placeOf(data, centre)),
      );
      fill(figures, facts(costs, measure, index));
      callers.show(neighbours(costs, measure, index, true));
      callees.show(neighbours(costs, measure, index, false));
    },
  );
  const showLines = memo(
    (/** @type {Costs} */ costs, /** @type {number} */ index, /** @type {Grouping} */ grouping) => {
      replaceControls(
        choices,
        segmented("Lines", groupings, grouping, (lines) => state.set({ lines })),
      );
      const content = hotLines(costs, index, grouping);
      lines.show(content);
      const start =
        grouping === "source" && startingLine(content.roots, data.centres[index].source);
      if (start) lines.scrollTo(start);
    },
  );
  return {
    element: resizable("top", element),
    /** @type {(costs: Costs, measure: Measure, centre: number | undefined) => void} */
    update(costs, measure, centre) {
      element.hidden = centre === undefined;
      if (centre === undefined) return;
      showFunction(costs, measure, centre);
      if (hasLines) showLines(costs, centre, state.getChoice("lines", groupings));
    },
  };
}
