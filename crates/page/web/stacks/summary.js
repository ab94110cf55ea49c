// What the overview says of the cost centres.

import { has } from "#data";
import { entriesText } from "#stacks/centres";
import { loadCosts, loadOwnCosts } from "#stacks/costs";
import { longestCallLink } from "#stacks/details";
import { FORMATS } from "#stacks/measures";
import { charged } from "#stacks/own";
import { longestWait, waitRanking } from "#stacks/waits";
import { bytes, count, counted, duration, percent, share } from "#ui/format";
import { shorten } from "#ui/names";
import { RANKED } from "#ui/parts";
import { greatest, indices, maxBy } from "#util";

/** @import { Finding, Ranking, Summary } from "#overview" */
/** @import { Costs } from "#stacks/costs" */
/** @import { Measure } from "#stacks/measures" */
/** @import { Total } from "#ui/parts" */

const CALLERS_NAMED = 3;

/** @type {(costs: Costs) => Finding} */
function hottestStack(costs) {
  const { tree, data } = costs;
  const [own, { total }] = [charged(costs, "time").byNode, costs.byNode("time")];
  const node = own.indexOf(greatest(own));
  const path = tree.path(node);
  const [subject, ...callers] = path
    .map((it) => data.centres[tree.centre[it]])
    .filter((centre, depth) => centre.own || !data.has_own_code || depth === path.length - 1)
    .map((centre) => centre.label)
    .reverse();
  const named = callers.slice(0, CALLERS_NAMED).map((label) => ` ← ${shorten(label, 28)}`);
  // Zoom far enough out to show what lies around the node.
  const zoom = path.findLast((it) => total[it] >= 8 * own[node]);
  return {
    title: "Hottest stack",
    figure: percent(share(own[node], costs.whole("time"))),
    subject,
    detail: `${FORMATS.time(own[node])} of its own${named.join("")}`,
    link: { view: "stacks", by: "time", node, zoom },
  };
}

/** @type {(ranking: Ranking) => Finding[]} The first of the ranking, so that the two agree. */
const allocatesMost = ({ rows }) =>
  rows.slice(0, 1).map((row) => ({
    title: "Allocates most",
    figure: percent(row.share),
    subject: row.label,
    detail: `${row.amount} of its own, in all its stacks`,
    link: row.link,
  }));

/** @type {(costs: Costs, all: number) => Finding[]} */
function mostEntered(costs, all) {
  const own = charged(costs, "entries").byCentre;
  const index = own.indexOf(greatest(own));
  const centre = costs.data.centres[index];
  return [
    {
      title: "Most entered",
      figure: entriesText(centre, own[index]),
      subject: centre.label,
      detail: `${percent(share(own[index], all))} of all entries`,
      link: { view: "stacks", as: "up", by: "entries", node: costs.largestNode(index, "entries") },
    },
  ];
}

/** @type {(costs: Costs) => Finding[]} The call that exceeds its function's median by most. */
function slowCall({ data: { durations, centres } }) {
  const excess = (/** @type {number} */ centre) => {
    const { longest_ns, spread_ns } = durations[centre];
    return longest_ns - (spread_ns[1] ?? longest_ns);
  };
  const centre = maxBy(Object.keys(durations).map(Number), excess);
  if (centre === undefined || !has("timeline")) return [];
  const { longest_ns, spread_ns } = durations[centre];
  if (excess(centre) < longest_ns / 2) return [];
  return [
    {
      title: "Unusually slow call",
      figure: duration(longest_ns),
      subject: centres[centre].label,
      detail: `Its median is ${duration(spread_ns[1] ?? 0)}`,
      link: longestCallLink(durations[centre], centre),
    },
  ];
}

