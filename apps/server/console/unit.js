// One unit of the ledger.

import { h } from "./dom.js";
import { address, placeOf, unitName } from "./page.js";
import { facts, section } from "./widgets.js";
import { booksOf, booksOfSteps, count, grouped, listed } from "./words.js";

const MAX_EDITS = 50;

/**
 * What an operator has edited, written off or corrected in this unit.
 * @param {{ edits?: any[], written_off?: any[], corrected?: Record<string, any> }} unit
 */
const changesOf = ({ edits = [], written_off = [], corrected = {} }) => [
  ...edits.slice(0, MAX_EDITS).flatMap(({ id, before, after }) => [
    [`${id} before`, h("code", {}, before.raw)],
    [`${id} after`, h("code", {}, after.raw)],
  ]),
  ["More edits", edits.length > MAX_EDITS ? grouped(edits.length - MAX_EDITS) : null],
  ...written_off.map(({ step, records }) => ["Written off", `${count(records, "reject")} of ${step}`]),
  ...Object.entries(corrected).map(([sink, { changed, added, removed, amounts }]) => [
    `Corrected ${sink}`,
    listed({ changed, added, removed, ...Object.fromEntries(amounts) }),
  ]),
];

/**
 * @param {string} app
 * @param {any} unit
 * @param {any} [failure] the unit's entry among the failed files
 */
export function detailsOf(app, unit, failure) {
  const rejects = listed(unit.rejects);
  const origin = { unit: unit.of_unit, shard: unit.of_shard ?? unit.shard };
  // A record that a replay rejects again is still held under the unit that read it.
  const holder = ["replayed", "edited"].includes(unit.outcome) ? origin : unit;
  return section(
    `Unit ${unitName(unit)}`,
    facts("facts", [
      ["File", unit.file],
      ["Source", unit.source],
      ["Outcome", unit.outcome.replace("_", " ")],
      ["Cause", unit.cause],
      ["The file is now", unit.outcome === "failed" ? (failure?.path ?? "not among the failed files") : null],
      ["Of unit", unit.of_unit && h("a", { href: address(app, "files", placeOf(origin)) }, unitName(origin))],
      ["Books", booksOf(unit.records, unit.partial)],
      ...booksOfSteps(unit.steps),
      ["Given up", listed(unit.given_up)],
      ["Note", unit.note],
      ...changesOf(unit),
      ["Handed on", unit.handed_on > 0 ? count(unit.handed_on, "record") : null],
      ["Rejects", rejects && h("a", { href: address(app, "rejects", placeOf(holder)) }, rejects)],
      ["Bytes", unit.bytes === null ? null : grouped(unit.bytes)],
      ["Checksum", unit.checksum],
      ["Lookup versions", listed(unit.lookups)],
      ...unit.outputs.map((/** @type {any} */ { sink, file, rows, refused }) => [
        `To ${sink}`,
        [count(rows, "row"), refused > 0 && `${grouped(refused)} of them refused`, file].filter(Boolean).join(", "),
      ]),
    ]),
  );
}
