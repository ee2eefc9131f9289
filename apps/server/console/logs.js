// The log's last lines.

import { get } from "./api.js";
import { h, show } from "./dom.js";
import { badge, choice, field, table } from "./widgets.js";
import { when } from "./words.js";

/** The least severe first. */
const LEVELS = ["INFO", "WARN", "ERROR"];

/** @returns {import("./page.js").Page} */
export function logs() {
  const list = h("div");
  const fields = [
    field("Containing", { name: "text", type: "search" }),
    choice("Level", "level", [
      ["INFO", "all"],
      ["WARN", "warnings and errors"],
      ["ERROR", "errors"],
    ]),
    field("Hold these lines", { name: "hold", type: "checkbox" }),
  ];
  const filter = h("form", { input: draw, submit: (event) => event.preventDefault() }, fields);
  /** @type {any[]} */
  let lines = [];

  function draw() {
    const wanted = new FormData(filter);
    const text = String(wanted.get("text")).trim().toLowerCase();
    const least = LEVELS.indexOf(String(wanted.get("level")));
    const chosen = lines.filter(
      ({ level, node, message }) =>
        LEVELS.indexOf(level) >= least && `${level} ${node ?? ""}: ${message}`.toLowerCase().includes(text),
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
