// The async tasks of a census, by where they are suspended.

import { numberColumn, textColumn, textWidth } from "#ui/columns";
import { h } from "#ui/dom";
import { bytes, count } from "#ui/format";
import { cached, greatest } from "#util";

/** @import { TaskOutline } from "#schema" */
/** @import { Column, Content } from "#ui/table" */

/** @typedef {{text: string, outline?: TaskOutline}} TaskRow A place, or a link in its chain. */

/** @type {(title: string, key: "tasks" | "bytes" | "retained_bytes", format: typeof count, hint: string) => Column<TaskRow>} */
const column = (title, key, format, hint) => ({
  ...numberColumn(title, (row) => row.outline?.[key] ?? 0, format, { hint }),
  cell: ({ outline }) => outline && format(outline[key]),
});

/** @param {TaskRow} row */
const cell = ({ text, outline }) =>
  h(outline ? "span" : "code", { class: outline ? "name" : "faint", title: text.trim() }, text);

/** @type {(outlines: TaskOutline[]) => Content<TaskRow>} */
export const taskTable = (outlines) => ({
  columns: [
    column("Tasks", "tasks", count, "Those that wait at this place"),
    column("Bytes", "bytes", bytes, "Their own blocks, and the boxed futures that they await"),
    column("Retains", "retained_bytes", bytes, "All that would be freed with them"),
    // Links have no value to sort by, so a chain keeps its order.
    textColumn("Where", (row) => row.outline?.lines[0] ?? "", cell),
  ],
  roots: outlines.map((outline) => ({ text: outline.lines[0], outline })),
  sortBy: "Tasks",
  textWidth: textWidth(greatest(outlines.flatMap((it) => it.lines.map((line) => line.length)))),
  children: cached((row) => row.outline?.lines.slice(1).map((it) => ({ text: it.slice(2) })) ?? []),
  startsOpen: (row) => row.outline === outlines[0],
  empty: "There were no async tasks then.",
});
