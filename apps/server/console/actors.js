// Every actor of the server.

import { call, get } from "./api.js";
import { h, show } from "./dom.js";
import { badge, button, grouped, healthOf, outcomeLine, Rates, table } from "./widgets.js";

/** @returns {import("./widgets.js").Page} */
export function actors() {
  const [list, outcome, rates] = [h("div"), outcomeLine(), new Rates()];

  /** @param {string} name */
  async function restart(name) {
    await call("POST", ["actors", name, "restart"]);
    return `${name} restarts, and its restart budget is reset. Its app continues from its last commit.`;
  }

  async function refresh() {
    /** @type {any[]} */
    const all = await get(["actors"]);
    const shown = table(
      [
        ["Actor", (actor) => actor.name],
        ["State", (actor) => badge(healthOf(actor))],
        ["Records", (actor) => rates.of(actor.name, actor.records), "number"],
        ["Queue", (actor) => grouped(actor.queue), "number"],
        ["Restarts", (actor) => actor.restarts, "number"],
        ["Last error", (actor) => actor.last_error, "prose"],
        ["Action", (actor) => button("Restart", actor.name, outcome, () => restart(actor.name))],
      ],
      all,
      "",
    );
    show(list, shown);
  }

  return { content: [h("section", {}, outcome, list)], refresh };
}
