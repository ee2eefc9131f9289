// What the pages are made of.

import { h, show } from "./dom.js";

/** @typedef {import("./dom.js").Child} Child */
/**
 * What a page is told: the app, and the rest of its address.
 * @typedef {{ app: string, query: URLSearchParams }} Place
 * What a page returns: its content, and a function that refreshes the content.
 * @typedef {{ content: Child[], refresh?: () => Promise<void> }} Page
 */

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

/** @param {number} number */
export const grouped = (number) => Math.round(number).toLocaleString("en-US");

/** @param {number} number */
export const brief = (number) => number.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 });

/**
 * @param {number} number
 * @param {string} noun
 */
export const count = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;

/**
 * In UTC, as the log and the output have it.
 * @param {string | null} time
 */
export const when = (time) => time && `${time.slice(0, 10)} ${time.slice(11, 19)}Z`;

/** @param {number} seconds */
export function span(seconds) {
  if (seconds < 120) return count(seconds, "second");
  return seconds < 7200 ? count(Math.floor(seconds / 60), "minute") : count(Math.floor(seconds / 3600), "hour");
}

/** @param {string} word */
export const toneOf = (word) => TONES[word] ?? "";

/** @param {string} word */
export const badge = (word) => h("span", { class: `badge ${toneOf(word)}` }, word);

/** @param {{ state: string, stalled: boolean }} actor */
export const healthOf = (actor) => (actor.stalled ? "stalled" : actor.state);

/** @typedef {{ unit: number | string, shard?: string | null }} Unit In a cluster, each shard numbers its own. */

/** @param {Unit} unit */
export const placeOf = ({ unit, shard }) => ({ unit: String(unit), shard: shard ?? "" });

/** @param {Unit} unit */
export const unitName = ({ unit, shard }) => (shard ? `${shard} ${unit}` : String(unit));

/** @param {unknown} value of a record */
export const datum = (value) => (value === null ? h("span", { class: "faint" }, "NULL") : String(value));

/**
 * @param {string} app
 * @param {string} page
 * @param {Record<string, string>} query
 */
export function address(app, page, query = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== ""));
  return `#/${app}/${page}${search.size > 0 ? `?${search}` : ""}`;
}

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
 */
export function table(columns, rows, whereEmpty) {
  if (rows.length === 0) return h("p", { class: "faint" }, whereEmpty);
  const head = h(
    "tr",
    {},
    columns.map(([heading, , kind]) => h("th", { scope: "col", class: kind }, heading)),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      {},
      columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row))),
    ),
  );
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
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

/** @param {Record<string, number>} books */
export function booksOf({ read, passed, filtered, rejected, duplicate }, partial = 0, verb = "read") {
  const parts = Object.entries({ passed, filtered, rejected, duplicate }).map(
    ([name, number]) => `${grouped(number)} ${name}`,
  );
  if (partial > 0) parts[0] += ` (${grouped(partial)} only in part)`;
  return `${grouped(read)} ${verb} = ${parts.join(" + ")}`;
}

/**
 * A label and the books of each step that has emitted rows.
 * @param {Record<string, any>} steps
 * @returns {[string, string][]}
 */
export function booksOfSteps(steps) {
  return Object.entries(steps)
    .filter(([, { rows }]) => rows.read > 0)
    .map(([step, { rows, partial, incomplete }]) => [
      `Rows of ${step}`,
      booksOf(rows, partial, "emitted") + (incomplete > 0 ? `; ${grouped(incomplete)} incomplete` : ""),
    ]);
}

/** The element that shows an action's result. A screen reader announces it. */
export const outcomeLine = () => h("p", { role: "status", class: "outcome" });

/**
 * Runs an action unless its control is still busy, and shows what it answers or why it has failed.
 * @param {Element} control
 * @param {Element} outcome
 * @param {() => Promise<Child>} action
 */
export async function act(control, outcome, action) {
  if (control.ariaDisabled === "true") return;
  control.ariaDisabled = "true";
  show(outcome);
  try {
    show(outcome, await action());
    outcome.className = "outcome good";
  } catch (error) {
    const isUnanswered = error instanceof TypeError;
    show(
      outcome,
      isUnanswered
        ? "The server has not answered, so this may or may not have been done."
        : /** @type {Error} */ (error).message,
    );
    outcome.className = "outcome bad";
  }
  control.ariaDisabled = null;
  dispatchEvent(new Event("acted"));
}

/**
 * @param {string} label
 * @param {string} subject what it acts on, for those who cannot see its row
 * @param {Element} outcome
 * @param {() => Promise<Child>} action
 */
export function button(label, subject, outcome, action) {
  const name = `${label} ${subject}`;
  /** @type {HTMLButtonElement} */
  const element = h(
    "button",
    { type: "button", "aria-label": name, "data-key": name, click: () => act(element, outcome, action) },
    label,
  );
  return element;
}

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
  const submit = h("button", {}, label);
  const element = h("form", {}, ...fields, submit);
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    send(new FormData(element), submit);
  });
  return element;
}

/** Works out a rate from a total that is read again and again. Files make totals jump, so it looks back a while. */
export class Rates {
  static WINDOW_MS = 10_000;
  /** @type {Map<string, [number, number][]>} */
  #readings = new Map();

  /**
   * Per second, as text.
   * @param {string} name
   * @param {number} total
   */
  of(name, total) {
    const now = performance.now();
    const earlier = (this.#readings.get(name) ?? []).filter(([at, its]) => now - at <= Rates.WINDOW_MS && its <= total);
    this.#readings.set(name, [...earlier, [now, total]]);
    return earlier.length === 0 ? "…/s" : `${brief(((total - earlier[0][1]) * 1000) / (now - earlier[0][0]))}/s`;
  }
}
