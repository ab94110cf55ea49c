// The live blocks behind one point of the chart.

import { cached, groupBy, indices, maxBy } from "#util";

/** @import { Census, Censuses, Chart } from "#schema" */
/** @typedef {{census: Census, row: number}} Blocks Blocks that lie alike and come from one stack. */

/** A process that was killed between censuses counts for this long after its last, as in the chart. */
const ROUND_MS = 50;

/**
 * Each process's latest census. If the sample's own is not in the page, or has no walk that is needed,
 * the nearest stands in for it.
 * @type {(data: Censuses, chart: Chart, sample: number, needsWalk: boolean) => Census[]}
 */
export function censusesAt({ censuses }, chart, sample, needsWalk) {
  const usable = censuses.filter(
    (it) => (chart.process ?? it.process) === it.process && (it.walk || !needsWalk),
  );
  const own =
    usable.find((it) => it.number === chart.census[sample]) ??
    maxBy(usable, (it) => -Math.abs(it.time_ms - chart.time_ms[sample]));
  if (!own) return [];
  const taken = usable.filter((it) => it === own || !it.is_peak);
  const lasts = new Set(new Map(taken.map((it) => [it.process, it])).values());
  const latest = new Map(taken.slice(0, taken.indexOf(own) + 1).map((it) => [it.process, it]));
  return [...latest.values()].filter(
    (it) => it === own || !lasts.has(it) || (!it.is_exit && own.time_ms < it.time_ms + ROUND_MS),
  );
}

/** @type {(data: Censuses, stack: number) => string} A stack's label, as its band has it. */
function stackLabel({ stacks, words }, stack) {
  const labels = [words[stacks[stack][1]]];
  for (let outer = stacks[stack][0]; outer > 0; outer = stacks[outer][0])
    labels.push(words[stacks[outer][1]]);
  return labels.join("/");
}

/** @type {(data: Censuses, chart: Chart) => (blocks: Blocks) => number | undefined} */
function bandFinder(data, { by, bands }) {
  const named = indices(bands.length).filter((band) => !bands[band].is_rest);
  const byLabel = new Map(named.map((band) => [bands[band].label, band]));
  const bySet = new Map(named.map((band) => [bands[band].id, band]));
  // Most stacks are in no band of their own, and labels are long.
  const mayStart = cached((/** @type {number} */ word) =>
    bands.some((it) => it.label.startsWith(data.words[word])),
  );
  const ofStack = cached((/** @type {number} */ stack) =>
    mayStart(data.stacks[stack][1]) ? byLabel.get(stackLabel(data, stack)) : undefined,
  );
  return ({ census: { walk, stack }, row }) => {
    if (walk && by === "retainer") return bySet.get(walk.set[row] + 1);
    if (walk && by === "type") return byLabel.get(data.types[walk.block_type[row]]);
    return by === "module"
      ? byLabel.get(data.words[data.stacks[stack[row]][2]])
      : ofStack(stack[row]);
  };
}

/** @type {(data: Censuses, censuses: Census[], chart: Chart, band: number | undefined) => Blocks[]} */
export function blocksOf(data, censuses, chart, band) {
  const all = censuses.flatMap((census) => census.bytes.map((_, row) => ({ census, row })));
  if (band === undefined) return all;
  return (
    groupBy(all, bandFinder(data, chart)).get(chart.bands[band].is_rest ? undefined : band) ?? []
  );
}

/** @param {Blocks[]} all */
export function liveIn(all) {
  const live = { bytes: 0, blocks: 0 };
  for (const { census, row } of all) {
    live.bytes += census.bytes[row];
    live.blocks += census.blocks[row];
  }
  return live;
}
