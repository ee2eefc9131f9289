// An aggregate's open windows, as of the last commit.

import { get } from "./api.js";
import { h, show } from "./dom.js";
import { address, go, paced } from "./page.js";
import { datum, field, form, hint, section, table } from "./widgets.js";

const PAGE = 100;

/**
 * @param {import("./page.js").Place} place
 * @returns {import("./page.js").Page}
 */
export function aggregates({ app, query }) {
  const links = h("div");
  const search = h("div");
  const list = h("div");
  const wanted = (/** @type {number} */ at) => query.get(`key${at}`) ?? "";

  /** @param {{ name: string, live_key: string[] }} step */
  function searchOf({ name, live_key }) {
    const fields = live_key.map((part, at) => field(part, { name: `key${at}`, value: wanted(at), placeholder: "any" }));
    const find = (/** @type {FormData} */ values) => {
      const parts = Object.fromEntries([...values].map(([part, value]) => [part, String(value)]));
      go(address(app, "aggregates", { step: name, ...parts }));
    };
    return fields.length > 0 && h("div", { "data-key": `${name} ${live_key}` }, form(fields, "Find key", find));
  }

  /**
   * Spaces around a key most likely came with pasting it. But a key may really have them, so it is tried as it is too.
   * @param {{ name: string, live_key: string[] }} step
   * @returns {Promise<{ rows: Record<string, unknown>[], next: string | null }>}
   */
  async function rowsOf({ name, live_key }) {
    const ask = (/** @type {string[]} */ parts) => {
      const where = parts.flatMap((value, at) => (value === "" ? [] : `${live_key[at]}=${value}`));
      return get(["apps", app, "aggregates", name], { where, after: query.get("after"), limit: PAGE });
    };
    const typed = live_key.map((_, at) => wanted(at));
    const exact = typed.some((value) => value !== value.trim()) ? await ask(typed).catch(() => null) : null;
    return exact?.rows.length > 0 ? exact : ask(typed.map((value) => value.trim()));
  }

  async function refresh() {
    /** @type {any[]} */
    const steps = (await get(["apps", app, "graph"])).nodes.filter((/** @type {any} */ node) => node.live_key);
    const name = query.get("step") ?? steps[0]?.name;
    const step = steps.find((known) => known.name === name);
    const link = (/** @type {any} */ known) =>
      h(
        "a",
        { href: address(app, "aggregates", { step: known.name }), "aria-current": known === step && "true" },
        known.name,
      );
    show(links, steps.length > 0 && h("nav", { "aria-label": "Aggregates" }, steps.map(link)));
    show(search, step && searchOf(step));
    if (!step) {
      const why = "Only windows that all keys share can be read while they are open.";
      return show(list, hint(`The app has no aggregate ${name ? `${name} ` : ""}that can be shown here. ${why}`));
    }
    const { rows, next } = await rowsOf(step);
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
    const further = next !== null && address(app, "aggregates", { ...Object.fromEntries(query), after: next });
    show(list, shown, further && h("p", {}, h("a", { href: further }, "Further rows")));
  }

  return { content: [section("Open windows, as of the last commit", links, search, list)], refresh: paced(refresh) };
}
