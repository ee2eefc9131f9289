// Finds records, and tells what became of each.

import { get } from "./api.js";
import { h, show } from "./dom.js";
import { address, paced } from "./page.js";
import { asOf, facts, field, hint, searchForm, section } from "./widgets.js";
import { count, listed, when } from "./words.js";

/** @typedef {import("./dom.js").Child} Child */

const PAGE = 20;
/** Keeps a traced field apart from the page's own parameters. */
const FIELD = "field.";

/** @param {Record<string, unknown>} values */
const valuesOf = (values) =>
  h(
    "code",
    {},
    Object.entries(values)
      .map(([name, value]) => `${name}=${value ?? "NULL"}`)
      .join("  "),
  );

/** @param {any} row */
function placeOfRow({ sink, file, written_in, refused_in_unit, refusal }) {
  if (refusal) return `${sink}, whose destination has refused it: ${refusal}`;
  if (written_in === null) return `${sink}, gathered for a file that is not written yet`;
  if (file) return `${sink}: ${file}`;
  return refused_in_unit > 0 ? `${sink}, whose destination refused ${refused_in_unit} of the unit's rows` : sink;
}

/**
 * @param {string} app
 * @param {any} it
 * @returns {[string, Child]}
 */
function eventOf(app, it) {
  const both = (/** @type {Child[]} */ ...parts) =>
    h(
      "div",
      {},
      parts.map((part) => h("div", {}, part)),
    );
  switch (it.event) {
    case "edited":
      return ["Edited", both(h("del", {}, it.before.raw), h("ins", {}, it.after.raw))];
    case "filtered":
      return ["Filtered by", it.step];
    case "branched":
      return ["Sent to", it.stream];
    case "unread":
      return ["Ended in", `${it.stream}, which nothing reads`];
    case "rejected":
      return ["Rejected by", `${it.step}, as ${it.reason}: ${it.detail}`];
    case "taken":
      return ["Taken by", it.step];
    case "reversed":
      return ["Reversed in", both(it.sink, valuesOf(it.values))];
    case "row":
      return ["Row in", both(placeOfRow(it), valuesOf(it.values))];
    case "duplicate": {
      const href = it.of && address(app, "trace", { unit: it.of.unit, record: it.of.record });
      const original = it.of
        ? h("a", { href }, `record ${it.of.record} of unit ${it.of.unit}`)
        : "a record that the trail does not have";
      return ["Duplicate", h("span", {}, `in ${it.step}, of `, original)];
    }
    default:
      return ["Unknown", "The trail does not have what this unit did with it."];
  }
}

/**
 * @param {string} app
 * @param {any} record
 */
function storyOf(app, { unit, record, emitted_by, file, fields, story }) {
  const dated = (/** @type {any} */ { segment, version, since, until }) =>
    /** @type {[string, Child]} */ ([
      "Lookups",
      `${segment} ${version}, only for calls${since ? ` from ${since}` : ""}${until ? ` until ${until}` : ""}`,
    ]);
  const partOf = (/** @type {any} */ { unit, committed_at, action, note, lookups, dated_lookups, events }) => [
    h(
      "h3",
      {},
      `${action.replace("_", " ")} in `,
      h("a", { href: address(app, "files", { unit }) }, `unit ${unit}`),
      committed_at && ` at ${when(committed_at)}`,
    ),
    facts("facts", [
      ["Note", note],
      ["Lookups", listed(lookups)],
      ...dated_lookups.map(dated),
      ...events.map((/** @type {any} */ event) => eventOf(app, event)),
    ]),
  ];
  const title = emitted_by
    ? `Row ${record} that ${emitted_by} emitted in unit ${unit}`
    : `Record ${record} of ${file ?? `unit ${unit}`}`;
  return section(title, h("p", {}, valuesOf(fields)), story.flatMap(partOf));
}

/**
 * @param {import("./page.js").Place} place
 * @returns {import("./page.js").Page}
 */
export function trace({ app, query }) {
  const search = h("div");
  const stories = h("div", { class: "stack" });

  /** @param {string[]} traced */
  function searchOf(traced) {
    /** @type {(label: string, name: string, placeholder?: string) => Element} */
    const input = (label, name, placeholder) => field(label, { name, placeholder, value: query.get(name) });
    const fields = [
      traced.map((name) => input(name, FIELD + name)),
      input("Calls since", "since", "such as 2026-03-01"),
      input("Until", "until"),
      input("Unit", "unit"),
      input("Record", "record"),
    ];
    return h("div", { "data-key": String(traced) }, searchForm(app, "trace", fields));
  }

  async function refresh() {
    const { traced_fields } = await get(["apps", app, "graph"]);
    if (!traced_fields)
      return show(
        search,
        hint("The app keeps no trail. Give it a section such as ", h("code", {}, "trace: { by: [caller] }"), "."),
      );
    show(search, searchOf(traced_fields));
    if (query.size === 0) return show(stories, hint("Give a value of any field, or a unit."));
    const where = [...query].flatMap(([name, value]) =>
      name.startsWith(FIELD) ? `${name.slice(FIELD.length)}=${value}` : [],
    );
    const { since, until, unit, record } = Object.fromEntries(query);
    const found = await get(["apps", app, "trace"], { where, since, until, unit, record, limit: PAGE });
    const range = (/** @type {any} */ { first, last }) => (first === last ? first : `${first} to ${last}`);
    const scope = `Units searched: ${found.searched.map(range).join(", ") || "none"}. The last unit is ${found.last_unit}.`;
    const summary = found.more
      ? `These are the newest ${PAGE} records. Narrow the search to see others.`
      : `Found ${count(found.records.length, "record")}.`;
    show(
      stories,
      h("div", {}, h("p", {}, `${summary} ${scope}`), asOf()),
      found.records.map((/** @type {any} */ record) => storyOf(app, record)),
    );
  }

  return { content: [section("Find a record", search), stories], refresh: paced(refresh) };
}
