// What the overview says of an eventlog's runtime.

import { has, load } from "#data";
import { factsOf, FLAGS, loadTimeline, zoomedTo } from "#timeline/tracks";
import { bytes, count, counted, duration, moment, percent, share } from "#ui/format";
import { RANKED } from "#ui/parts";
import { greatest, indices, maxBy } from "#util";

/** @import { Finding, Summary } from "#overview" */
/** @import { Timeline } from "#schema" */
/** @import { Track } from "#timeline/tracks" */
/** @import { Total } from "#ui/parts" */

/**
 * The longest of the spans that have just these flags, in the first row of the first track.
 * @type {(title: string, flags: number, data: Timeline, tracks: Track[]) => Finding[]}
 */
function longest(title, flags, { names, end_ns }, [track]) {
  const row = track.rows.at(0);
  if (!row) return [];
  const spans = indices(row.flags.length).filter((at) => row.flags[at] === flags);
  const at = maxBy(spans, (it) => row.length[it]);
  if (at === undefined) return [];
  const span = { track, depth: 0, at };
  const { busy, start, name } = factsOf(span);
  const [detail, link] = [
    `At ${moment(start, end_ns / 1000)}`,
    { view: "timeline", ...zoomedTo(span) },
  ];
  return [{ title, figure: duration(busy), subject: names[name], detail, link }];
}

/** @returns {Promise<Summary>} */
export async function summariseTimeline() {
  // A trace has cost centres, which say it all, and its timeline is slow to unpack.
  if (!has("runtime")) return { totals: [], findings: [], rankings: [], notes: [] };
  const [{ data, tracks }, runtime] = await Promise.all([loadTimeline(), load("runtime")]);
  const {
    running_ns,
    pause_ns,
    wait_ns,
    stopped_ns,
    collections,
    allocated_bytes,
    sparks,
    threads,
  } = runtime;
  const link = { view: "timeline" };
  /** @type {(Total | false)[]} */
  const totals = [
    running_ns > 0 && ["Running", duration(running_ns), "over all capabilities"],
    collections > 0 && [
      "Paused for GC",
      duration(pause_ns),
      `${percent(share(pause_ns, data.end_ns))}, in ${counted(collections, "collection")}`,
    ],
    wait_ns !== null && [
      "Waited before GC",
      duration(wait_ns),
      `${percent(share(wait_ns, data.end_ns))}, for capabilities to stop`,
    ],
    stopped_ns !== null && ["No thread ran", duration(stopped_ns), "in those pauses and waits"],
    Boolean(allocated_bytes) && ["Allocated", bytes(allocated_bytes ?? 0)],
    sparks[1] > 0 && ["Sparks", count(sparks[1]), `${count(sparks[0])} converted`],
  ];
  const rows = threads
    .slice(0, RANKED)
    .map(([label, ns]) => ({ label, amount: duration(ns), share: share(ns, running_ns), link }));
  const step = greatest(tracks.map((track) => track.load?.step_ns ?? 0));
  return {
    totals: totals.filter((total) => total !== false),
    findings: [
      ...longest("Longest pause", 0, data, tracks),
      ...longest("Longest wait", FLAGS.wait, data, tracks),
    ],
    rankings: [{ title: "Busiest threads", rows }],
    notes:
      step > 0
        ? [`The timeline has each capability's activity in steps of up to ${duration(step)}.`]
        : [],
  };
}
