// What the reader types into a search box.

import { memo } from "#util";

/**
 * Makes a test of a query. Text matches anywhere, in either case. Between slashes it is a regular
 * expression.
 * @param {string} typed Spaces around it, as come with a pasted name, do not count.
 * @returns {((text: string) => boolean) | undefined} Nothing for an empty query.
 */
export function matcher(typed) {
  const query = typed.trim();
  if (query === "") return undefined;
  if (/^\/.+\/$/.test(query)) {
    try {
      const pattern = new RegExp(query.slice(1, -1), "i");
      return (text) => pattern.test(text);
    } catch {
      // The expression is half typed, or the query is a path.
    }
  }
  const wanted = query.toLowerCase();
  return (text) => text.toLowerCase().includes(wanted);
}

/**
 * Makes a search of some names. It says for each name whether a query matches it, and gives the same
 * array for as long as the query stays the same.
 * @type {(names: string[]) => (query: string) => Uint8Array | undefined}
 */
export const finder = (names) =>
  memo((query) => {
    const matches = matcher(query);
    return matches && Uint8Array.from(names, (name) => Number(matches(name)));
  });
