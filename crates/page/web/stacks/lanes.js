// The choice of process and thread.

import * as state from "#state";
import { menu } from "#ui/controls";
import { indices, memo } from "#util";

/** @import { Lane } from "#schema" */

/** @param {Lane[]} lanes */
const processesOf = (lanes) => [...new Set(lanes.map((lane) => lane.process))];

/**
 * The changes that choose the lane of one of the timeline's tracks, or else all lanes.
 * @type {(lanes: Lane[], thread: number | undefined) => state.Changes}
 */
export function choosingThread(lanes, thread) {
  const lane = lanes.findIndex((it) => it.threads.includes(thread ?? -1));
  return { process: undefined, thread: lane < 0 ? undefined : lane };
}

/**
 * @param {Lane[]} lanes
 * @param {(changes: state.Changes) => void} choose
 */
export function laneChoice(lanes, choose) {
  const processes = processesOf(lanes);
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
      (value) => choose({ thread: undefined, [key]: value }),
    );
  return {
    /** The chosen lanes, as the same array for the same choice. */
    chosen: () => pick(chosenProcess(), chosenThread()),
    /** @type {(others: Lane[]) => state.Changes} The same choice among another tree's lanes. */
    sameIn(others) {
      const process = processesOf(others).indexOf(processes[chosenProcess() ?? -1]);
      const { thread } = choosingThread(others, lanes[chosenThread() ?? -1]?.threads[0]);
      return { process: process < 0 ? undefined : process, thread };
    },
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
