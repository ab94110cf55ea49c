// What the overview says of the changes.

import { changeAt, changeText, MEASURES, ratioText, realChange } from "#diff/changes";
import { loadDiff, mostChangedNode } from "#diff/stacks";
import { shortenerOf } from "#heap/bands";
import { bytes, signed } from "#ui/format";
import { indices, maxBy } from "#util";

/** @import { Format } from "#diff/changes" */
/** @import { Finding, Summary } from "#overview" */
/** @import { Pairs } from "#schema" */
/** @import { Total } from "#ui/parts" */

/**
 * The row that grew most, and the one that shrank most.
 * @type {(what: string, pairs: Pairs, format: Format, about: (at: number) => Pick<Finding, "subject" | "link">) => Finding[]}
 */
const extremes = (what, pairs, format, about) =>
  [1, -1].flatMap((sign) => {
    const size = (/** @type {number} */ at) => sign * realChange(changeAt(pairs, at));
    const at = maxBy(indices(pairs.old.length), size);
    if (at === undefined || size(at) <= 0) return [];
    const change = changeAt(pairs, at);
    return {
      title: `${what}: ${sign > 0 ? "grew" : "shrank"} most`,
      figure: signed(change.change, format),
      tone: sign > 0 ? "grew" : "shrank",
      detail: `From ${format(change.old)} to ${format(change.now)} (${ratioText(change)})`,
      ...about(at),
    };
  });

/** @returns {Promise<Summary>} */
export async function summariseDiff() {
  const { data, tree } = await loadDiff();
  /** @type {Total[]} */
  const totals = data.measures.map(({ name, stacks }) => {
    const [{ title, format }, change] = [MEASURES[name], changeAt(stacks, 0)];
    return [
      title,
      `${format(change.old)} → ${format(change.now)}`,
      change.change ? changeText(change, format) : "the same",
    ];
  });
  const functions = data.measures
    .filter(({ name }) => name !== "blocks")
    .flatMap((measure) =>
      extremes(
        MEASURES[measure.name].title,
        measure.own,
        MEASURES[measure.name].format,
        (centre) => ({
          subject: data.centres[centre][0],
          link: { view: "diff", by: measure.name, node: mostChangedNode(tree, measure, centre) },
        }),
      ),
    );
  const holders = extremes("Holder", data.held, bytes, (at) => ({
    subject: data.holders[at],
    shortener: shortenerOf("retainer"),
    link: { view: "diff", as: "holders" },
  }));
  return { totals, findings: [...functions, ...holders], rankings: [], notes: [] };
}
