// The heap view: a breakdown's chart, the list of its bands, and what lies behind the selection.

import { has, load } from "#data";
import { fillOf, shortenerOf, titleOf, totalAt } from "#heap/bands";
import { HeapChart } from "#heap/chart";
import { detailsPanel } from "#heap/details";
import { membersPanel } from "#heap/members";
import * as state from "#state";
import { numberColumn, textColumn } from "#ui/columns";
import { menu, replaceControls, searchBox, segmented } from "#ui/controls";
import { h } from "#ui/dom";
import { bytes, counted, signed } from "#ui/format";
import { name, swatch } from "#ui/parts";
import { matcher } from "#ui/search";
import { Table } from "#ui/table";
import { greatest, indices, maxBy, memo } from "#util";

/** @import { Chart, Heap } from "#schema" */
/** @import { Content } from "#ui/table" */

/** RSS starts hidden where it would squash the bands by more than this. */
const MAX_RESIDENT_RATIO = 6;
/** The choices that mean nothing in another band, and in another chart. */
const OF_ONE_BAND = { holder: undefined, node: undefined, zoom: undefined, x: undefined };
const OF_ONE_CHART = { ...OF_ONE_BAND, band: undefined, sample: undefined };

/** @type {(chart: Chart, bands: number[]) => Content<number>} */
function bandTable(chart, bands) {
  const band = (/** @type {number} */ index) => chart.bands[index];
  const cell = (/** @type {number} */ index) => [
    swatch(fillOf(index).colour, fillOf(index).isStriped),
    name(band(index).label, 44, shortenerOf(chart.by)),
  ];
  return {
    columns: [
      textColumn(titleOf(chart), (index) => band(index).label, cell),
      numberColumn("Peak", (index) => band(index).peak, bytes),
      numberColumn("Final", (index) => band(index).last, bytes),
      numberColumn(
        "Growth",
        (index) => band(index).last - band(index).first,
        (it) => signed(it, bytes),
        {
          width: 98,
          hint: "From the first census to the last",
        },
      ),
    ],
    roots: bands,
    empty: chart.bands.length > 0 ? "No band matches." : "There are no live blocks.",
  };
}

/** @type {(heap: Heap, chart: Chart, withResident: boolean) => (HTMLElement | false)[]} */
function choices({ charts, processes }, chart, withResident) {
  const siblings = charts.filter((it) => it.process === chart.process);
  const charted = Object.entries(processes).filter(([id]) =>
    charts.some((it) => String(it.process) === id),
  );
  const onchange = () => state.adjust({ rss: withResident ? "off" : "on" });
  return [
    segmented(
      "Break down by",
      siblings.map((it) => [it.by, titleOf(it)]),
      chart.by,
      (by) => state.set({ ...OF_ONE_CHART, "heap-by": by }),
    ),
    charted.length > 0 &&
      menu("Process", [["", "All processes"], ...charted], String(chart.process ?? ""), (process) =>
        state.set({ ...OF_ONE_CHART, "heap-process": process }),
      ),
    chart.by !== "rss" &&
      chart.resident.some((it) => it !== null) &&
      h(
        "label",
        { title: "All the memory that the process has in RAM" },
        h("input", { type: "checkbox", checked: withResident ? "" : undefined, onchange }),
        h("span", { class: "dashes" }),
        "RSS",
      ),
  ];
}

const largestSample = memo(
  (/** @type {Chart} */ chart) =>
    maxBy(indices(chart.time_ms.length), (it) => totalAt(chart, it)) ?? 0,
);

const matchingBands = memo((/** @type {Chart} */ { bands }, /** @type {string} */ query) => {
  const matches = matcher(query);
  return indices(bands.length).filter((band) => matches?.(bands[band].label) ?? true);
});

/** @param {Heap} heap */
function chosen({ charts }) {
  const own = charts.filter((it) => String(it.process) === state.get("heap-process"));
  const offered = own.length > 0 ? own : charts;
  const chart = offered.find((it) => it.by === state.get("heap-by")) ?? offered[0];
  const resident = greatest(chart.resident.map(Number));
  const fits =
    resident <= MAX_RESIDENT_RATIO * totalAt(chart, largestSample(chart)) && !state.get("heap-q");
  return {
    chart,
    bands: matchingBands(chart, state.get("heap-q")),
    band: state.getIndex("band", chart.bands.length),
    sample: state.getIndex("sample", chart.time_ms.length) ?? largestSample(chart),
    withResident:
      chart.by !== "rss" && state.getOption("rss", fits ? ["on", "off"] : ["off", "on"]) === "on",
  };
}

export async function heapView() {
  const heap = await load("heap");
  const members = membersPanel();
  const hasStacks = heap.charts.some((it) => it.by === "module");
  const ofBlocks = has("censuses") ? detailsPanel(await load("censuses"), hasStacks) : members;
  const plot = new HeapChart(chosen(heap));
  /** @type {Table<number>} */
  const table = new Table("Bands");
  table.onSelect = (band) => {
    const { chart, sample } = chosen(heap);
    const { bytes } = chart.bands[band];
    state.adjust({
      ...OF_ONE_BAND,
      band,
      sample: bytes[sample] > 0 ? sample : bytes.indexOf(greatest(bytes)),
    });
  };
  const [controls, search] = [h("div", { class: "choices" }), searchBox("heap-q", "Filter bands")];
  const showChoices = memo((/** @type {Chart} */ chart, /** @type {boolean} */ withResident) =>
    replaceControls(controls, ...choices(heap, chart, withResident)),
  );
  const showBands = memo((/** @type {Chart} */ chart, /** @type {number[]} */ bands) =>
    table.show(bandTable(chart, bands)),
  );
  const element = h(
    "div",
    { class: "view" },
    h("div", { class: "toolbar" }, controls, plot.controls, search.element),
    h("div", { class: "beside" }, plot.surface.element, table.element),
    ofBlocks.element,
  );
  function update() {
    const shown = chosen(heap);
    const { chart, bands, band, sample } = shown;
    showChoices(chart, shown.withResident);
    search.update(state.get("heap-q") && counted(bands.length, "band"));
    plot.update(shown);
    showBands(chart, bands);
    table.select(band === undefined ? [] : [band]);
    const details = chart.by === "rss" ? members : ofBlocks;
    if (element.lastChild !== details.element) element.lastChild?.replaceWith(details.element);
    details.update(chart, sample, band);
  }
  return { element, update };
}
