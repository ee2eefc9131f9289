// Draws an app's sources, steps and sinks.

import { svg } from "./dom.js";

const WIDTH = 128;
const HEIGHT = 38;
const GAP_X = 10;
const GAP_Y = 18;
const MAX_LETTERS = 19;

const shortened = (/** @type {string} */ text) =>
  text.length > MAX_LETTERS ? `${text.slice(0, MAX_LETTERS - 1)}…` : text;

/**
 * Puts each node one row below its lowest input, and as near below its inputs as the nodes beside it and the edges
 * that pass by allow.
 * @param {{ inputs: number[] }[]} nodes
 */
function layOut(nodes) {
  /** @type {number[]} */
  const rows = [];
  for (const { inputs } of nodes) rows.push(Math.max(-1, ...inputs.map((input) => rows[input])) + 1);
  const taken = new Set();
  /** @type {{ x: number, y: number, column: number }[]} */
  const places = [];
  nodes.forEach(({ inputs }, at) => {
    let column = inputs.length > 0 ? Math.min(...inputs.map((input) => places[input].column)) : 0;
    while (taken.has(`${rows[at]} ${column}`)) column += 1;
    taken.add(`${rows[at]} ${column}`);
    places.push({ column, x: 2 + column * (WIDTH + GAP_X), y: 2 + rows[at] * (HEIGHT + GAP_Y) });
  });
  return places;
}

/**
 * @template {{ name: string, kind: string, inputs: number[] }} Node
 * @param {Node[]} nodes
 * @param {(node: Node) => string} caption
 * @param {(node: Node, shapes: Element[]) => Element} wrap makes a node's shapes a link or a button
 */
export function drawing(nodes, caption, wrap) {
  const places = layOut(nodes);
  /** @type {(from: { x: number, y: number }, to: { x: number, y: number }) => Element} */
  const edge = (from, to) => {
    // An edge that skips rows runs down the gap beside them, not through their nodes.
    const detour = to.y - from.y > HEIGHT + GAP_Y ? `H${from.x + WIDTH + GAP_X / 2}V${to.y - GAP_Y / 2}` : "";
    return svg("path", {
      d: `M${from.x + WIDTH / 2},${from.y + HEIGHT}v${GAP_Y / 2}${detour}H${to.x + WIDTH / 2}V${to.y}`,
    });
  };
  const boxes = nodes.map((node, at) => {
    const { x, y } = places[at];
    return wrap(node, [
      svg("title", {}, `${node.name} (${node.kind})`),
      svg("rect", { x, y, width: WIDTH, height: HEIGHT, rx: 6 }),
      svg("text", { x: x + WIDTH / 2, y: y + 16 }, shortened(node.name)),
      svg("text", { x: x + WIDTH / 2, y: y + 31, class: "faint" }, shortened(caption(node))),
    ]);
  });
  const width = Math.max(0, ...places.map(({ x }) => x)) + WIDTH + GAP_X;
  const height = Math.max(0, ...places.map(({ y }) => y)) + HEIGHT + 2;
  const edges = nodes.flatMap(({ inputs }, at) => inputs.map((input) => edge(places[input], places[at])));
  return svg("svg", { class: "steps", width, height }, svg("g", {}, edges), boxes);
}
