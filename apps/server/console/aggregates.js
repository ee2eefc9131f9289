// An aggregate's open windows, as of the last commit.

import { get } from "./api.js";
import { h, show } from "./dom.js";
import { address, datum, field, form, section, table } from "./widgets.js";

const PAGE = 100;

/**
 * @param {import("./widgets.js").Place} place
 * @returns {import("./widgets.js").Page}
 */
export function aggregates({ app, query }) {
  const [choices, list] = [h("div"), h("div")];

  /**
   * @param {any[]} steps
   * @param {{ name: string, live_key: string[] }} chosen
   */
  function offer(steps, { name, live_key }) {
    const links = steps.map((step) =>
      h(
        "a",
        { href: address(app, "aggregates", { step: step.name }), "aria-current": step.name === name && "true" },
        step.name,
      ),
    );
    const fields = live_key.map((part, at) => field(part, { name: `key${at}`, value: query.get(`key${at}`) }));
    const search = form(fields, "Find key", (values) => {
      location.hash = address(app, "aggregates", {
        step: name,
        ...Object.fromEntries([...values].map(([part, value]) => [part, String(value)])),
      });
    });
    show(choices, h("nav", { "aria-label": "Aggregates" }, links), fields.length > 0 && search);
  }

  async function refresh() {
    const steps = (await get(["apps", app, "graph"])).nodes.filter((/** @type {any} */ node) => node.live_key);
    const step = steps.find((/** @type {any} */ known) => known.name === query.get("step")) ?? steps[0];
    if (!step)
      return show(
        list,
        h(
          "p",
          { class: "faint" },
          "The app has no aggregate that can be shown here. Only windows that all keys share can be read while they are open.",
        ),
      );
    if (!choices.hasChildNodes()) offer(steps, step);
    /** @type {string[]} */
    const key = step.live_key.map((/** @type {string} */ _, /** @type {number} */ at) => query.get(`key${at}`) ?? "");
    /** @type {{ rows: Record<string, unknown>[], next: string | null }} */
    const { rows, next } = await get(["apps", app, "aggregates", step.name], {
      key: key.some(Boolean) ? key : [],
      after: query.get("after"),
      limit: PAGE,
    });
    const isNumber = (/** @type {string} */ name) =>
      !step.live_key.includes(name) && rows.some((row) => /^-?[\d.]+$/.test(String(row[name])));
    const shown = table(
      Object.keys(rows[0] ?? {}).map((name) => [
        name,
        (/** @type {any} */ row) => datum(row[name]),
        isNumber(name) ? "number" : "",
      ]),
      rows,
      "No such window is open.",
    );
    show(
      list,
      shown,
      next !== null &&
        h(
          "p",
          {},
          h("a", { href: address(app, "aggregates", { ...Object.fromEntries(query), after: next }) }, "Further rows"),
        ),
    );
  }

  return { content: [section("Open windows, as of the last commit", choices, list)], refresh };
}
