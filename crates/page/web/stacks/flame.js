// A flame graph, with the root on top and the heaviest callee on the left.

import * as state from "#state";
import { h, onKeys } from "#ui/dom";
import { drawName, outline } from "#ui/drawing";
import { shorten } from "#ui/names";
import { Surface } from "#ui/surface";
import { theme } from "#ui/theme";
import { Viewport } from "#ui/viewport";
import { cached, maxBy, memo, sum } from "#util";

/** @import { Range } from "#schema" */
/** @import { Tree } from "#stacks/tree" */
/** @import { Pen } from "#ui/surface" */
/** @import { Tip } from "#ui/tooltip" */

/**
 * @typedef {object} Looks
 * @property {(node: number) => string} label
 * @property {(node: number) => string} colour
 * @property {(node: number) => Tip} describe
 */

/** @typedef {Record<"node" | "zoom" | "x", string>} Keys Where the state keeps a graph's choices. */

const ROW = 20;
/** Siblings that are narrower than this are drawn as one grey block. */
const NARROWEST = 1.5;

export class Flame {
  #tree;
  #looks;
  #viewport;
  #keys;
  /** @type {Float64Array} */
  #weights = new Float64Array(1);
  /** @type {number | undefined} */
  #selected;
  /** @type {number | undefined} */
  #hovered;
  #zoomed = 0;
  /** Says so when the chosen function has no frame to show. */
  notice = h("p", { class: "notice", hidden: "" });

