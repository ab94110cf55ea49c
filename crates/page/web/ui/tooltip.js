// The one box that follows the pointer.

import { fill, h } from "#ui/dom";
import { clamp } from "#util";

/** @typedef {{title: string, rows: ([label: string, value: string] | false | undefined)[]}} Tip */

const GAP = 14;
const box = h("div", { class: "tooltip", role: "tooltip", hidden: "" });
document.body.append(box);

export function hideTooltip() {
  box.hidden = true;
}

/** @type {(tip: Tip, pointer: MouseEvent) => void} */
export function showTooltip({ title, rows }, { clientX, clientY }) {
  const facts = rows.map((row) => row && [h("dt", {}, row[0]), h("dd", {}, row[1])]);
  fill(box, h("strong", {}, title), h("dl", {}, facts));
  box.hidden = false;
  const { width, height } = box.getBoundingClientRect();
  const left = clamp(clientX + GAP, 0, innerWidth - width - GAP);
  const top = clientY + GAP + height < innerHeight ? clientY + GAP : clientY - GAP - height;
  box.style.translate = `${left}px ${Math.max(top, 0)}px`;
}
