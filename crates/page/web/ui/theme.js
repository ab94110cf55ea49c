// Colours for canvases, in the system's light or dark mode.

import { cached, memo } from "#util";

/** Okabe and Ito's colours, which stay apart in the common kinds of colour blindness. */
export const COLOURS = {
  blue: "#0072b2",
  orange: "#e69f00",
  green: "#009e73",
  pink: "#cc79a7",
  sky: "#56b4e9",
  red: "#d55e00",
  yellow: "#f0e442",
};
export const PALETTE = Object.values(COLOURS);
export const GREY = "#8b939e";
export const FONT = "12px system-ui, sans-serif";

export const darkMode = matchMedia("(prefers-color-scheme: dark)");

/** @type {(from: string, to: string, part: number) => string} */
function mix(from, to, part) {
  const channels = [1, 3, 5].map((at) => {
    const [start, end] = [from, to].map((colour) => parseInt(colour.slice(at, at + 2), 16));
    return Math.round(start + (end - start) * part)
      .toString(16)
      .padStart(2, "0");
  });
  return `#${channels.join("")}`;
}

/** @param {string} text */
function hash(text) {
  let sum = 2166136261;
  for (let at = 0; at < text.length; at++) sum = Math.imul(sum ^ text.charCodeAt(at), 16777619);
  return sum >>> 8;
}

const themeFor = memo((/** @type {boolean} */ isDark) => {
  const style = getComputedStyle(document.documentElement);
  const [paper, ink, faint, line] = ["paper", "ink", "faint", "line"].map((name) =>
    style.getPropertyValue(`--${name}`).trim(),
  );
  /** @type {(colour: string, strength: number) => string} A colour made pale enough to write on. */
  const wash = (colour, strength) => mix(paper, colour, strength);
  const hues = PALETTE.filter((colour) => colour !== COLOURS.yellow);
  const shades = (/** @type {string} */ colour) =>
    [0.36, 0.44, 0.52].map((strength) => wash(colour, strength + (isDark ? 0.06 : 0)));
  const [tints, greys] = [hues.map(shades), shades(GREY)];
  const hashOf = cached(hash);
  return {
    isDark,
    paper,
    ink,
    faint,
    line,
    wash,
    dimmed: wash(GREY, 0.16),
    found: wash(COLOURS.orange, isDark ? 0.62 : 0.8),
    /** @param {number} index Picks a tint. Neighbouring indices get different ones. */
    tintAt: (index) => tints[index % tints.length][Math.floor(index / tints.length) % 3],
    /**
     * A name's tint, grey without a family.
     * @type {(family: string | undefined, name: string) => string}
     */
    tint: (family, name) =>
      (family === undefined ? greys : tints[hashOf(family) % tints.length])[hashOf(name) % 3],
  };
});

export const theme = () => themeFor(darkMode.matches);
