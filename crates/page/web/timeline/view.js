// The timeline view: its choices, the chart, and the selected span.

import { has, load } from "#data";
import { loadCosts } from "#stacks/costs";
import { choosingThread } from "#stacks/lanes";
import * as state from "#state";
import { TimelineChart } from "#timeline/chart";
import { describe, titleOf, WAITING } from "#timeline/describe";
import { ACTIVITIES } from "#timeline/load";
import { minimap } from "#timeline/minimap";
import { factsOf, FLAGS, isTrace, loadTimeline, nextMatch, spanOf } from "#timeline/tracks";
import { button, menu, replaceControls, searchBox } from "#ui/controls";
import { fill, h } from "#ui/dom";
import { counted, duration, moment } from "#ui/format";
import { fact, legend, prose } from "#ui/parts";
import { finder } from "#ui/search";
import { greatest, memo } from "#util";

/** @import { Range, Timeline } from "#schema" */
/** @import { Span, Track } from "#timeline/tracks" */

const LEVELS = [1, 4, 12, 32];
/**
 * The rows that each of several tracks starts with, so that one does not push the others out of
 * sight.
 */
const SHARED_LEVELS = 12;

/** @type {(data: Timeline, file: string, range: Range) => string} */
function summarised({ grain_ns }, file, [from, to]) {
  const merged = `Calls shorter than ${duration(grain_ns)} may be merged, and are then striped.`;
  const command = `costscope view ${file} --since ${Math.floor(from)}ns --until ${Math.ceil(to)}ns`;
  return `${merged} For the detail of what is in view, run \`${command}\``;
}

/** @type {(tracks: Track[], found: Uint8Array) => string} */
function foundText(tracks, found) {
  let [matches, waits, isExact] = [0, 0, true];
  for (const { name, count, flags } of tracks.flatMap((track) => track.rows)) {
    for (let at = 0; at < name.length; at++) {
      if (flags[at] & FLAGS.mixed) isExact = false;
      if (!found[name[at]]) continue;
      if (flags[at] & FLAGS.wait) waits++;
      else matches += flags[at] & FLAGS.mixed ? 1 : count[at];
    }
  }
  const text = `${isExact ? "" : "≥ "}${counted(matches, isTrace ? "call" : "pause")}`;
  if (waits === 0) return text;
  return matches > 0 ? `${counted(waits, "wait")}, ${text}` : counted(waits, "wait");
}

/** @type {(tracks: Track[], track: string, levels: string) => (HTMLElement | false)[]} */
function choices(tracks, track, levels) {
  const deepest = greatest(tracks.map((it) => it.rows.length));
  /** @type {[string, string][][]} */
  const [trackOptions, levelOptions] = [
    tracks.map((it, index) => [String(index), it.label]),
    LEVELS.filter((it) => it < deepest).map((it) => [String(it), counted(it, "level")]),
  ];
  const all = isTrace ? "All threads" : "All tracks";
  const hasWaits = !isTrace && tracks[0].rows.at(0)?.flags.includes(FLAGS.wait);
  return [
    tracks.length > 1 &&
      menu("Track", [["", all], ...trackOptions], track, (track) => state.set({ track })),
    levelOptions.length > 0 &&
      menu("Depth", [["Infinity", "All levels"], ...levelOptions], levels, (levels) =>
        state.set({ levels }),
      ),
    !isTrace && legend(hasWaits ? [...ACTIVITIES, WAITING] : ACTIVITIES),
  ];
}

/** The choices in the view of cost centres that would hide or change what the timeline asks for. */
const CLEARED = Object.fromEntries(
  ["by", "node", "zoom", "x", "q", "range", "process", "thread"].map((key) => [key, undefined]),
);

/** @param {Span} span */
async function showFunction(span) {
  const node = (await loadCosts()).largestNode(factsOf(span).name);
  state.set({ ...CLEARED, view: "stacks", as: "up", node });
}

/** @type {(tracks: Track[], range: Range) => Promise<void>} */
async function sumUp(tracks, range) {
  const { lanes } = await load("stacks");
  const thread = choosingThread(lanes, tracks.length === 1 ? tracks[0].id : undefined);
  state.set({ ...CLEARED, ...thread, view: "stacks", range: state.rangeText(range) });
}

/** @type {(data: Timeline, span: Span, zoom: () => void) => import("#ui/dom").Child} */
const spanDetails = (data, span, zoom) => [
  h(
    "div",
    {},
    h("h2", {}, h("code", {}, titleOf(data, span))),
    h(
      "dl",
      { class: "facts" },
      describe(span).map(([label, value]) => fact(label, value)),
    ),
  ),
  h(
    "div",
    { class: "choices" },
    button("Zoom to it", zoom, "Enter, or a double click"),
    isTrace && has("stacks") && button("All its calls", () => showFunction(span)),
  ),
];

export async function timelineView() {
  const [{ data, tracks: all }, { file }] = await Promise.all([loadTimeline(), load("overview")]);
  const chart = new TimelineChart(data);
  const { viewport } = chart;
  const strip = minimap(viewport);
  const [controls, notice] = [h("div", { class: "choices" }), h("p", { class: "notice" })];
  const details = h("div", { class: "details-heading", "aria-live": "polite" });

  const tracksOf = memo((/** @type {number | undefined} */ index) =>
    index === undefined ? all : [all[index]],
  );
  const tracks = () => tracksOf(state.getIndex("track", all.length));
  const selectedIn = memo(spanOf);
  const selected = () => selectedIn(tracks(), state.get("call"));
  const find = finder(data.names);
  const search = searchBox("timeline-q", "Search", (step) => {
    const found = find(state.get("timeline-q"));
    if (found)
      chart.zoomTo(nextMatch(tracks(), found, selected(), [viewport.from, viewport.to], step));
  });
  const showChoices = memo((/** @type {string} */ track, /** @type {string} */ levels) =>
    replaceControls(controls, ...choices(all, track, levels)),
  );
  const textOf = memo(foundText);
  const sum = () => sumUp(tracks(), [viewport.from, viewport.to]);

  viewport.onMove = () => {
    const { from, to, span } = viewport;
    strip.update(tracks(), `${duration(span)} from ${moment(from, span / 100, to)}`);
    if (data.grain_ns > 0) fill(notice, prose(summarised(data, file, [from, to])));
  };
  const element = h(
    "div",
    { class: "view" },
    h(
      "div",
      { class: "toolbar" },
      controls,
      chart.controls,
      isTrace &&
        has("stacks") &&
        button("Sum up", sum, "The cost centres of the time and the threads in view"),
      search.element,
    ),
    data.grain_ns > 0 && notice,
    strip.element,
    chart.surface.element,
    h("section", { class: "details", "aria-label": "Selected span" }, details),
  );
  function update() {
    const [span, found] = [selected(), find(state.get("timeline-q"))];
    const isCrowded = tracks().length > 1 && all.some((it) => it.rows.length > SHARED_LEVELS);
    const levels =
      [...LEVELS, Infinity].find((it) => String(it) === state.get("levels")) ??
      (isCrowded ? SHARED_LEVELS : Infinity);
    showChoices(String(state.getIndex("track", all.length) ?? ""), String(levels));
    search.update(found ? textOf(tracks(), found) : "");
    details.hidden = !span;
    if (span)
      fill(
        details,
        spanDetails(data, span, () => chart.zoomTo(span)),
      );
    chart.update({
      tracks: tracks(),
      levels: Math.max(levels, (span?.depth ?? 0) + 1),
      selected: span,
      found,
    });
  }
  return { element, update, reset: () => chart.reset() };
}
