// The views that this page has data for.

import { has } from "#data";
import { summariseDiff } from "#diff/summary";
import { diffView } from "#diff/view";
import { summariseHeap } from "#heap/summary";
import { heapView } from "#heap/view";
import { summariseScaling } from "#scaling/summary";
import { scalingView } from "#scaling/view";
import { summariseStacks } from "#stacks/summary";
import { stacksView } from "#stacks/view";
import { summariseTimeline } from "#timeline/summary";
import { timelineView } from "#timeline/view";

/** @import { Sections } from "#schema" */
/** @import { Summary } from "#overview" */

/**
 * @typedef {object} View
 * @property {HTMLElement} element
 * @property {() => void} update Brings the view into line with the state.
 * @property {() => void} [reset] Shows all and selects nothing, for Esc.
 */

/**
 * @typedef {object} Kind
 * @property {keyof Sections} id
 * @property {string} title
 * @property {() => Promise<View>} create
 * @property {() => Promise<Summary>} summarise
 */

/** @type {Kind[]} */
const KINDS = [
  { id: "stacks", title: "Cost centres", create: stacksView, summarise: summariseStacks },
  { id: "heap", title: "Heap", create: heapView, summarise: summariseHeap },
  { id: "timeline", title: "Timeline", create: timelineView, summarise: summariseTimeline },
  { id: "scaling", title: "Scaling", create: scalingView, summarise: summariseScaling },
  { id: "diff", title: "Diff", create: diffView, summarise: summariseDiff },
];

export const kinds = KINDS.filter((kind) => has(kind.id));
