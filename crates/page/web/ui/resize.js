// Edges that the reader can drag, to give a panel more or less room.

import { h, onKeys } from "#ui/dom";
import { clamp } from "#util";

const KEY_STEP = 32;
const LEAST = 80;

/** @type {(panel: HTMLElement, growth: number) => void} */
function growUpwards(panel, growth) {
  const most = (panel.parentElement?.clientHeight ?? 0) - 2 * LEAST;
  panel.style.height = `${clamp(panel.offsetHeight + growth, LEAST, most)}px`;
}

/** @type {typeof growUpwards} Takes the room from the panel on the left, and from no other. */
function growLeftwards(panel, growth) {
  const row = /** @type {HTMLElement[]} */ ([...(panel.parentElement?.children ?? [])]);
  const [widths, at] = [row.map((it) => it.getBoundingClientRect().width), row.indexOf(panel)];
  const taken = clamp(growth, LEAST - widths[at], widths[at - 1] - LEAST);
  widths[at] += taken;
  widths[at - 1] -= taken;
  row.forEach((it, index) => (it.style.flex = `${widths[index]} 1 0`));
}

const EDGES = {
  top: { grow: growUpwards, axis: "y", keys: ["ArrowUp", "ArrowDown"], lies: "horizontal" },
  left: { grow: growLeftwards, axis: "x", keys: ["ArrowLeft", "ArrowRight"], lies: "vertical" },
};

/** @type {(edge: keyof typeof EDGES, panel: HTMLElement) => HTMLElement} */
export function resizable(edge, panel) {
  const { grow, axis, keys, lies } = EDGES[edge];
  const handle = h("div", {
    class: `edge ${edge}`,
    role: "separator",
    tabindex: 0,
    "aria-label": `Move the panel's ${edge} edge`,
    "aria-orientation": lies,
    onpointerdown(event) {
      event.preventDefault();
      handle.setPointerCapture(event.pointerId);
    },
    onpointermove(event) {
      if (handle.hasPointerCapture(event.pointerId))
        grow(panel, Math.round(panel.getBoundingClientRect()[edge] - event[axis]));
    },
  });
  onKeys(handle, {
    [keys[0]]: () => grow(panel, KEY_STEP),
    [keys[1]]: () => grow(panel, -KEY_STEP),
  });
  panel.append(handle);
  return panel;
}
