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

/** @import { Kind, View } from "#views" */

/** @typedef {Omit<Kind, "summarise">} Tab */
/** @type {Tab[]} */
const tabs = [{ id: "overview", title: "Overview", create: overviewView }, ...kinds];
const chosenTab = () => tabs.find((tab) => tab.id === state.get("view")) ?? tabs[0];
const main = h("main", {});
const help = helpDialog();

const viewOf = cached(async (/** @type {Tab} */ tab) => {
  const view = await tab.create();
  view.element.hidden = true;
  view.element.tabIndex = -1;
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

/** @param {View} view Gives the keyboard to its main chart or table, or else to the view itself. */
function focusOn({ element }) {
  const candidates = element.querySelectorAll(":not(.range) > .surface > canvas, .table");
  const target = [...candidates].find((it) => it.checkVisibility()) ?? element;
  // A page that has only just opened needs no ring around its chart.
  const ring = navigator.userActivation.hasBeenActive ? {} : { focusVisible: false };
  if (target instanceof HTMLElement) target.focus({ preventScroll: true, ...ring });
}

function hasFocus() {
  const focused = document.activeElement;
  return focused !== document.body && Boolean(focused?.checkVisibility());
}

async function showView() {
  const tab = chosenTab();
  buttons.forEach((it, index) => (it.ariaCurrent = tabs[index] === tab ? "page" : null));
  main.ariaBusy = "true";
  const view = await viewOf(tab);
  if (tab !== chosenTab()) return;
  const isNew = view.element.hidden;
  if (isNew) hideTooltip();
  for (const child of main.children) child.toggleAttribute("hidden", child !== view.element);
  view.update();
  if (isNew || !hasFocus()) focusOn(view);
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
  } else if (event.key === "Escape" && !event.defaultPrevented) {
    viewOf(chosenTab()).then((view) => view.reset?.());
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