  /**
   * @param {Tree} tree
   * @param {Looks} looks
   * @param {Keys} [keys] Each tree in a page needs its own, since it numbers its nodes in its own way.
   */
  constructor(tree, looks, keys = { node: "node", zoom: "zoom", x: "x" }) {
    this.#keys = keys;
    this.#tree = tree;
    this.#looks = looks;
    const surface = (this.surface = new Surface("Flame graph", (pen) => this.#draw(pen)));
    this.#viewport = new Viewport(surface, keys.x, 1e-12);
    this.controls = this.#viewport.controls(() => this.zoomTo(undefined));
    surface.onClick((x, y) => {
      const node = this.#nodeAt(x, y);
      if (node === undefined) state.set({ [keys.node]: undefined });
      else this.zoomTo(node);
    });
    surface.onHover((x, y) => this.#hover(this.#nodeAt(x, y)));
    surface.canvas.addEventListener("pointerleave", () => this.#hover(undefined));
    onKeys(surface.canvas, {
      ArrowUp: () => this.#step((node) => tree.parent[node]),
      ArrowDown: () => this.#step((node) => this.#callees(node).nodes[0]),
      ArrowLeft: () => this.#step((node) => this.#sibling(node, -1)),
      ArrowRight: () => this.#step((node) => this.#sibling(node, 1)),
      Enter: () => this.zoomTo(this.#selected),
    });
  }

  /** @type {(node: number | undefined, more?: state.Changes) => void} */
  zoomTo(node, more) {
    state.set({ ...more, [this.#keys.node]: node, ...this.#zoomedTo(node) });
  }

  /** @param {number | undefined} node The node that these changes make fill the view. */
  #zoomedTo(node) {
    return { [this.#keys.zoom]: node || undefined, [this.#keys.x]: undefined };
  }

  /**
   * Zooms to the node after the selected one, in a cycle.
   * @type {(nodes: number[], step: number, more?: state.Changes) => void}
   */
  zoomToNext(nodes, step, more) {
    const at = nodes.indexOf(state.getIndex(this.#keys.node, this.#tree.size) ?? -1);
    if (nodes.length > 0) this.zoomTo(nodes.at(at < 0 ? 0 : (at + step) % nodes.length), more);
  }

  /**
   * The changes that keep what is in view there, once the frames have other widths.
   * @returns {state.Changes}
   */
  get anchor() {
    if (!state.getRange(this.#keys.x)) return {};
    const { from, to, span } = this.#viewport;
    const fills = (/** @type {number} */ node) => {
      const [left, right] = this.#rangeOf(node);
      return Math.min(right, to) - Math.max(left, from) > span / 2;
    };
    let zoom = 0;
    for (let next; (next = this.#callees(zoom).nodes.find(fills));) zoom = next;
    return this.#zoomedTo(zoom);
  }

  /** @param {Float64Array} weights Each node's weight, with its callees. */
  update(weights) {
    const isReweighed = weights !== this.#weights;
    this.#weights = weights;
    const [selected, wanted] = [this.#keys.node, this.#keys.zoom].map((key) => {
      const node = state.getIndex(key, this.#tree.size);
      return node === undefined ? undefined : this.#standIn(node);
    });
    const zoomed = this.#tree.path(wanted ?? 0).findLast((it) => weights[it] > 0) ?? 0;
    this.notice.hidden = zoomed === (wanted ?? 0);
    if (wanted && wanted !== zoomed) {
      const [missing, shown] = [wanted, zoomed].map((it) => shorten(this.#looks.label(it), 60));
      this.notice.textContent = `${missing} has none of this cost, so the graph shows its caller ${shown}.`;
    }
    const range = state.getRange(this.#keys.x) ?? this.#rangeOf(zoomed);
    if (isReweighed) this.#viewport.jumpTo(range);
    else this.#viewport.glideTo(range);
    if (isReweighed || selected !== this.#selected || zoomed !== this.#zoomed) {
      const top =
        this.#tree.depth[selected !== undefined && weights[selected] > 0 ? selected : zoomed] * ROW;
      this.surface.keepInView([top - ROW, top + 3 * ROW]);
    }
    [this.#selected, this.#zoomed] = [selected, zoomed];
  }

  /** @param {number} node Gives its function's heaviest stack, if this one has no weight. */
  #standIn(node) {
    const [tree, weights] = [this.#tree, this.#weights];
    if (weights[node] > 0) return node;
    const others = tree
      .nodesWhere((it) => it === tree.centre[node])
      .filter((it) => weights[it] > 0);
    return maxBy(others, (it) => weights[it]) ?? node;
  }

  #layout = memo((/** @type {Float64Array} */ weights) =>
    cached((/** @type {number} */ node) => {
      const nodes = this.#tree.children(node).filter((child) => weights[child] > 0);
      nodes.sort((a, b) => weights[b] - weights[a]);
      return { nodes, weight: sum(nodes, (child) => weights[child]) };
    }),
  );

  /** @param {number} node */
  #callees(node) {
    return this.#layout(this.#weights)(node);
  }

  /** @type {(node: number, step: number) => number | undefined} */
  #sibling(node, step) {
    const { nodes } = this.#callees(this.#tree.parent[node]);
    return node === 0 ? undefined : nodes[nodes.indexOf(node) + step];
  }

  /** @type {(node: number) => Range} A node's left and right edges, as shares of the whole. */
  #rangeOf(node) {
    const weights = this.#weights;
    if (node === 0 || weights[0] === 0) return [0, 1];
    const start = sum(this.#tree.path(node).slice(1), (step) => {
      const { nodes } = this.#callees(this.#tree.parent[step]);
      return sum(nodes.slice(0, Math.max(0, nodes.indexOf(step))), (it) => weights[it]);
    });
    return [start / weights[0], (start + weights[node]) / weights[0]];
  }

  /** @type {(x: number, y: number) => number | undefined} */
  #nodeAt(x, y) {
    const weights = this.#weights;
    let offset = this.#viewport.valueAt(x) * weights[0];
    /** @type {number | undefined} */
    let node = weights[0] > 0 ? 0 : undefined;
    for (
      let depth = Math.floor((y + this.surface.scrollTop) / ROW);
      depth > 0 && node !== undefined;
      depth--
    ) {
      node = this.#callees(node).nodes.find((child) => {
        const isHit = offset < weights[child];
        if (!isHit) offset -= weights[child];
        return isHit;
      });
    }
    return node;
  }

  /** @param {number | undefined} node */
  #hover(node) {
    if (node !== this.#hovered) this.surface.redraw();
    this.#hovered = node;
    return node === undefined ? undefined : this.#looks.describe(node);
  }

  /** @param {(node: number) => number | undefined} next */
  #step(next) {
    const node = this.#selected === undefined ? 0 : next(this.#selected);
    if (node === undefined) return;
    const [from, to] = this.#rangeOf(node);
    const { span } = this.#viewport;
    const seen = Math.min(to, this.#viewport.to) - Math.max(from, this.#viewport.from);
    const zoom = seen < span / 200 ? this.#zoomedTo(node) : {};
    state.adjust({ [this.#keys.node]: node, ...zoom });
  }

  /** @param {Pen} pen */
  #draw(pen) {
    const [weights, { width, scrollTop }] = [this.#weights, this.surface];
    const scale = width / (this.#viewport.span * weights[0]);
    const pending = weights[0] > 0 ? [{ node: 0, x: this.#viewport.x(0) }] : [];
    let bottom = 0;
    for (let next; (next = pending.pop());) {
      let { x } = next;
      const y = this.#tree.depth[next.node] * ROW - scrollTop;
      bottom = Math.max(bottom, y + scrollTop + 2 * ROW);
      this.#drawFrame(pen, next.node, x, x + weights[next.node] * scale, y);
      const callees = this.#callees(next.node);
      const end = x + callees.weight * scale;
      for (const node of callees.nodes) {
        const own = weights[node] * scale;
        if (x > width) break;
        if (own < NARROWEST) {
          pen.fillStyle = theme().dimmed;
          if (end > 0)
            pen.fillRect(Math.max(x, 0), y + ROW, Math.min(end, width) - Math.max(x, 0), ROW - 1);
          break;
        }
        if (x + own > 0) pending.push({ node, x });
        x += own;
      }
    }
    const chosenDepth = this.#tree.depth[this.#selected ?? this.#zoomed];
    this.surface.contentHeight = Math.max(bottom, (chosenDepth + 3) * ROW);
    pen.fillStyle = theme().faint;
    if (weights[0] === 0) pen.fillText("There is nothing to show for this choice.", 12, ROW);
  }

  /** @type {(pen: Pen, node: number, from: number, to: number, y: number) => void} */
  #drawFrame(pen, node, from, to, y) {
    if (y < -ROW || y > this.surface.height) return;
    const left = Math.max(from, 0);
    const width = Math.min(to, this.surface.width + 1) - left - (to - from > 3 ? 1 : 0.4);
    const { centre } = this.#tree;
    pen.fillStyle = this.#looks.colour(node);
    pen.fillRect(left, y, width, ROW - 1);
    pen.fillStyle = theme().ink;
    drawName(pen, this.#looks.label(node), left + 5, y + ROW / 2, width - 8);
    if (this.#hovered !== undefined && centre[node] === centre[this.#hovered]) {
      pen.globalAlpha = 0.14;
      pen.fillRect(left, y, width, ROW - 1);
      pen.globalAlpha = 1;
    }
    if (node === this.#selected) outline(pen, left, y, width, ROW - 1);
  }
}
