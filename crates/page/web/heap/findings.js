// What the overview says of waste, lifetimes and async tasks.

import { sampleAt } from "#heap/bands";
import { bytes, count, counted, percent, share } from "#ui/format";
import { RANKED } from "#ui/parts";
import { maxBy, sum } from "#util";

/** @import { Finding, Ranking } from "#overview" */
/** @import { Heap } from "#schema" */

/** The least share, of the heap or of all blocks, that is worth a finding. */
const NOTABLE = 0.1;

/** @type {(heap: Heap, census: number) => Finding["link"]} */
const linkTo = ({ charts }, census) => ({ view: "heap", sample: sampleAt(charts[0], census, 0) });

/** @type {(heap: Heap, largestBytes: number) => Finding[]} */
export function spareCapacity(heap, largestBytes) {
  const { spare } = heap;
  if (!spare || spare.bytes <= NOTABLE * largestBytes) return [];
  return [
    {
      title: "Spare capacity",
      figure: bytes(spare.bytes),
      subject: spare.block_type,
      detail: `It has ${bytes(spare.path_bytes)} of what is held and not in use`,
      link: { ...linkTo(heap, spare.census), holder: spare.path ?? undefined },
    },
  ];
}

/** @type {(heap: Heap) => Finding[]} */
export function shortLived({ lifetimes }) {
  const site = maxBy(lifetimes?.sites ?? [], (it) => it.short_lived);
  const part = share(site?.short_lived ?? 0, lifetimes?.blocks ?? 0);
  if (!site || part < NOTABLE) return [];
  return [
    {
      title: "Short-lived blocks",
      figure: count(site.short_lived),
      subject: site.stack[0] ?? "MAIN",
      detail: `${percent(part)} of all blocks, each freed before its thread allocated again`,
      link: { view: "heap", blocks: "lifetimes", "sort-lifetimes": "Short-lived" },
    },
  ];
}

/** @type {(heap: Heap) => Ranking[]} */
export function awaitRanking(heap) {
  if (!heap.tasks) return [];
  const [census, outlines] = heap.tasks;
  const all = sum(outlines, (it) => it.tasks);
  const rows = outlines.slice(0, RANKED).map((outline) => ({
    label: outline.function,
    remark: outline.lines[0].slice(outline.function.length),
    amount: count(outline.tasks),
    share: share(outline.tasks, all),
    link: { ...linkTo(heap, census), held: "tasks" },
  }));
  return [{ title: `${counted(all, "async task")}, by where they wait`, rows }];
}
