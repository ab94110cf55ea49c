// The scaling view: the speed-up of all runs, and the inside of one.

import { load } from "#data";
import { processorChart, STATES, threadChart } from "#scaling/activity";
import { limitOf } from "#scaling/limit";
import { processorsOf, runTable, SHARES, times, widestRun } from "#scaling/runs";
import { lockTable, pathTable, sizeTable } from "#scaling/sites";
import { speedupChart } from "#scaling/speedup";
import { totalsOf } from "#scaling/summary";
import * as state from "#state";
import { fill, h } from "#ui/dom";
import { count, seconds } from "#ui/format";
import { aside, card, legend, name, noteList, prose, totalList } from "#ui/parts";
import { Table } from "#ui/table";
import { COLOURS, GREY } from "#ui/theme";
import { greatest, memo } from "#util";

/** @import { Activity, Lock, Run } from "#schema" */
/** @import { Child } from "#ui/dom" */
/** @import { Content } from "#ui/table" */

/** @type {<Row>(label: string, content: Content<Row>) => Table<Row>} */
function tableOf(label, content) {
  const table = new Table(label);
  table.show(content);
  return table;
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
  const [chart, runs] = [speedupChart(answer, choose), tableOf("Runs", runTable(answer.runs))];
  runs.onSelect = choose;
  /** @type {Table<Lock>} */
  const locks = new Table("Locks");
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
    h(
      "div",
      { class: "pairs" },
      card(
        "Critical path",
        aside("the longest chain of dependences"),
        tableOf("Critical path", pathTable(answer)).element,
      ),
      answer.runs.some((run) => run.locks.length > 0) &&
        card("Locks", aside("in the chosen run"), locks.element),
    ),
    card(
      "Task sizes by spawn site",
      aside(`running a task on another processor costs about ${seconds(answer.break_even_s)}`),
      tableOf("Task sizes", sizeTable(answer)).element,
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
    locks.show(lockTable(run));
  });
  const update = () =>
    show(
      answer.runs.find((run) => String(run.procs) === state.get("procs")) ?? widestRun(answer.runs),
    );
  return { element, update };
}
