// The heap view: a breakdown's chart, the list of its bands, and what lies behind the selection.

import { has, load } from "#data";
import {
  fillOf,
  largestSample,
  OF_ONE_BAND,
  peakSample,
  sampleAt,
  shortenerOf,
  titleOf,
  totalAt,
} from "#heap/bands";
import { HeapChart } from "#heap/chart";
import { detailsPanel } from "#heap/details";
import { membersPanel } from "#heap/members";
import * as state from "#state";
import { numberColumn, textColumn } from "#ui/columns";
import { menu, replaceControls, searchBox, segmented } from "#ui/controls";
import { h } from "#ui/dom";
import { bytes, counted, signed } from "#ui/format";
import { name, swatch } from "#ui/parts";
import { resizable } from "#ui/resize";
import { matcher } from "#ui/search";
import { Table } from "#ui/table";
import { greatest, indices, memo } from "#util";

/** @import { Chart, Heap } from "#schema" */
/** @import { Content } from "#ui/table" */

/** RSS starts hidden where it would squash the bands by more than this. */
const MAX_RESIDENT_RATIO = 6;
const SUMMED =
  "Final adds up each process's own last census. Peak is of one moment, so it can be less.";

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

/** @type {(heap: Heap, by: string, process: string) => Chart} */
function chartOf({ charts }, by, process) {
  const own = charts.filter((it) => String(it.process) === process);
  const offered = own.length > 0 ? own : charts;
  return offered.find((it) => it.by === by) ?? offered[0];
}

/** @type {(heap: Heap, by: string, process: string) => void} Shows another chart at the same moment. */
function turnTo(heap, by, process) {
  const { chart, sample } = chosen(heap);
  state.set({
    ...OF_ONE_BAND,
    "heap-by": by,
    "heap-process": process,
    band: undefined,
    sample: sampleAt(chartOf(heap, by, process), chart.census[sample], chart.time_ms[sample]),
  });
}

/** @type {(heap: Heap, chart: Chart, withResident: boolean) => (HTMLElement | false)[]} */
function choices(heap, chart, withResident) {
  const { charts, processes } = heap;
  const siblings = charts.filter((it) => it.process === chart.process);
  const charted = Object.entries(processes).filter(([id]) =>
    charts.some((it) => String(it.process) === id),
  );
  const onchange = () => state.set({ rss: withResident ? "off" : "on" });
  return [
    segmented(
      "Break down by",
      siblings.map((it) => [it.by, titleOf(it)]),
      chart.by,
      (by) => turnTo(heap, by, state.get("heap-process")),
    ),
    charted.length > 0 &&
      menu("Process", [["", "All processes"], ...charted], String(chart.process ?? ""), (process) =>
        turnTo(heap, chart.by, process),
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

const matchingBands = memo((/** @type {Chart} */ { bands }, /** @type {string} */ query) => {
  const matches = matcher(query);
  return indices(bands.length).filter((band) => matches?.(bands[band].label) ?? true);
});

/** @param {Heap} heap */
function chosen(heap) {
  const chart = chartOf(heap, state.get("heap-by"), state.get("heap-process"));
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
  const ofBlocks = has("censuses") ? detailsPanel(await load("censuses"), heap) : members;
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
  table.onFollow = (band) => plot.zoomTo(peakSample(chosen(heap).chart, band));
  const summed = h("p", { class: "faint" }, SUMMED);
  const bandPanel = resizable("left", h("div", { class: "panel" }, table.element, summed));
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
    h("div", { class: "beside" }, plot.surface.element, bandPanel),
    ofBlocks.element,
  );
  function update() {
    const shown = chosen(heap);
    const { chart, bands, band, sample } = shown;
    showChoices(chart, shown.withResident);
    search.update(state.get("heap-q") && counted(bands.length, "band"));
    plot.update(shown);
    showBands(chart, bands);
    summed.hidden = chart.process !== null || Object.keys(heap.processes).length < 2;
    table.select(band === undefined ? [] : [band]);
    const details = chart.by === "rss" ? members : ofBlocks;
    if (element.lastChild !== details.element) element.lastChild?.replaceWith(details.element);
    details.update(chart, sample, band);
  }
  return { element, update, reset: () => plot.reset() };
}
