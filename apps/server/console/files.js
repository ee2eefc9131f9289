// The ledger, and the gaps in the senders' numbers.

import { call, get } from "./api.js";
import { h, show } from "./dom.js";
import {
  address,
  badge,
  booksOf,
  booksOfSteps,
  button,
  choice,
  count,
  facts,
  field,
  form,
  grouped,
  outcomeLine,
  placeOf,
  section,
  table,
  unitName,
  when,
} from "./widgets.js";

const PAGE = 50;
const OUTCOMES = [
  "committed",
  "duplicate",
  "failed",
  "replayed",
  "flushed",
  "received",
  "expired",
  "edited",
  "written_off",
  "corrected",
];

/** @param {Record<string, unknown>} map */
const listed = (map) =>
  Object.entries(map)
    .map(([name, value]) => `${name} ${value}`)
    .join(", ");

/**
 * What an operator has edited, written off or corrected in this unit.
 * @param {{ edits?: any[], written_off?: any[], corrected?: Record<string, any> }} unit
 */
const changesOf = ({ edits = [], written_off = [], corrected = {} }) => [
  ...edits.slice(0, PAGE).flatMap(({ id, before, after }) => [
    [`${id} before`, h("code", {}, before.raw)],
    [`${id} after`, h("code", {}, after.raw)],
  ]),
  ["More edits", edits.length > PAGE ? grouped(edits.length - PAGE) : null],
  ...written_off.map(({ step, records }) => ["Written off", `${count(records, "reject")} of ${step}`]),
  ...Object.entries(corrected).map(([sink, { changed, added, removed, amounts }]) => [
    `Corrected ${sink}`,
    listed({ changed, added, removed, ...Object.fromEntries(amounts) }),
  ]),
];

/**
 * @param {string} app
 * @param {any} unit
 * @param {Element} outcome
 */
function detailsOf(app, unit, outcome) {
  async function retry() {
    const { files, blocked } = await call("POST", ["apps", app, "files", "retry"], placeOf(unit));
    if (blocked.length > 0)
      throw new Error("The file was not moved, because a file of the same name is waiting in the input.");
    return files.length > 0 ? "It will be tried again." : "It is no longer among the failed files.";
  }
  const [rejects, origin] = [listed(unit.rejects), { unit: unit.of_unit, shard: unit.of_shard ?? unit.shard }];
  return section(
    `Unit ${unitName(unit)}`,
    facts("facts", [
      ["File", unit.file],
      ["Source", unit.source],
      ["Cause", unit.cause],
      ["Of unit", unit.of_unit && h("a", { href: address(app, "files", placeOf(origin)) }, unitName(origin))],
      ["Books", booksOf(unit.records, unit.partial)],
      ...booksOfSteps(unit.steps),
      ["Given up", listed(unit.given_up)],
      ["Note", unit.note],
      ...changesOf(unit),
      ["Handed on", unit.handed_on > 0 ? count(unit.handed_on, "record") : null],
      ["Rejects", rejects && h("a", { href: address(app, "rejects", placeOf(unit)) }, rejects)],
      ["Bytes", unit.bytes === null ? null : grouped(unit.bytes)],
      ["Checksum", unit.checksum],
      ["Lookup versions", listed(unit.lookups)],
      ...unit.outputs.map((/** @type {any} */ { sink, file, rows, refused }) => [
        `To ${sink}`,
        [count(rows, "row"), refused > 0 && `${grouped(refused)} of them refused`, file].filter(Boolean).join(", "),
      ]),
    ]),
    unit.outcome === "failed" && button("Try again", `unit ${unit.unit}`, outcome, retry),
  );
}

/** @param {any[]} senders */
function sendersOf(senders) {
  const gap = (/** @type {any} */ { first, last }) => (first === last ? first : `${first} to ${last}`);
  const list = table(
    [
      ["Source", (sender) => sender.source],
      ["Sender", (sender) => sender.sender],
      ["Last file", (sender) => when(sender.last_file_at)],
      ["Last number", (sender) => sender.last_number, "number"],
      ["Missing", (sender) => grouped(sender.missing_files), "number"],
      ["Gaps", (sender) => sender.gaps.map(gap).join(", "), "prose"],
    ],
    senders.sort((one, other) => other.missing_files - one.missing_files).slice(0, PAGE),
    "",
  );
  return section(
    "Senders and sequence gaps",
    list,
    senders.length > PAGE &&
      h(
        "p",
        { class: "faint" },
        `${count(senders.length - PAGE, "other sender")} with no more missing files than these.`,
      ),
  );
}

/**
 * @param {import("./widgets.js").Place} place
 * @returns {import("./widgets.js").Page}
 */
export function files({ app, query }) {
  const [list, details, gaps, outcome, wanted] = [
    h("div"),
    h("div"),
    h("div"),
    outcomeLine(),
    Object.fromEntries(query),
  ];
  const fields = [
    field("File name", { name: "file", type: "search", value: wanted.file }),
    choice(
      "Outcome",
      "outcome",
      [["", "any"], ...OUTCOMES.map((word) => /** @type {[string, string]} */ ([word, word.replace("_", " ")]))],
      wanted.outcome,
    ),
    field("Since", { name: "since", placeholder: "12h or 2026-03-01", value: wanted.since }),
    field("Until", { name: "until", value: wanted.until }),
  ];
  const search = form(fields, "Search", (values) => {
    location.hash = address(
      app,
      "files",
      Object.fromEntries([...values].map(([name, value]) => [name, String(value).trim()])),
    );
  });
  // A search may go through the whole ledger, so it is not repeated.
  let isDue = true;

  async function refresh() {
    // Do not replace the rows while one of them has the keyboard focus.
    if (!isDue || list.contains(document.activeElement)) return;
    const file = wanted.file && !/[*?]/.test(wanted.file) ? `*${wanted.file}*` : wanted.file;
    /** @type {[{ units: any[], next: string | null }, any[]]} */
    const [{ units, next }, senders] = await Promise.all([
      get(["apps", app, "files"], { ...wanted, file, limit: PAGE }),
      get(["apps", app, "senders"]),
    ]);
    isDue = query.size === 0;
    const books = ["Read", "Passed", "Filtered", "Rejected", "Duplicate"].map(
      (name) =>
        /** @type {[string, (unit: any) => string, string]} */ ([
          name,
          (unit) => grouped(unit.records[name.toLowerCase()]),
          "number",
        ]),
    );
    const shown = table(
      [
        ["Unit", (unit) => h("a", { href: address(app, "files", placeOf(unit)) }, unitName(unit)), "number"],
        ["Committed", (unit) => when(unit.committed_at)],
        ["File", (unit) => [unit.file, unit.cause && h("div", { class: "outcome bad" }, unit.cause)], "prose"],
        ["Outcome", (unit) => badge(unit.outcome.replace("_", " "))],
        ...books,
      ],
      units,
      "The ledger has no such unit.",
    );
    show(
      list,
      shown,
      next !== null && h("p", {}, h("a", { href: address(app, "files", { ...wanted, before: next }) }, "Older units")),
    );
    show(details, wanted.unit && units.length === 1 ? detailsOf(app, units[0], outcome) : null);
    show(gaps, senders.length > 0 && sendersOf(senders));
  }

  return { content: [details, outcome, gaps, section("Ledger", search, list)], refresh };
}
