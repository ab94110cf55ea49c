// The first view: what was run, its totals, and what each other view has found.

import { load } from "#data";
import { href } from "#state";
import { h } from "#ui/dom";
import { counted, duration } from "#ui/format";
import { aside, bar, name, noteList, prose, totalList } from "#ui/parts";
import { kinds } from "#views";

/** @import { Overview } from "#schema" */
/** @import { Changes } from "#state" */
/** @import { Shortener, Total } from "#ui/parts" */

/**
 * @typedef {object} Finding
 * @property {string} title
 * @property {string} figure
 * @property {string} [tone] The figure's class.
 * @property {string} subject
 * @property {Shortener} [shortener]
 * @property {string} detail
 * @property {Changes} link
 */

/** @typedef {{label: string, shortener?: Shortener, remark?: string, amount: string, share: number, link: Changes}} Ranked */
/** @typedef {{title: string, rows: Ranked[]}} Ranking */
/** @typedef {{totals: Total[], verdict?: string, findings: Finding[], rankings: Ranking[], notes: string[]}} Summary */

/** @param {Overview} run */
function heading(run) {
  const start = new Date(run.start_unix_ms);
  const facts = [
    run.start_unix_ms > 0 &&
      start.toLocaleString("en-GB", { dateStyle: "long", timeStyle: "short" }),
    run.threads > 1 && `${counted(run.processes, "process")}, ${counted(run.threads, "thread")}`,
    run.options && `recorded with ${run.options}`,
    run.old ? `from ${run.old[0]} to ${run.file}` : run.file,
  ];
  return h(
    "section",
    { class: "heading" },
    h("h1", {}, run.program, run.ending && h("span", { class: "badge" }, run.ending)),
    run.old &&
      run.old[1] !== run.command &&
      h("code", { class: "command faint" }, `${run.old[1]} →`),
    run.command && h("code", { class: "command" }, run.command),
    h("p", { class: "faint" }, facts.filter(Boolean).join(" · ")),
  );
}

/** @param {Finding} finding */
const findingCard = ({ title, figure, tone, subject, shortener, detail, link }) =>
  h(
    "a",
    { class: "card finding", href: href(link) },
    h("h3", {}, title),
    h("strong", { class: tone }, figure),
    name(subject, 36, shortener),
    h("p", { class: "faint" }, detail.replaceAll(/(?<=[\d←]) /g, "\u00a0")),
  );

/** @param {Ranking} ranking */
function rankingCard({ title, rows }) {
  const items = rows.map(({ label, shortener, remark, amount, share, link }) =>
    h(
      "a",
      { href: href(link) },
      h("span", {}, name(label, 34, shortener), aside(remark)),
      bar(amount, share),
    ),
  );
  return h("section", { class: "card ranking", "aria-label": title }, h("h2", {}, title), items);
}

export async function overviewView() {
  const run = await load("overview");
  const summaries = await Promise.all(kinds.map((kind) => kind.summarise()));
  const totals = summaries.flatMap((it) => it.totals);
  if (run.elapsed_ms > 0 && !run.old) totals.unshift(["Wall time", duration(run.elapsed_ms * 1e6)]);
  const rankings = summaries.flatMap((it) => it.rankings).filter((it) => it.rows.length > 0);
  const gaps = run.caveats.filter((it) => it.is_gap);
  const notes = [...run.caveats.filter((it) => !it.is_gap), ...summaries.flatMap((it) => it.notes)];
  const element = h(
    "div",
    { class: "document" },
    heading(run),
    noteList("Part of the run is missing", gaps),
    totalList(totals),
    summaries.map(({ verdict }) => verdict && h("p", { class: "card verdict" }, prose(verdict))),
    kinds.length === 0 &&
      h(
        "p",
        { class: "notice" },
        !run.old
          ? "This file has no costs, censuses, calls or tasks to show."
          : "These files have no costs in common.",
      ),
    h("div", { class: "findings" }, summaries.flatMap((it) => it.findings).map(findingCard)),
    h("div", { class: "pairs" }, rankings.map(rankingCard)),
    run.backtraces &&
      h(
        "section",
        { class: "card backtraces" },
        h("h2", {}, "Threads"),
        h("pre", {}, run.backtraces),
      ),
    noteList("Not seen, or only estimated", notes),
    h("p", { class: "faint" }, `Made by costscope ${run.version}`),
  );
  return { element, update() {} };
}
