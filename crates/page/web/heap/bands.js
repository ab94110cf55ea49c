// How breakdowns and their bands are named and coloured.

import { moment } from "#ui/format";
import { itemsOf, shorten, shortenRetainer } from "#ui/names";
import { GREY, PALETTE } from "#ui/theme";
import { cached, greatest, indices, maxBy, sum } from "#util";

/** @import { Chart } from "#schema" */
/** @import { Shortener } from "#ui/parts" */

const PALE_GREY = "#a9b0b9";

/** Where the state keeps the choices in the flame graph of holders. */
export const FLAME_KEYS = { node: "held-node", zoom: "held-zoom", x: "held-x" };

/** Drops the choices that mean nothing in another band. */
export const OF_ONE_BAND = Object.fromEntries(
  ["holder", ...Object.values(FLAME_KEYS)].map((key) => [key, undefined]),
);

/** @param {Chart} chart */
export const titleOf = ({ by }) =>
  by === "rss" ? "RSS" : by[0].toUpperCase() + by.slice(1).replaceAll("-", " ");

/** @type {(separator: string, joiner: string, shortener: Shortener) => Shortener} */
const itemwise = (separator, joiner, shortener) => (label, room) => {
  if (label.length <= room) return label;
  const items = itemsOf(label, separator);
  return items
    .map((item) => shortener(item.trim(), items.length > 1 ? room / 2 : room))
    .join(joiner);
};

/** @type {Record<string, Shortener>} */
const SHORTENERS = {
  "cost-centre": itemwise("/", "/", shorten),
  rss: (label, room) => (label.length <= room ? label : `${label.slice(0, room - 1)}…`),
  retainer: itemwise(",", ", ", shortenRetainer),
};

/** @param {string} by */
export const shortenerOf = (by) => SHORTENERS[by] ?? shorten;

/** @param {number} rank The palette serves twice, the second time with stripes. The rest are grey. */
export function fillOf(rank) {
  if (rank >= 2 * PALETTE.length) return { colour: rank % 2 ? GREY : PALE_GREY, isStriped: false };
  return { colour: PALETTE[rank % PALETTE.length], isStriped: rank >= PALETTE.length };
}

/** @type {(chart: Chart, sample: number) => number} */
export const totalAt = ({ bands }, sample) => sum(bands, (band) => band.bytes[sample]);

export const largestSample = cached(
  (/** @type {Chart} */ chart) =>
    maxBy(indices(chart.time_ms.length), (it) => totalAt(chart, it)) ?? 0,
);

/** @type {(chart: Chart, band: number) => number} The last sample in which a band is largest. */
export const peakSample = ({ bands }, band) =>
  bands[band].bytes.lastIndexOf(greatest(bands[band].bytes));

/** @type {(chart: Chart, sample: number) => string} */
export const timeOf = (chart, sample) => moment(chart.time_ms[sample] * 1e6, 1e6);

/**
 * The sample of a census, or else the one that is nearest to its time.
 * @type {(chart: Chart, census: number | null, timeMs: number) => number}
 */
export function sampleAt(chart, census, timeMs) {
  const same = indices(chart.census.length).filter(
    (at) => census !== null && chart.census[at] === census,
  );
  const candidates = same.length > 0 ? same : indices(chart.time_ms.length);
  return maxBy(candidates, (at) => -Math.abs(chart.time_ms[at] - timeMs)) ?? 0;
}
