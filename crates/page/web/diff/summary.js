// What the overview says of the changes.

import { changeAt, changeText, MEASURES, ratioText, realChange } from "#diff/changes";
import { loadDiff, mostChangedNode } from "#diff/stacks";
import { shortenerOf } from "#heap/bands";
import { bytes, share, signed } from "#ui/format";
import { RANKED } from "#ui/parts";
import { indices, maxBy } from "#util";

/** @import { Format } from "#diff/changes" */
/** @import { Finding, Ranking, Summary } from "#overview" */
/** @import { Compared, Diff, Pairs } from "#schema" */
/** @import { Tree } from "#stacks/tree" */
/** @import { Total } from "#ui/parts" */

/** @type {(tree: Tree, measure: Compared, centre: number) => Finding["link"]} */
const linkTo = (tree, measure, centre) => ({
  view: "diff",
  as: "functions",
  by: measure.name,
  node: mostChangedNode(tree, measure, centre),
});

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

/** @type {(data: Diff, tree: Tree, measure: Compared) => Ranking} The shares are of the old total. */
function ranking({ centres }, tree, measure) {
  const { title, format } = MEASURES[measure.name];
  const size = (/** @type {number} */ centre) =>
    Math.abs(realChange(changeAt(measure.own, centre)));
  const changed = indices(centres.length)
    .filter(size)
    .sort((a, b) => size(b) - size(a));
  const rows = changed.slice(0, RANKED).map((centre) => ({
    label: centres[centre][0],
    amount: signed(measure.own.change[centre], format),
    share: share(size(centre), measure.stacks.old[0]),
    link: linkTo(tree, measure, centre),
  }));
  return { title: `${title}: own changes, as shares of the old total`, rows };
}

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
  const measures = data.measures.filter(({ name }) => name !== "blocks" && name !== "wall");
  const functions = measures.flatMap((measure) =>
    extremes(
      MEASURES[measure.name].title,
      measure.own,
      MEASURES[measure.name].format,
      (centre) => ({
        subject: data.centres[centre][0],
        link: linkTo(tree, measure, centre),
      }),
    ),
  );
  const holders = extremes("Holder", data.held, bytes, (at) => ({
    subject: data.holders[at],
    shortener: shortenerOf("retainer"),
    link: { view: "diff", as: "holders" },
  }));
  return {
    totals,
    findings: [...functions, ...holders],
    rankings: measures.map((it) => ranking(data, tree, it)),
    notes: [],
  };
}
