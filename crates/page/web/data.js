// Unpacks the page's sections, each when it is first wanted.

/** @import { Sections } from "#schema" */

/** @type {Map<string, Promise<any>>} */
const loaded = new Map();

/** @param {string} name */
const holder = (name) => document.getElementById(`data-${name}`);

/** @param {keyof Sections} name */
export const has = (name) => holder(name) !== null;

/** @param {string} base64 */
function unpack(base64) {
  const letters = atob(base64);
  const bytes = new Uint8Array(letters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = letters.charCodeAt(at);
  const text = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(text).json();
}

/**
 * @template {keyof Sections} Name
 * @param {Name} name
 * @returns {Promise<Sections[Name]>}
 */
export function load(name) {
  const section = loaded.get(name) ?? unpack(holder(name)?.textContent ?? "");
  loaded.set(name, section);
  return section;
}
