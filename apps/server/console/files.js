// The ledger, the files that wait or have failed, and the gaps in the senders' numbers.

import { get } from "./api.js";
import { h, show } from "./dom.js";
import { failuresOf } from "./failures.js";
import { Outcome } from "./outcome.js";
import { address, paced, placeOf, unitName } from "./page.js";
import { detailsOf } from "./unit.js";
import { asOf, badge, choice, field, hint, searchForm, section, table } from "./widgets.js";
import { count, grouped, when } from "./words.js";

const PAGE = 50;
const FEW_WAITING = 5;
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
      hint(`${count(senders.length - PAGE, "other sender")} with no more missing files than these.`),
  );
}

/** @param {{ files: any[], more: boolean }} waiting */
function waitingOf({ files, more }) {
  const list = table(
    [
      ["File", (file) => file.file, "prose"],
      ["Outcome", () => badge("waiting")],
      ["Source", (file) => file.source],
      ["Last changed", (file) => when(file.since)],
      ["Bytes", (file) => grouped(file.bytes), "number"],
    ],
    files.sort((one, other) => one.file.localeCompare(other.file)),
    "",
  );
  return [h("h3", {}, "Not read yet"), list, more && hint("More files are waiting."), h("h3", {}, "In the ledger")];
}

/**
 * @param {string} app
 * @param {any[]} units
 * @param {any[]} failed
 * @param {string} whereEmpty
 */
function ledgerOf(app, units, failed, whereEmpty) {
  const unmended = new Set(failed.filter((file) => file.replaced_in === null).map(unitName));
  // A member of an archive is mended through its archive.
  const isOpen = (/** @type {any} */ unit) =>
    unmended.has(unitName(unit)) || failed.some((file) => unit.file?.startsWith(`${file.file}/`));
  const outcomeOf = (/** @type {any} */ unit) =>
    badge(unit.outcome === "failed" && !isOpen(unit) ? "failed, nothing to mend" : unit.outcome.replace("_", " "));
  /** @type {[string, (unit: any) => string, string][]} */
  const books = ["Read", "Passed", "Filtered", "Rejected", "Duplicate"].map((name) => [
    name,
    (unit) => grouped(unit.records[name.toLowerCase()]),
    "number",
  ]);
  return table(
    [
      ["Unit", (unit) => h("a", { href: address(app, "files", placeOf(unit)) }, unitName(unit)), "number"],
      ["Committed", (unit) => when(unit.committed_at)],
      ["File", (unit) => [unit.file, unit.cause && h("div", { class: "faint" }, unit.cause)], "prose"],
      ["Outcome", outcomeOf],
      ...books,
    ],
    units,
    whereEmpty,
    unitName,
  );
}

/**
 * @param {import("./page.js").Place} place
 * @returns {import("./page.js").Page}
 */
export function files({ app, query }) {
  const details = h("div");
  const failures = h("div", { class: "stack" });
  const gaps = h("div");
  const waitingList = h("div");
  const list = h("div");
  const outcome = new Outcome();
  const wanted = Object.fromEntries(query);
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

  async function refresh() {
    const file = wanted.file && !/[*?]/.test(wanted.file) ? `*${wanted.file}*` : wanted.file;
    const couldWait = ["outcome", "until", "unit", "before"].every((name) => !wanted[name]);
    // A file moves from one list to the next, so in this order it is in at least one of them.
    const waiting = couldWait
      ? await get(["apps", app, "files", "waiting"], { file, shard: wanted.shard, limit: file ? PAGE : FEW_WAITING })
      : { files: [] };
    const { units, next } = await get(["apps", app, "files"], { ...wanted, file, limit: PAGE });
    const [failed, senders] = await Promise.all([
      get(["apps", app, "files", "failed"], { shard: wanted.shard }),
      get(["apps", app, "senders"]),
    ]);
    show(waitingList, waiting.files.length > 0 && waitingOf(waiting));
    show(
      list,
      ledgerOf(app, units, failed.files, waiting.files.length > 0 ? "Nothing yet." : "The ledger has no such unit."),
      next !== null && h("p", {}, h("a", { href: address(app, "files", { ...wanted, before: next }) }, "Older units")),
      asOf(),
    );
    const unit = wanted.unit && units.length === 1 && units[0];
    const isIts = (/** @type {any} */ file) => unitName(file) === unitName(unit);
    show(details, unit && detailsOf(app, unit, failed.files.find(isIts)));
    show(failures, failuresOf(app, failed, outcome));
    show(gaps, senders.length > 0 && sendersOf(senders));
  }

  const ledger = section("Ledger", searchForm(app, "files", fields), waitingList, list);
  return { content: [details, outcome.element, failures, gaps, ledger], refresh: paced(refresh) };
}
