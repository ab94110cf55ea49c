// Small helpers that know nothing of profiles or of the document.

/** @type {(value: number, least: number, most: number) => number} */
export const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

/** @param {number} count */
export const indices = (count) => Array.from({ length: count }, (_, index) => index);

/** @type {<T>(items: readonly T[], amount: (item: T) => number) => number} */
export const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);

/** @type {(amounts: Iterable<number>) => number} */
export function greatest(amounts) {
  let most = 0;
  for (const amount of amounts) most = Math.max(most, amount);
  return most;
}

/**
 * The item with the greatest amount. Of equal ones, the last.
 * @type {<T>(items: Iterable<T>, amount: (item: T) => number) => T | undefined}
 */
export function maxBy(items, amount) {
  let best;
  let most = -Infinity;
  for (const item of items) {
    const own = amount(item);
    if (own >= most) [best, most] = [item, own];
  }
  return best;
}

/**
 * @template T, Key
 * @param {Iterable<T>} items
 * @param {(item: T) => Key} keyOf
 */
export function groupBy(items, keyOf) {
  /** @type {Map<Key, T[]>} */
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return groups;
}

/**
 * The index of the first value that is greater, in values that never fall.
 * @param {ArrayLike<number>} values
 * @param {number} value
 */
export function firstAbove(values, value) {
  let [low, high] = [0, values.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (values[middle] > value) high = middle;
    else low = middle + 1;
  }
  return low;
}

/**
 * Gives the last result again for as long as the arguments stay the same.
 * @template {unknown[]} Arguments, Result
 * @param {(...given: Arguments) => Result} compute
 * @returns {(...given: Arguments) => Result}
 */
export function memo(compute) {
  /** @type {{given: Arguments, result: Result} | undefined} */
  let last;
  return (...given) => {
    if (!last || last.given.some((value, index) => value !== given[index])) {
      last = { given, result: compute(...given) };
    }
    return last.result;
  };
}

/**
 * Wraps a function so that it keeps every result.
 * @template Key, Result
 * @param {(key: Key) => Result} compute
 * @returns {(key: Key) => Result}
 */
export function cached(compute) {
  const results = new Map();
  return (key) => {
    if (!results.has(key)) results.set(key, compute(key));
    return results.get(key);
  };
}
