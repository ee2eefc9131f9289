// What the pages are made of.

import { h } from "./dom.js";
import { address, go } from "./page.js";
import { timeOfDay } from "./words.js";

/** @typedef {import("./dom.js").Child} Child */

/** @type {Record<string, string>} */
const TONES = {
  running: "good",
  committed: "good",
  up: "good",
  joining: "warn",
  leaving: "warn",
  starting: "warn",
  waiting: "warn",
  paused: "warn",
  restarting: "warn",
  duplicate: "warn",
  WARN: "warn",
  stalled: "bad",
  stopped: "bad",
  failed: "bad",
  lost: "bad",
  unowned: "bad",
  ERROR: "bad",
};

/** The attributes of a field that takes the name of a step or a test case. */
export const AS_NAME = { pattern: "[A-Za-z0-9_][A-Za-z0-9_\\-]*", title: "Use only letters, digits, _ and -." };

/** @param {string} word */
export const toneOf = (word) => TONES[word] ?? "";

/** @param {string} word */
export const badge = (word) => h("span", { class: `badge ${toneOf(word)}` }, word);

/** @param {{ state: string, stalled: boolean, waits_for?: string | null }} actor */
export function healthOf({ state, stalled, waits_for }) {
  if (stalled) return "stalled";
  return waits_for ? "waiting" : state;
}

/** @param {unknown} value of a record */
export const datum = (value) => (value === null ? h("span", { class: "faint" }, "NULL") : String(value));

/** @param {...(Child | Child[])} children */
export const hint = (...children) => h("p", { class: "faint" }, ...children);

/** For an answer that is not repeated at each refresh. */
export const asOf = () => hint(`As of ${timeOfDay()}.`);

/**
 * @param {string} title
 * @param {...(Child | Child[])} children
 */
export const section = (title, ...children) => h("section", {}, h("h2", {}, title), ...children);

/**
 * A column is its heading, its cell for a row, and perhaps the class `number` or `prose`.
 * @template Row
 * @param {[string, (row: Row) => Child | Child[], string?][]} columns
 * @param {Row[]} rows
 * @param {string} whereEmpty
 * @param {(row: any) => string} [keyOf] keeps a row's links and buttons under the focus when other rows come
 */
export function table(columns, rows, whereEmpty, keyOf) {
  if (rows.length === 0) return hint(whereEmpty);
  const head = h(
    "tr",
    {},
    columns.map(([heading, , kind]) => h("th", { scope: "col", class: kind }, heading)),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      { "data-key": keyOf?.(row) },
      columns.map(([heading, cell, kind]) => h("td", { class: kind, "data-heading": heading }, cell(row))),
    ),
  );
  const hasProse = columns.some(([, , kind]) => kind === "prose");
  return h(
    "div",
    { class: hasProse ? "scroll cards" : "scroll" },
    h("table", {}, h("thead", {}, head), h("tbody", {}, body)),
  );
}

/**
 * Entries without a value are left out.
 * @param {"facts" | "figures"} kind
 * @param {[string, Child][]} entries
 */
export function facts(kind, entries) {
  const pairs = entries
    .filter(([, value]) => value != null && value !== "")
    .map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]);
  return h("dl", { class: kind }, kind === "figures" ? pairs.map((pair) => h("div", {}, pair)) : pairs.flat());
}

/**
 * A stream's rows. The fields that its step has computed come first, where they are seen without scrolling.
 * @param {{ fields: { name: string, type: string }[], rows: any[] }} sample
 * @param {string[]} computed
 * @param {(row: any) => Child} origin
 * @param {string} whereEmpty
 */
export function rowsTable({ fields, rows }, computed, origin, whereEmpty) {
  // A step that computes most of its fields, as an aggregate does, has put them into a good order itself.
  const hasFew = computed.length <= fields.length / 2;
  const isNew = (/** @type {string} */ name) => hasFew && computed.includes(name);
  /** @type {[string, (row: any) => Child, string][]} */
  const columns = fields.map(({ name, type }, at) => [
    name,
    (row) => datum(row.values[at]),
    `${/^(int|float|decimal)/.test(type) ? "number" : ""} ${isNew(name) ? "new" : ""}`,
  ]);
  columns.sort(([one], [other]) => Number(isNew(other)) - Number(isNew(one)));
  return table([["From", origin], ...columns], rows, whereEmpty);
}

/**
 * A button that changes nothing on the server.
 * @param {string} label
 * @param {() => unknown} click
 * @param {import("./dom.js").Attributes} attributes
 */
export const plainButton = (label, click, attributes = {}) =>
  h("button", { type: "button", "data-key": label, click, ...attributes }, label);

/**
 * @param {string} label
 * @param {import("./dom.js").Attributes} attributes
 */
export function field(label, attributes) {
  const input = h("input", { autocomplete: "off", spellcheck: "false", ...attributes });
  return attributes.type === "checkbox" ? h("label", { class: "inline" }, input, label) : h("label", {}, label, input);
}

/**
 * @param {string} label
 * @param {string} name
 * @param {[string, string][]} options each a value and its text
 * @param {string | null} chosen
 */
export function choice(label, name, options, chosen = null) {
  return h(
    "label",
    {},
    label,
    h(
      "select",
      { name },
      options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
    ),
  );
}

/**
 * @param {(Child | Child[])[]} fields
 * @param {string} label of its button
 * @param {(values: FormData, button: HTMLButtonElement) => unknown} send
 */
export function form(fields, label, send) {
  // The second click of a double click may land on a form that has taken the place of the first.
  const click = (/** @type {any} */ event) => event.detail > 1 && event.preventDefault();
  const submit = h("button", { click }, label);
  const element = h("form", {}, ...fields, submit);
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    send(new FormData(element), submit);
  });
  return element;
}

/**
 * A form whose values go into the page's address.
 * @param {string} app
 * @param {string} page
 * @param {(Child | Child[])[]} fields
 * @param {Record<string, string>} kept the parts of the address that stay
 */
export function searchForm(app, page, fields, kept = {}, label = "Search") {
  return form(fields, label, (values) => go(address(app, page, { ...kept, ...textsOf(values) })));
}

/**
 * A form's values, without the spaces that come along when text is pasted.
 * @param {FormData} values
 */
export const textsOf = (values) => Object.fromEntries([...values].map(([name, value]) => [name, String(value).trim()]));
