// What the overview says of the heap.

import { has, load } from "#data";
import { largestSample, peakSample, shortenerOf, timeOf, titleOf, totalAt } from "#heap/bands";
import { awaitRanking, shortLived, spareCapacity } from "#heap/findings";
import { bytes, count, counted, share, signed } from "#ui/format";
import { RANKED } from "#ui/parts";
import { indices, maxBy, sum } from "#util";

/** @import { Finding, Summary } from "#overview" */
/** @import { Chart } from "#schema" */
/** @import { Total } from "#ui/parts" */

/** The grades of leaks: each band's label, its finding's title, and what is true of its blocks. */
const LEAKS = [
  ["UNREACHABLE", "Leaked", "that no root reaches"],
  ["PROBABLY_UNREACHABLE", "Probably leaked", "that only stale words reach"],
];

/** @type {(chart: Chart, band: number, sample: number) => Finding["link"]} */
const link = ({ by }, band, sample) => ({ view: "heap", "heap-by": by, band, sample });

/**
 * The band that grows fastest up to the largest census, since a program may free everything before
 * it exits.
 * @type {(chart: Chart, largest: number) => Finding[]}
 */
function fastestGrowing(chart, largest) {
  const growth = (/** @type {number} */ band) =>
    chart.bands[band].bytes[largest] - chart.bands[band].bytes[0];
  const holders = indices(chart.bands.length).filter(
    (it) => !chart.bands[it].is_rest && LEAKS.every(([label]) => label !== chart.bands[it].label),
  );
  const band = maxBy(holders, growth);
  if (band === undefined || growth(band) <= 0) return [];
  const [from, to] = [0, largest].map(
    (sample) => `${bytes(chart.bands[band].bytes[sample])} at ${timeOf(chart, sample)}`,
  );
  return [
    {
      title: `Fastest-growing ${chart.by === "retainer" ? "holder" : titleOf(chart).toLowerCase()}`,
      figure: signed(growth(band), bytes),
      subject: chart.bands[band].label,
      shortener: shortenerOf(chart.by),
      detail: `From ${from} to ${to}`,
      link: link(chart, band, largest),
    },
  ];
}

/** @type {(chart: Chart, grade: string[]) => Finding[]} */
function leaks(chart, [label, title, remark]) {
  const band = chart.bands.findIndex((it) => it.label === label && it.peak > 0);
  if (band < 0 || chart.by !== "retainer") return [];
  const { peak, peak_blocks } = chart.bands[band];
  const sample = peakSample(chart, band);
  const detail = `${counted(peak_blocks, "block")} ${remark}, at ${timeOf(chart, sample)}`;
  return [
    {
      title,
      figure: bytes(peak),
      subject: label,
      detail,
      link: link(chart, band, sample),
    },
  ];
}

/** @returns {Promise<Summary>} */
export async function summariseHeap() {
  const heap = await load("heap");
  const { charts, peak, processes, verdict } = heap;
  const [chart] = charts;
  const fullest =
    maxBy(
      charts.filter((it) => it.process === null && it.by !== "rss"),
      (it) => it.samples,
    ) ?? chart;
  const largest = largestSample(chart);
  const processCount = Object.keys(processes).length;
  const whose = processCount > 1 ? "of one process" : "between censuses too";
  /** @type {Total[]} */
  const totals = [
    peak
      ? ["Peak heap", bytes(peak[0]), peak[1] > 0 ? `± ${bytes(peak[1])}` : whose]
      : [
          "Largest heap",
          bytes(totalAt(fullest, largestSample(fullest))),
          `at ${timeOf(fullest, largestSample(fullest))}`,
        ],
    [
      "Final heap",
      bytes(sum(fullest.bands, (band) => band.last)),
      processCount > 1
        ? `the sum of ${counted(processCount, "process")}, each at its end`
        : `after ${counted(fullest.samples, "census")}`,
    ],
  ];
  if (chart.by === "total") {
    return {
      totals,
      findings: [],
      rankings: [],
      notes: [
        "The heap is known only after major collections, and as a whole. `+RTS -hT` breaks it down.",
      ],
    };
  }
  const held = (/** @type {number} */ band) => chart.bands[band].bytes[largest];
  const ranked = indices(chart.bands.length)
    .filter(held)
    .sort((a, b) => held(b) - held(a));
  const rows = ranked.slice(0, RANKED).map((band) => ({
    label: chart.bands[band].label,
    shortener: shortenerOf(chart.by),
    amount: bytes(held(band)),
    share: share(held(band), totalAt(chart, largest)),
    link: link(chart, band, largest),
  }));
  const notes = [];
  if (has("censuses") && chart.by !== "retainer") {
    notes.push("Holders and leaks were not looked for. `costscope run --retainers` finds them.");
  }
  if (fullest.time_ms.length < fullest.samples) {
    notes.push(
      `The heap's chart has ${count(fullest.time_ms.length)} of ${count(fullest.samples)} censuses: the largest of each stretch.`,
    );
  }
  return {
    totals,
    verdict: verdict ?? undefined,
    findings: [
      ...fastestGrowing(chart, largest),
      ...LEAKS.flatMap((it) => leaks(chart, it)),
      ...spareCapacity(heap, totalAt(chart, largest)),
      ...shortLived(heap),
    ],
    rankings: [
      { title: `Live at ${timeOf(chart, largest)}, by ${titleOf(chart).toLowerCase()}`, rows },
      ...awaitRanking(heap),
    ],
    notes,
  };
}
