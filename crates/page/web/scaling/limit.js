// What keeps a run from being faster.

import { percent, seconds, share } from "#ui/format";
import { maxBy } from "#util";

/** @import { Answer, Run } from "#schema" */

/** A run this close to the least time that its work and span allow has no other limit worth naming. */
const NEAR = 1.25;

/** @type {(answer: Answer, run: Run) => {title: string, subject: string, detail: string}} */
export function limitOf(answer, run) {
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
    const detail = `They take ${seconds(small.mean_s)} on average, and moving one costs ${seconds(answer.break_even_s)}`;
    return { title: "Limited by small tasks", subject: small.site, detail };
  }
  if (run.efficiency >= 1 / NEAR || !path) {
    return {
      title: "Limited by its work",
      subject: answer.task_sizes.at(0)?.site ?? "",
      detail: `Efficiency is ${percent(run.efficiency)}`,
    };
  }
  if (run.time_s > NEAR * run.bounds_s[1]) {
    const detail = `Communication and overhead take ${seconds(costs)}, beside ${seconds(run.working_s)} of work`;
    return {
      title: "Limited by scheduling",
      subject: answer.task_sizes.at(0)?.site ?? path.site,
      detail,
    };
  }
  const detail = `It has ${percent(share(path.time_s, answer.span_s))} of the span of ${seconds(answer.span_s)}`;
  return { title: "Limited by the critical path", subject: path.site, detail };
}
