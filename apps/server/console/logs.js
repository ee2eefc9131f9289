// The log's last lines.

import { get } from "./api.js";
import { h, show } from "./dom.js";
import { badge, field, table, when } from "./widgets.js";

/** @returns {import("./widgets.js").Page} */
export function logs() {
  const list = h("div");
  const fields = [
    field("Containing", { name: "text", type: "search" }),
    field("Only warnings and errors", { name: "troubles", type: "checkbox" }),
    field("Hold these lines", { name: "hold", type: "checkbox" }),
  ];
  const filter = h("form", { input: draw, submit: (event) => event.preventDefault() }, fields);
  /** @type {any[]} */
  let lines = [];

  function draw() {
    const wanted = new FormData(filter);
    const text = String(wanted.get("text")).toLowerCase();
    const chosen = lines.filter(
      (line) => line.message.toLowerCase().includes(text) && !(wanted.has("troubles") && line.level === "INFO"),
    );
    const shown = table(
      [
        ["Time", (line) => when(line.at)],
        ["Level", (line) => badge(line.level)],
        ["Message", (line) => h("code", {}, line.node && `${line.node}: `, line.message), "prose"],
      ],
      chosen,
      "There is no such line.",
    );
    show(list, shown);
  }

  async function refresh() {
    if (!new FormData(filter).has("hold")) lines = await get(["logs"]);
    draw();
  }

  return { content: [h("section", {}, filter, list)], refresh };
}
