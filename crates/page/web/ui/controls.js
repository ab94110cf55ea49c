// Buttons, menus and the search box.

import * as state from "#state";
import { h, onKeys } from "#ui/dom";

/** @type {(label: string, action: () => void, hint?: string) => HTMLButtonElement} */
export const button = (label, action, hint) =>
  h("button", { type: "button", onclick: () => action(), title: hint }, label);

/**
 * A row of buttons, of which one is pressed.
 * @template {string} T
 * @param {string} label
 * @param {[value: T, title: string][]} options
 * @param {T} chosen
 * @param {(value: T) => void} choose
 */
export function segmented(label, options, chosen, choose) {
  const buttons = options.map(([value, title]) =>
    h(
      "button",
      { type: "button", "aria-pressed": String(value === chosen), onclick: () => choose(value) },
      title,
    ),
  );
  return h("div", { class: "segmented", role: "group", "aria-label": label }, buttons);
}

/** @type {(label: string, options: [value: string, title: string][], chosen: string, choose: (value: string) => void) => HTMLElement} */
export function menu(label, options, chosen, choose) {
  const items = options.map(([value, title]) => h("option", { value }, title));
  const select = h("select", { "aria-label": label, onchange: () => choose(select.value) });
  items.forEach((item) => select.append(item));
  select.value = chosen;
  return select;
}

/**
 * Puts new controls in place of the old, and leaves the keyboard where it was.
 * @type {(holder: HTMLElement, ...controls: (HTMLElement | false)[]) => void}
 */
export function replaceControls(holder, ...controls) {
  const focusable = () => [...holder.querySelectorAll("button, select, input")];
  const focused = focusable().findIndex((it) => it === document.activeElement);
  holder.replaceChildren(...controls.filter((it) => it !== false));
  /** @type {HTMLElement | undefined} */ (focusable()[focused])?.focus();
}

/**
 * @param {string} key Where the state keeps the box's text.
 * @param {string} label
 * @param {(step: number) => void} [onEnter] Goes to the next match, or with Shift to the last.
 */
export function searchBox(key, label, onEnter) {
  const input = h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    spellcheck: "false",
    oninput: () => state.adjust({ [key]: input.value }),
  });
  onKeys(input, {
    Enter: (event) => onEnter?.(event.shiftKey ? -1 : 1),
    Escape() {
      input.blur();
      state.set({ [key]: undefined });
    },
  });
  const result = h("output", { class: "faint" });
  return {
    element: h("div", { class: "search" }, result, input),
    /** @param {string} found */
    update(found) {
      if (input.value !== state.get(key)) input.value = state.get(key);
      result.textContent = found;
    },
  };
}
