// What keeps a run from being faster.

import { counted, percent, seconds, share } from "#ui/format";
import { shorten } from "#ui/names";
import { maxBy } from "#util";

/** @import { Answer, Run } from "#schema" */

/** A run this close to the least time that its work and span allow has no other limit worth naming. */
const NEAR = 1.25;

/** @typedef {{title: string, subject: string, detail: string}} Limit A `subject` is to blame. */

/** @param {Answer} answer A spawn site only starts its tasks, so it is not to blame for their work. */
function busiestTasks({ task_sizes: [busiest], work_s }) {
  if (!busiest) return "";
  const tasks = `the ${counted(busiest.tasks, "task")} started in ${shorten(busiest.site, 40)}`;
  return `. ${percent(share(busiest.total_s, work_s))} of the work is in ${tasks}`;
}

/** @type {(answer: Answer, run: Run) => Limit} */
export function limitOf(answer, run) {
  const limit = likeliestLimit(answer, run);
  const doubt = ". Some locks were not seen, so the true speed-up may be far less";
  return run.is_upper_bound ? { ...limit, detail: limit.detail + doubt } : limit;
}

/** @type {(answer: Answer, run: Run) => Limit} */
function likeliestLimit(answer, run) {
  const [lock, path] = [run.locks.at(0), answer.critical_path.at(0)];
  const costs = run.communication_s + run.overhead_s;
  const isNearBound = run.time_s <= NEAR * run.bounds_s[0];
  if (!isNearBound && lock && run.locks_s >= costs) {
    const detail = `Threads wait ${seconds(lock.waited_s)} for it, and it is held for ${percent(share(lock.held_s, run.time_s))} of the run`;
    return { title: "Limited by a lock", subject: lock.site, detail };
  }
  const small = maxBy(
    answer.task_sizes.filter((it) => it.too_small),
    (it) => it.tasks,
  );
  if (!isNearBound && small && costs >= run.working_s / 10) {
    const detail = `Those that it starts take ${seconds(small.mean_s)} on average, and moving one costs ${seconds(answer.break_even_s)}`;
    return { title: "Limited by small tasks", subject: small.site, detail };
  }
  if (run.efficiency >= 1 / NEAR || !path) {
    return {
      title: "Limited by its work",
      subject: "",
      detail: `Efficiency is ${percent(run.efficiency)}${busiestTasks(answer)}`,
    };
  }
  if (run.time_s > NEAR * run.bounds_s[1]) {
    const detail = `Communication and overhead take ${seconds(costs)}, beside ${seconds(run.working_s)} of work`;
    return {
      title: "Limited by scheduling",
      subject: "",
      detail: detail + busiestTasks(answer),
    };
  }
  const detail = `It has ${percent(share(path.time_s, answer.span_s))} of the span of ${seconds(answer.span_s)}`;
  return { title: "Limited by the critical path", subject: path.site, detail };
}
