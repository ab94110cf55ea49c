// The stacks that allocated some blocks, from the allocating function up through its callers.

import { liveIn } from "#heap/blocks";
import { numberColumn, shareColumn, textColumn } from "#ui/columns";
import { bytes, count } from "#ui/format";
import { aside, name } from "#ui/parts";
import { cached, groupBy } from "#util";

/** @import { Blocks } from "#heap/blocks" */
/** @import { Censuses } from "#schema" */
/** @import { Content } from "#ui/table" */

/** @typedef {Blocks & {stack: number}} Reached Blocks, and the part of their stack that is left. */
/** @typedef {{label: string, module: string, live: {bytes: number, blocks: number}, all: Reached[]}} Allocator */

/** @type {(data: Censuses, blocks: Blocks[]) => Content<Allocator>} */
export function allocatorTable({ stacks, words }, blocks) {
  /** @type {(all: Reached[]) => Allocator[]} */
  const grouped = (all) =>
    Array.from(
      groupBy(all, (it) => stacks[it.stack][1]),
      ([word, all]) => ({
        label: words[word],
        module: words[stacks[all[0].stack][2]],
        live: liveIn(all),
        all,
      }),
    );
  const callers = (/** @type {Allocator} */ row) =>
    grouped(
      row.all.map((it) => ({ ...it, stack: stacks[it.stack][0] })).filter((it) => it.stack > 0),
    );
  const whole = liveIn(blocks).bytes;
  return {
    columns: [
      shareColumn("Bytes", (row) => row.live.bytes, bytes, whole),
      numberColumn("Blocks", (row) => row.live.blocks, count),
      textColumn(
        "Function, then its callers",
        (row) => row.label,
        (row) => [name(row.label, 52), aside(row.module)],
      ),
    ],
    roots: grouped(blocks.map((it) => ({ ...it, stack: it.census.stack[it.row] }))),
    sortBy: "Bytes",
    children: cached(callers),
    hasChildren: (row) => row.all.some((it) => stacks[it.stack][0] > 0),
    startsOpen: (row, depth) => depth < 3 && row.live.bytes >= whole / 5,
    empty: "Nothing of this band was live then.",
  };
}
