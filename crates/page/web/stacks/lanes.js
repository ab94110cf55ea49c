// The choice of process and thread.

import * as state from "#state";
import { menu } from "#ui/controls";
import { indices, memo } from "#util";

/** @import { Lane } from "#schema" */

/** @param {Lane[]} lanes */
export function laneChoice(lanes) {
  const processes = [...new Set(lanes.map((lane) => lane.process))];
  const inProcess = memo((/** @type {number | undefined} */ process) =>
    indices(lanes.length).filter(
      (lane) => process === undefined || lanes[lane].process === processes[process],
    ),
  );
  const chosenProcess = () => state.getIndex("process", processes.length);
  const chosenThread = () => state.getIndex("thread", lanes.length);
  const pick = memo(
    (/** @type {number | undefined} */ process, /** @type {number | undefined} */ thread) =>
      (thread === undefined ? inProcess(process) : [thread]).map((lane) => lanes[lane]),
  );
  /** @type {(label: string, all: string, options: [number, string][], chosen: number | undefined, key: string) => HTMLElement | false} */
  const choice = (label, all, options, chosen, key) =>
    options.length > 1 &&
    menu(
      label,
      [
        ["", all],
        ...options.map(
          ([value, title]) => /** @type {[string, string]} */ ([String(value), title]),
        ),
      ],
      String(chosen ?? ""),
      (value) => state.set({ thread: undefined, x: undefined, [key]: value }),
    );
  return {
    /** The chosen lanes, as the same array for the same choice. */
    chosen: () => pick(chosenProcess(), chosenThread()),
    menus: () => [
      choice("Process", "All processes", [...processes.entries()], chosenProcess(), "process"),
      choice(
        "Thread",
        "All threads",
        inProcess(chosenProcess()).map((lane) => [lane, lanes[lane].thread]),
        chosenThread(),
        "thread",
      ),
    ],
  };
}