/** @type {(costs: Costs, measure: Measure, title: string) => Ranking} */
function ranking(costs, measure, title) {
  const own = charged(costs, measure).byCentre;
  const centres = indices(own.length).filter((centre) => own[centre] > 0);
  const rows = centres
    .sort((a, b) => own[b] - own[a])
    .slice(0, RANKED)
    .map((centre) => ({
      label: costs.data.centres[centre].label,
      amount: FORMATS[measure](own[centre]),
      share: share(own[centre], costs.whole(measure)),
      link: { view: "stacks", as: "up", by: measure, node: costs.largestNode(centre, measure) },
    }));
  return { title, rows };
}

/** @param {Costs} costs */
function notes(costs) {
  const { is_trace, tick_ns, summed, has_own_code, has_waits } = costs.data;
  const ticks = Math.round(costs.whole("time") / tick_ns);
  const waiting = has_waits
    ? "Waits leave out idle threads. Wall time has those, and is summed over all threads."
    : "Time spent waiting is not seen.";
  const sampling =
    ticks > 0
      ? `Time is an estimate, from ${counted(ticks, "tick")} of ${duration(tick_ns)}. ${waiting}`
      : "No time was sampled.";
  return [
    is_trace ? "Times are wall time, and include the cost of tracing." : sampling,
    has_own_code
      ? "Here, library code is charged to its nearest own caller. The view of cost centres can show all code."
      : null,
    costs.timesOnStack().size > 0
      ? "A function in mutual recursion has all its time on the stack. The flame graph cuts such stacks, so its frames may have less."
      : null,
    summed > 0 &&
      `To keep the page small, the ${count(summed)} smallest stacks are summed as “(smaller stacks)”. ` +
        "Each function's figures are exact, also in a process or thread. Those of its callers and of a range of time leave these out. " +
        "`--max-stacks` sets the limit.",
  ].filter((note) => typeof note === "string");
}

/** @returns {Promise<Summary>} */
export async function summariseStacks() {
  const costs = await loadCosts();
  const { centres, is_trace } = costs.data;
  const blocks = costs.whole("blocks");
  const bound = centres.some((centre) => centre.throttled) ? "≥ " : "";
  /** @type {<T>(measure: Measure, make: () => T[]) => T[]} */
  const given = (measure, make) => (costs.whole(measure) > 0 ? make() : []);
  /** @type {[Measure, Total][]} */
  const totals = [
    [
      "time",
      [
        is_trace ? "Time in calls" : "CPU time",
        duration(costs.whole("time")),
        is_trace ? "over all threads" : "sampled",
      ],
    ],
    [
      "bytes",
      [
        "Allocated",
        bytes(costs.whole("bytes")),
        blocks > 0 ? `in ${counted(blocks, "block")}` : undefined,
      ],
    ],
    ["wait", ["Waits", duration(costs.whole("wait")), "over all threads"]],
    ["entries", ["Entries", bound + count(costs.whole("entries"))]],
  ];
  // Where the page has a tree of own code, links lead there, so that they show the same figures.
  const own = has("own-stacks") ? await loadOwnCosts() : costs;
  /** @type {<T extends Pick<Finding, "link">>(item: T) => T} */
  const linked = (item) =>
    own === costs ? item : { ...item, link: { ...item.link, code: "own" } };
  const [cpu, waited] = [costs.whole("time"), costs.whole("wait")];
  const allocation = ranking(own, "bytes", "Own allocation");
  const findings = [
    ...given("time", () => [hottestStack(own)]),
    ...(waited > cpu ? longestWait(own) : []),
    ...allocatesMost(allocation),
    ...(own.whole("entries") > 0 ? mostEntered(own, costs.whole("entries")) : []),
    ...slowCall(own),
  ];
  const rankings = [
    ranking(own, "time", "Own time"),
    ...(waited > cpu / 10 ? [waitRanking(own)] : []),
    costs.whole("bytes") > 0 ? allocation : ranking(own, "entries", "Entries"),
  ];
  return {
    totals: totals.flatMap(([measure, total]) => given(measure, () => [total])),
    findings: findings.map(linked),
    rankings: rankings.map((it) => ({ ...it, rows: it.rows.map(linked) })),
    notes: notes(costs),
  };
}
