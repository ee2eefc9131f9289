// Changes a segment in two steps: a preview of what would change, and then that change and no other.

import { call } from "./api.js";
import { h } from "./dom.js";
import { datum, hint, table } from "./widgets.js";
import { count, grouped } from "./words.js";

/** @typedef {import("./outcome.js").Result} Result */
/**
 * A request to the route of a segment. `check` runs before it is sent.
 * @typedef {object} Change
 * @property {string} method
 * @property {string[]} route
 * @property {import("./api.js").Query} [query]
 * @property {File} [body]
 * @property {Record<string, string>} [headers]
 * @property {() => Promise<void>} [check]
 */

/** @param {{ rows: number, keys: string[] } | undefined} undone */
export function toldUndone(undone) {
  if (!undone) return "";
  const named = undone.keys.slice(0, 10);
  const more = undone.rows > named.length ? "; ..." : "";
  return ` (undoes earlier changes to ${count(undone.rows, "row")}: ${named.join("; ")}${more})`;
}

/** @param {any} tried */
function counted({ rows, preview: { added, changed, removed }, not_found }) {
  const parts = Object.entries({ added, changed, removed }).map(([what, number]) => `${grouped(number)} ${what}`);
  return `${count(rows, "row")}: ${parts.join(", ")}${not_found > 0 ? `, ${grouped(not_found)} not found` : ""}`;
}

/** @param {{ fields: string[], rows: any[], added: number, changed: number, removed: number }} preview */
function changesOf({ fields, rows, added, changed, removed }) {
  const kindOf = (/** @type {any} */ { before, after }) => (before && after ? "changed" : before ? "removed" : "added");
  /** @type {(at: number) => (row: any) => import("./dom.js").Child[]} */
  const cell =
    (at) =>
    ({ before, after }) => {
      if (before && after && before[at] === after[at]) return [datum(after[at])];
      return [
        before && h("del", {}, datum(before[at])),
        before && after && " → ",
        after && h("ins", {}, datum(after[at])),
      ];
    };
  /** @type {[string, (row: any) => import("./dom.js").Child[]][]} */
  const columns = fields.map((name, at) => [name, cell(at)]);
  return [
    rows.length > 0 && table([["Change", kindOf], ...columns], rows, ""),
    rows.length > 0 && rows.length < added + changed + removed && hint("These are the first rows of each kind."),
  ];
}

/**
 * Gives the preview, with a button that makes the change.
 * @param {string} segment
 * @param {Change} change
 * @param {import("./outcome.js").Outcome} outcome
 * @param {() => number} currentVersion
 * @returns {Promise<Result>}
 */
export async function preview(segment, { method, route, query, body, headers, check }, outcome, currentVersion) {
  /** @type {(more: import("./api.js").Query, condition?: Record<string, string>) => Promise<any>} */
  const send = async (more, condition) => {
    await check?.();
    return call(
      method,
      ["lookups", segment, ...route],
      { ...query, ...more },
      { body, headers: { ...headers, ...condition } },
    );
  };
  const tried = await send({ dry_run: true });
  const holds = () => currentVersion() <= tried.version;
  const { added, changed, removed } = tried.preview;
  // A first load makes a version even without rows, which the apps wait for.
  if (added + changed + removed === 0 && tried.version > 0)
    return { tone: "warn", text: `Nothing would change in ${segment}. It would have ${counted(tried)}.`, holds };

  async function apply() {
    const loaded = await send({}, { "if-match": `"${tried.version}"` });
    const { version, undone } = loaded;
    // The segment's own file or query may have changed since the preview. An update also counts the rows that it has
    // overwritten with the same values.
    const made = method === "PATCH" ? tried : { ...loaded, preview: { ...loaded, changed: loaded.replaced } };
    const text = `${segment} is at version ${version}, with ${counted(made)}${toldUndone(undone)}.`;
    return { text, holds: () => currentVersion() <= version };
  }
  const summary = `Nothing has changed yet. ${segment} would have ${counted(tried)}${toldUndone(tried.undone)}.`;
  const button = outcome.button("Make these changes", "", apply);
  return {
    tone: "warn",
    text: [summary, h("div", { class: "plain" }, changesOf(tried.preview), h("p", {}, button))],
    holds,
  };
}
