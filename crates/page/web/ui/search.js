// What the reader types into a search box.

/**
 * Text matches anywhere, in either case. Between slashes it is a regular expression.
 * @param {string} query
 * @returns {((text: string) => boolean) | undefined} Nothing for an empty query.
 */
export function matcher(query) {
  if (query === "") return undefined;
  if (/^\/.+\/$/.test(query)) {
    try {
      const pattern = new RegExp(query.slice(1, -1), "i");
      return (text) => pattern.test(text);
    } catch {
      // It is half typed, or it is a path.
    }
  }
  const wanted = query.toLowerCase();
  return (text) => text.toLowerCase().includes(wanted);
}
