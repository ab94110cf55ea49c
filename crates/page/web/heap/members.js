// What a band stands for, where there are no blocks to look into: in GHC's files, and in RSS.

import { timeOf, totalAt } from "#heap/bands";
import { fill, h } from "#ui/dom";
import { bytes, percent, share } from "#ui/format";
import { aside, fact } from "#ui/parts";

/** @import { Chart } from "#schema" */

export function membersPanel() {
  const heading = h("div", { "aria-live": "polite" });
  return {
    element: h(
      "section",
      { class: "details", "aria-label": "Selected band" },
      h("div", { class: "details-heading" }, heading),
    ),
    /** @type {(chart: Chart, sample: number, index: number | undefined) => void} */
    update(chart, sample, index) {
      const [total, band] = [
        totalAt(chart, sample),
        index === undefined ? undefined : chart.bands[index],
      ];
      const live = band?.bytes[sample] ?? total;
      const time = timeOf(chart, sample);
      const whole = chart.by === "rss" ? "All that is resident" : "The whole heap";
      const title = band ? h("code", {}, band.label) : whole;
      const members = band?.members.map((stack) =>
        fact("Retained by", h("code", {}, stack.replaceAll(",", " ← ") || "MAIN")),
      );
      fill(
        heading,
        h("h2", {}, title, aside(`${bytes(live)} (${percent(share(live, total))}) at ${time}`)),
        h("dl", { class: "facts members" }, members),
      );
    },
  };
}
