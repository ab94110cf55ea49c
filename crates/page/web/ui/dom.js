// Builds elements. A string only ever becomes a text node, so no name can turn into markup.

/** @typedef {Node | string | false | null | undefined | Children} Child */
/** @typedef {{[index: number]: Child, length: number}} Children */
/** @typedef {Record<string, string | number | undefined | ((event: any) => void)>} Attributes */

/** @type {(child: Child) => (Node | string)[]} */
function flattened(child) {
  if (!child) return [];
  return child instanceof Node || typeof child === "string"
    ? [child]
    : Array.from(child).flatMap(flattened);
}

/** @type {(element: Element, ...children: Child[]) => void} */
export const fill = (element, ...children) => element.replaceChildren(...flattened(children));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes A function under `onclick` listens for `click`, and so on.
 * @param {Child[]} children
 */
export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(key.slice("on".length), value);
    else if (value !== undefined) element.setAttribute(key, String(value));
  }
  fill(element, children);
  return element;
}

/**
 * @param {HTMLElement} element
 * @param {Record<string, (event: KeyboardEvent) => void>} actions By `KeyboardEvent.key`.
 */
export function onKeys(element, actions) {
  element.addEventListener("keydown", (event) => {
    const action = actions[event.key];
    if (!action || event.target !== element || event.ctrlKey || event.metaKey || event.altKey)
      return;
    event.preventDefault();
    action(event);
  });
}
