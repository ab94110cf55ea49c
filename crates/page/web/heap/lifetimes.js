// All the blocks that each stack allocated in the run, and how long they lived.

import { shortenerOf } from "#heap/bands";
import { numberColumn, textColumn } from "#ui/columns";
import { bytes, count } from "#ui/format";
import { aside, name } from "#ui/parts";

/** @import { Lifetimes, Site } from "#schema" */
/** @import { Content } from "#ui/table" */

/** @param {Site} site */
const cell = ({ stack: [innermost, ...callers] }) => [
  name(innermost ?? "MAIN", 24),
  aside(callers.length > 0 && name(callers.join("/"), 60, shortenerOf("cost-centre"))),
];

/** @type {(lifetimes: Lifetimes) => Content<Site>} */
export const lifetimeTable = ({ sites }) => ({
  columns: [
    numberColumn("Blocks", (site) => site.blocks, count),
    numberColumn("Short-lived", (site) => site.short_lived, count, {
      hint: "Freed before their thread allocated again",
    }),
    numberColumn("Left", (site) => site.left, count, { hint: "Live at the last census" }),
    numberColumn("Bytes", (site) => site.bytes, bytes),
    {
      title: "Age",
      hint: "The median age when freed, of a sample",
      width: 72,
      value: (site) => site.age?.[0] ?? -1,
      cell: (site) => site.age?.[1].replace("us", "µs"),
    },
    numberColumn(
      "Copied",
      (site) => site.copied,
      (it) => (it ? bytes(it) : ""),
      {
        hint: "What realloc copied as it grew them",
      },
    ),
    textColumn("Stack", (site) => site.stack.join("/"), cell),
  ],
  roots: sites,
  sortBy: "Blocks",
});
