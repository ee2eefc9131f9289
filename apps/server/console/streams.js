// The app's steps, and recent rows of any of them.

import { get } from "./api.js";
import { h, show, svg } from "./dom.js";
import { drawing } from "./graph.js";
import { address, Rates } from "./page.js";
import { field, hint, rowsTable, section } from "./widgets.js";
import { brief, when } from "./words.js";

const rates = new Rates();

/**
 * @param {import("./page.js").Place} place
 * @returns {import("./page.js").Page}
 */
export function streams({ app, query }) {
  const steps = h("div", { class: "scroll" });
  const title = h("h2");
  const rows = h("div");
  const hold = field("Hold these rows", { type: "checkbox" });

  async function refresh() {
    /** @type {{ nodes: any[] }} */
    const { nodes } = await get(["apps", app, "graph"]);
    const withRows = nodes.filter((node) => node.rows !== null);
    const name = query.get("name") ?? withRows[0].name;
    const chosen = withRows.find((node) => node.name === name);
    const graph = drawing(
      nodes,
      ({ name, kind, rows }) => (rows === null ? kind : `${brief(rows)}, ${rates.of(`${app} ${name}`, rows)}`),
      (node, shapes) => {
        const link = { href: address(app, "streams", { name: node.name }), "aria-current": node === chosen && "true" };
        return node.rows === null ? svg("g", {}, shapes) : svg("a", link, shapes);
      },
    );
    show(steps, graph);
    show(title, `Recent rows of ${name}`);
    if (!chosen) return show(rows, hint("The app has no such stream."));
    if (hold.querySelector(":checked")) return;
    const sample = await get(["apps", app, "streams", name]);
    sample.rows.reverse();
    const origin = (/** @type {any} */ row) => row.file && h("span", { class: "faint" }, `${row.file} #${row.record}`);
    show(
      rows,
      sample.rows.length > 0 && hint(`The newest is first. It passed at ${when(sample.rows[0].at)}.`),
      rowsTable(sample, chosen.computed, origin, "This stream has had no rows since the app was started or reloaded."),
    );
  }

  return {
    content: [h("div", { class: "streams" }, section("Steps", steps), h("section", {}, title, hold, rows))],
    refresh,
  };
}
