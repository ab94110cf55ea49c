// What the overview says of the cost centres.

import { has } from "#data";
import { entriesText } from "#stacks/centres";
import { loadCosts } from "#stacks/costs";
import { longestCallLink } from "#stacks/details";
import { FORMATS } from "#stacks/measures";
import { charged } from "#stacks/own";
import { bytes, count, counted, duration, percent, share } from "#ui/format";
import { shorten } from "#ui/names";
import { RANKED } from "#ui/parts";
import { greatest, indices, maxBy } from "#util";

/** @import { Finding, Ranking, Summary } from "#overview" */
/** @import { Costs } from "#stacks/costs" */
/** @import { Measure } from "#stacks/measures" */
/** @import { Total } from "#ui/parts" */

const CALLERS_NAMED = 3;

/** @type {(costs: Costs, measure: Measure, title: string) => Finding} */
function heaviestStack(costs, measure, title) {
  const { tree, data } = costs;
  const [own, { total }] = [charged(costs, measure).byNode, costs.byNode(measure)];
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
    title,
    figure: percent(share(own[node], costs.whole(measure))),
    subject,
    detail: `${FORMATS[measure](own[node])} of its own${named.join("")}`,
    link: { view: "stacks", by: measure, node, zoom },
  };
}

/** @type {(costs: Costs) => Finding[]} */
function mostEntered(costs) {
  const own = charged(costs, "entries").byCentre;
  const index = own.indexOf(greatest(own));
  const centre = costs.data.centres[index];
  return [
    {
      title: "Most entered",
      figure: entriesText(centre, own[index]),
      subject: centre.label,
      detail: `${percent(share(own[index], costs.whole("entries")))} of all entries`,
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
      ? "Here, library code is charged to its nearest own caller. The view of cost centres has it all."
      : null,
    summed &&
      `To keep the page small, the ${count(summed.stacks)} smallest stacks are summed as “(smaller stacks)”. ` +
        "Each function's figures for the whole run are exact, but those of its callers, a thread or a range leave these out. " +
        "`--max-stacks` sets the limit.",
  ].filter((note) => note !== null);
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
    ["entries", ["Entries", bound + count(costs.whole("entries"))]],
  ];
  return {
    totals: totals.flatMap(([measure, total]) => given(measure, () => [total])),
    findings: [
      ...given("time", () => [heaviestStack(costs, "time", "Hottest stack")]),
      ...(costs.whole("wait") > costs.whole("time")
        ? [heaviestStack(costs, "wait", "Waits longest")]
        : []),
      ...given("bytes", () => [heaviestStack(costs, "bytes", "Allocates most")]),
      ...given("entries", () => mostEntered(costs)),
      ...slowCall(costs),
    ],
    rankings: [
      ranking(costs, "time", "Own time"),
      costs.whole("bytes") > 0
        ? ranking(costs, "bytes", "Own allocation")
        : ranking(costs, "entries", "Entries"),
    ],
    notes: notes(costs),
  };
}
