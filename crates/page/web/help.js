// The list of keys.

import { h } from "#ui/dom";

const KEYS = {
  Everywhere: [
    ["1 2 3 …", "Choose a view"],
    ["/ Ctrl+F", "Search, for text or a /regular expression/"],
    ["Tab", "Go to the next control, chart or table"],
    ["Esc", "Show all, and select nothing"],
    ["Alt+←", "Undo a step: the URL holds all that you choose"],
  ],
  Charts: [
    ["← → ↑ ↓", "Select a frame, a call, or a band and a moment"],
    ["Enter", "Zoom to the selection"],
    ["W S + -", "Zoom, as Ctrl and the wheel do"],
    ["A D", "Pan, as dragging does"],
    ["0", "Show all"],
  ],
  "The range of time": [
    ["← →", "Move it"],
    ["Shift+← Shift+→", "Move its end"],
  ],
  Tables: [
    ["↑ ↓ Home End", "Select a row"],
    ["→ ←", "Open or close it"],
    ["Enter", "Zoom to it in the chart, or go to its function"],
  ],
  "The edges of panels": [["← → ↑ ↓", "Resize them, as dragging does"]],
};

export function helpDialog() {
  const groups = Object.entries(KEYS).map(([title, rows]) => [
    h("h3", {}, title),
    h(
      "dl",
      {},
      rows.map(([keys, effect]) => [
        h(
          "dt",
          {},
          keys.split(" ").map((key) => h("kbd", {}, key)),
        ),
        h("dd", {}, effect),
      ]),
    ),
  ]);
  const close = h("form", { method: "dialog" }, h("button", {}, "Close"));
  return h("dialog", { "aria-label": "Keys" }, h("h2", {}, "Keys"), groups, close);
}
