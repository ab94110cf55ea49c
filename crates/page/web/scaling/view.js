// The scaling view: the speed-up of all runs, and the inside of one.

import { load } from "#data";
import { processorChart, STATES, threadChart } from "#scaling/activity";
import { limitOf } from "#scaling/limit";
import { processorsOf, runTable, SHARES, times, widestRun } from "#scaling/runs";
import { lockTable, pathTable, sizeTable } from "#scaling/sites";
import { speedupChart } from "#scaling/speedup";
import { totalsOf } from "#scaling/summary";
import * as state from "#state";
import { searchBox } from "#ui/controls";
import { fill, h } from "#ui/dom";
import { count, counted, seconds } from "#ui/format";
import { aside, card, legend, name, noteList, prose, totalList } from "#ui/parts";
import { matcher } from "#ui/search";
import { Table } from "#ui/table";
import { COLOURS, GREY } from "#ui/theme";
import { greatest, memo } from "#util";

/** @import { Activity, Lock, PathPart, Place, Run, SiteSizes } from "#schema" */
/** @import { Child } from "#ui/dom" */
/** @import { Content } from "#ui/table" */

/**
 * Shows the rows whose site or source position matches, and counts them.
 * @type {<Row extends Place>(table: Table<Row>, content: Content<Row>, query: string) => number}
 */
function showMatching(table, content, query) {
  const matches = matcher(query);
  const roots = content.roots.filter(
    (it) => !matches || matches(it.site) || matches(it.source ?? ""),
  );
  table.show({ ...content, roots, ...(matches && { empty: "No site matches." }) });
  return roots.length;
}

/** @type {(run: Run, activity: Activity | null) => Child} */
function activityCards(run, activity) {
  if (!activity) {
    const remedy = `With this many tasks, only the last run is followed. For this one, give \`costscope view\` the option \`--procs ${run.procs}\`.`;
    return h("p", { class: "notice" }, prose(remedy));
  }
  const keys = STATES.filter((_, index) => greatest(activity.threads[index]) > 0);
  const [sparks, shown] = [greatest(activity.sparks), activity.processors.length];
  if (sparks >= 0.5) keys.push([`sparks, up to ${count(sparks)}`, "var(--ink)"]);
  const part =
    shown < run.procs_used
      ? `the first ${shown} of ${count(run.procs_used)}`
      : "stronger where busier";
  return [
    card("Threads over time", legend(keys), threadChart(run, activity)),
    card("Processors", aside(part), processorChart(run, activity)),
  ];
}

export async function scalingView() {
  const { answer, activities } = await load("scaling");
  const choose = (/** @type {Run} */ run) => state.adjust({ procs: run.procs });
  const chart = speedupChart(answer, choose);
  /** @type {[Table<Run>, Table<PathPart>, Table<Lock>, Table<SiteSizes>]} */
  const [runs, path, locks, sizes] = [
    new Table("Runs"),
    new Table("Critical path"),
    new Table("Locks"),
    new Table("Task sizes"),
  ];
  runs.show(runTable(answer.runs));
  runs.onSelect = choose;
  const search = searchBox("scaling-q", "Search sites");
  const [verdict, activity] = [
    h("p", { class: "verdict", "aria-live": "polite" }),
    h("div", { class: "pairs" }),
  ];
  const curves = legend([
    ["predicted", COLOURS.red],
    ["bounds from work and span", `${COLOURS.sky}70`],
    ["linear", GREY],
  ]);
  const element = h(
    "div",
    { class: "document" },
    totalList([...totalsOf(answer), ["Simulated on", answer.machine]]),
    h(
      "div",
      { class: "pairs" },
      card("Speed-up by processors", curves, chart.element),
      card(
        "Predicted runs",
        legend(SHARES.map(([, label, colour]) => [label, colour])),
        runs.element,
      ),
    ),
    verdict,
    activity,
    search.element,
    card("Critical path", aside("the longest chain of dependences"), path.element),
    answer.runs.some((run) => run.locks.length > 0) &&
      card("Locks", aside("in the chosen run"), locks.element),
    card(
      "Task sizes by spawn site",
      aside(`running a task on another processor costs about ${seconds(answer.break_even_s)}`),
      sizes.element,
    ),
    noteList("The graph is approximate", answer.approximations),
    noteList("What this prediction cannot know", answer.unknowns),
  );
  const show = memo((/** @type {Run} */ run) => {
    const { title, subject, detail } = limitOf(answer, run);
    const heading = h("strong", {}, `${times(run)} on ${processorsOf(run)}. ${title}`);
    fill(
      verdict,
      heading,
      subject && [": ", name(subject)],
      ". ",
      h("span", { class: "faint" }, `${detail}.`),
    );
    fill(activity, activityCards(run, activities[answer.runs.indexOf(run)]));
    chart.update(run);
    runs.select([run]);
  });
  const showSites = memo((/** @type {Run} */ run, /** @type {string} */ query) => {
    const found =
      showMatching(path, pathTable(answer), query) +
      showMatching(locks, lockTable(run), query) +
      showMatching(sizes, sizeTable(answer), query);
    search.update(query && counted(found, "row"));
  });
  function update() {
    const run =
      answer.runs.find((it) => String(it.procs) === state.get("procs")) ?? widestRun(answer.runs);
    show(run);
    showSites(run, state.get("scaling-q"));
  }
  return { element, update };
}
