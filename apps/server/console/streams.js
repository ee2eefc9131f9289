// The app's steps, and recent rows of any of them.

import { get } from "./api.js";
import { h, show, svg } from "./dom.js";
import { address, brief, datum, field, Rates, section, table } from "./widgets.js";

const [WIDTH, HEIGHT, GAP_X, GAP_Y, MAX_LETTERS] = [128, 38, 10, 18, 19];
const rates = new Rates();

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
 * @param {string} app
 * @param {any[]} nodes
 * @param {string} chosen
 */
function drawing(app, nodes, chosen) {
  const places = layOut(nodes);
  /** @type {(from: { x: number, y: number }, to: { x: number, y: number }) => Element} */
  const edge = (from, to) => {
    // An edge that skips rows runs down the gap beside them, not through their nodes.
    const detour = to.y - from.y > HEIGHT + GAP_Y ? `H${from.x + WIDTH + GAP_X / 2}V${to.y - GAP_Y / 2}` : "";
    return svg("path", {
      d: `M${from.x + WIDTH / 2},${from.y + HEIGHT}v${GAP_Y / 2}${detour}H${to.x + WIDTH / 2}V${to.y}`,
    });
  };
  const boxes = nodes.map(({ name, kind, subject, rows }, at) => {
    const [{ x, y }, label] = [places[at], name.length > MAX_LETTERS ? `${name.slice(0, MAX_LETTERS - 1)}…` : name];
    const shapes = [
      svg("title", {}, `${name} (${kind}${subject ? ` ${subject}` : ""})`),
      svg("rect", { x, y, width: WIDTH, height: HEIGHT, rx: 6 }),
      svg("text", { x: x + WIDTH / 2, y: y + 16 }, label),
      svg(
        "text",
        { x: x + WIDTH / 2, y: y + 31, class: "faint" },
        rows === null ? kind : `${brief(rows)}, ${rates.of(`${app} ${name}`, rows)}`,
      ),
    ];
    return rows === null
      ? svg("g", {}, shapes)
      : svg("a", { href: address(app, "streams", { name }), "aria-current": name === chosen && "true" }, shapes);
  });
  const [width, height] = [
    Math.max(...places.map(({ x }) => x)) + WIDTH + GAP_X,
    Math.max(...places.map(({ y }) => y)) + HEIGHT + 2,
  ];
  return svg(
    "svg",
    { class: "steps", width, height },
    nodes.flatMap(({ inputs }, at) => inputs.map((/** @type {number} */ input) => edge(places[input], places[at]))),
    boxes,
  );
}

/**
 * @param {import("./widgets.js").Place} place
 * @returns {import("./widgets.js").Page}
 */
export function streams({ app, query }) {
  const [steps, title, rows] = [h("div", { class: "scroll" }), h("h2"), h("div")];
  const hold = field("Hold these rows", { type: "checkbox" });

  async function refresh() {
    const { nodes } = await get(["apps", app, "graph"]);
    const names = nodes
      .filter((/** @type {any} */ node) => node.rows !== null)
      .map((/** @type {any} */ node) => node.name);
    const name = names.includes(query.get("name")) ? query.get("name") : names[0];
    show(steps, drawing(app, nodes, name));
    if (hold.querySelector(":checked")) return;
    const sample = await get(["apps", app, "streams", name]);
    const columns = sample.fields.map((/** @type {any} */ { name, type }, /** @type {number} */ at) => [
      name,
      (/** @type {any} */ row) => datum(row.values[at]),
      /^(int|float|decimal)/.test(type) ? "number" : "",
    ]);
    const origin = [
      "From",
      (/** @type {any} */ row) => row.file && h("span", { class: "faint" }, `${row.file} #${row.record}`),
    ];
    show(title, `Recent rows of ${name}`);
    show(
      rows,
      table(
        [...columns, origin],
        sample.rows.reverse(),
        "This stream has had no rows since the app was started or reloaded.",
      ),
    );
  }

  return {
    content: [h("div", { class: "streams" }, section("Steps", steps), h("section", {}, title, hold, rows))],
    refresh,
  };
}
