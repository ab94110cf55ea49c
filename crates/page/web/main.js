// The frame of the page: its tabs, and the keys that work everywhere.

import { load } from "#data";
import { helpDialog } from "#help";
import { overviewView } from "#overview";
import * as state from "#state";
import { button } from "#ui/controls";
import { h } from "#ui/dom";
import { hideTooltip } from "#ui/tooltip";
import { cached } from "#util";
import { kinds } from "#views";

/** @import { Kind } from "#views" */

/** @typedef {Omit<Kind, "summarise">} Tab */
/** @type {Tab[]} */
const tabs = [{ id: "overview", title: "Overview", create: overviewView }, ...kinds];
const chosenTab = () => tabs.find((tab) => tab.id === state.get("view")) ?? tabs[0];
const main = h("main", {});
const help = helpDialog();

const viewOf = cached(async (/** @type {Tab} */ tab) => {
  const view = await tab.create();
  view.element.hidden = true;
  main.append(view.element);
  return view;
});

const buttons = tabs.map((tab, index) =>
  button(tab.title, () => state.set({ view: tab.id }), `Key ${index + 1}`),
);

/** @type {(error: unknown) => never} */
function showFailure(error) {
  const remedy = "It needs a browser from 2024 or later. If it has one, the file may be cut short.";
  const text = `This page cannot be shown. ${remedy} (${error})`;
  main.replaceChildren(h("p", { class: "notice", role: "alert" }, text));
  throw error;
}

async function showView() {
  const tab = chosenTab();
  buttons.forEach((it, index) => (it.ariaCurrent = tabs[index] === tab ? "page" : null));
  main.ariaBusy = "true";
  const view = await viewOf(tab);
  if (tab !== chosenTab()) return;
  if (view.element.hidden) hideTooltip();
  for (const child of main.children) child.toggleAttribute("hidden", child !== view.element);
  view.update();
  main.ariaBusy = "false";
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const isCommand = event.ctrlKey || event.metaKey;
  const isTyping = event.target instanceof Element && event.target.matches("[type=search], select");
  const search = main.querySelector(":scope > :not([hidden]) [type=search]");
  const wantsSearch = isCommand ? event.key === "f" : event.key === "/" && !isTyping;
  const tab = tabs[Number(event.key) - 1];
  if (wantsSearch && search instanceof HTMLInputElement) {
    event.preventDefault();
    search.focus();
    search.select();
  } else if (isTyping || isCommand || event.altKey || help.open) {
    return;
  } else if (event.key === "?") {
    help.showModal();
  } else if (tab) {
    state.set({ view: tab.id });
  }
}

document.body.append(main, help);
const { program, command } = await load("overview").catch(showFailure);
main.before(
  h(
    "header",
    {},
    h("span", { class: "brand" }, "costscope"),
    h("span", { class: "program", title: command }, program),
    h("nav", { "aria-label": "Views" }, buttons),
    button("Keys", () => help.showModal(), "Key ?"),
  ),
);
addEventListener("keydown", onKey);
state.onChange(() => showView().catch(showFailure));
await showView().catch(showFailure);
