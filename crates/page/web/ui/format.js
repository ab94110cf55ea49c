// Numbers as the text reports write them.

const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

/** @type {[name: string, ns: number][]} */
const TIME_UNITS = [
  ["s", 1e9],
  ["ms", 1e6],
  ["µs", 1e3],
  ["ns", 1],
];

/** @param {number} number */
export const count = (number) => WHOLE.format(number);

/** @type {(number: number, noun: string) => string} */
export const counted = (number, noun) =>
  `${count(number)} ${noun}${number === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;

/**
 * Rounds to tenths, a tie to the even digit, unlike `toFixed`.
 * @type {(amount: number) => string}
 */
const tenths = (amount) => (amount % 1 === 0.25 ? amount - 0.05 : amount).toFixed(1);

/** @param {number} ns */
const timeUnit = (ns) => TIME_UNITS.find(([, length]) => ns >= length) ?? TIME_UNITS[3];

/** @param {number} ns A duration, which is written to three digits. */
export function duration(ns) {
  const rounded = Number(Math.round(ns).toPrecision(3));
  const [unit, length] = timeUnit(rounded);
  const amount = rounded / length;
  return `${amount.toFixed(length === 1 || amount >= 100 ? 0 : amount >= 10 ? 1 : 2)} ${unit}`;
}

/** @param {number} amount */
export const seconds = (amount) => duration(amount * 1e9);

/**
 * A point in time, with the digits that tell it from one a step away.
 * @param {number} ns
 * @param {number} stepNs
 * @param {number} [latestNs] Picks the unit.
 */
export function moment(ns, stepNs, latestNs = ns) {
  const [unit, length] = timeUnit(Math.max(latestNs, stepNs));
  const decimals = Math.max(0, Math.ceil(Math.log10(length / Math.max(stepNs, 1)) - 1e-9));
  return `${(ns / length).toFixed(decimals)} ${unit}`;
}

/** @param {number} amount */
export function bytes(amount) {
  if (amount < 1024) return `${Math.round(amount)} B`;
  const power = Math.min(6, Math.floor(Math.log2(amount) / 10));
  return `${tenths(amount / 1024 ** power)} ${"KMGTPE"[power - 1]}iB`;
}

/** @type {(part: number, whole: number) => number} */
export const share = (part, whole) => (whole > 0 ? part / whole : 0);

/**
 * A share as a percentage. The last bits of the product are dropped, since they would turn a tie,
 * such as 23 of 80, the other way than in the text reports.
 * @param {number} fraction
 */
export const percent = (fraction) => `${tenths(Number((100 * fraction).toPrecision(15)))}%`;

/** @type {(change: number, format: (amount: number) => string) => string} */
export const signed = (change, format) =>
  `${change > 0 ? "+" : change < 0 ? "−" : ""}${format(Math.abs(change))}`;
