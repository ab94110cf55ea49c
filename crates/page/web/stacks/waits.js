// Why functions waited, and who had their locks.

import { get, href } from "#state";
import { h } from "#ui/dom";
import { duration, share } from "#ui/format";
import { shorten } from "#ui/names";
import { fact, name, RANKED } from "#ui/parts";

/** @import { Finding, Ranking } from "#overview" */
/** @import { Wait } from "#schema" */
/** @import { Costs } from "#stacks/costs" */
/** @import { Measure } from "#stacks/measures" */
/** @import { Child } from "#ui/dom" */

/** @type {(costs: Costs, label: string | null, by: Measure) => Finding["link"]} */
function linkTo(costs, label, by) {
  const node = label === null ? undefined : costs.nodeNamed(label, by);
  return { view: "stacks", by, node, zoom: node };
}

const ANY_CODE = "(any code)";

/** @param {boolean} isGuess */
const heldBy = (isGuess) => (isGuess ? ", probably held by " : ", held by ");

/** @param {Wait} wait */
const amountOf = ({ us }) => duration(1000 * us);

/** @type {(costs: Costs, label: string) => Child} A function's waits in the whole run. */
export const waitFacts = (costs, label) =>
  costs.data.waits
    .filter((wait) => wait.function === label)
    .map((wait) =>
      fact(`Wait: ${wait.reason}`, [
        amountOf(wait),
        wait.holder && [
          heldBy(wait.holder[1]),
          h(
            "a",
            { href: href({ ...linkTo(costs, wait.holder[0], "wall"), code: get("code") }) },
            name(wait.holder[0], 40),
          ),
        ],
      ]),
    );

/** @type {(costs: Costs) => Finding[]} */
export const longestWait = (costs) =>
  costs.data.waits.slice(0, 1).map((wait) => ({
    title: "Waits longest",
    figure: amountOf(wait),
    subject: wait.function ?? ANY_CODE,
    detail: `Reason: ${wait.reason}${wait.holder ? heldBy(wait.holder[1]) + shorten(wait.holder[0], 28) : ""}`,
    link: linkTo(costs, wait.function, "wait"),
  }));

/** @type {(costs: Costs) => Ranking} */
export const waitRanking = (costs) => ({
  title: "Waits",
  rows: costs.data.waits.slice(0, RANKED).map((wait) => ({
    label: wait.function ?? ANY_CODE,
    remark: wait.reason,
    amount: amountOf(wait),
    share: share(1000 * wait.us, costs.whole("wait")),
    link: linkTo(costs, wait.function, "wait"),
  })),
});
