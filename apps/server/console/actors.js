// Every actor of the server.

import { access, call, get } from "./api.js";
import { h, show } from "./dom.js";
import { Outcome } from "./outcome.js";
import { Rates } from "./page.js";
import { badge, healthOf, table } from "./widgets.js";
import { grouped, when } from "./words.js";

/** @param {any} actor */
function noteOf({ waits_for, last_error, last_error_at }) {
  return [
    waits_for && h("div", {}, `It waits until ${waits_for} is restarted.`),
    last_error_at && h("span", { class: "faint" }, `${when(last_error_at)} `),
    last_error,
  ];
}

/** @returns {import("./page.js").Page} */
export function actors() {
  const list = h("div");
  const outcome = new Outcome();
  const rates = new Rates();
  /** @type {any[]} */
  let all = [];
  const stateOf = (/** @type {string} */ name) => all.find((actor) => actor.name === name)?.state;

  /**
   * @param {string} name
   * @returns {Promise<import("./outcome.js").Result>}
   */
  async function restart(name) {
    await call("POST", ["actors", name, "restart"]);
    const ends = (/** @type {string} */ state, /** @type {"good" | "bad"} */ tone, /** @type {string} */ text) =>
      stateOf(name) === state ? { tone, text, holds: () => stateOf(name) === state } : null;
    return {
      tone: "warn",
      text: `${name} is restarting.`,
      next: async () =>
        ends("running", "good", `${name} runs again, from the last commit. Its restart budget is reset.`) ??
        ends("stopped", "bad", `${name} has stopped again.`),
    };
  }

  async function refresh() {
    all = await get(["actors"]);
    const shown = table(
      [
        ["Actor", (actor) => actor.name],
        ["State", (actor) => badge(healthOf(actor))],
        ["Records", (actor) => rates.of(actor.name, actor.records), "number"],
        ["Queue", (actor) => grouped(actor.queue), "number"],
        ["Restarts", (actor) => actor.restarts, "number"],
        ["Last error", noteOf, "prose"],
        [access.may_change ? "Action" : "", ({ name }) => outcome.button("Restart", name, () => restart(name))],
      ],
      all,
      "",
    );
    show(list, shown);
  }

  return { content: [h("section", {}, outcome.element, list)], refresh };
}
