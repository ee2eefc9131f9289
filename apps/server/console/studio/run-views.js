// What a run of the debugger has found: the rows after each step, or one record's way.

import { h } from "../dom.js";
import { datum, hint, plainButton, rowsTable, table } from "../widgets.js";
import { count, grouped } from "../words.js";

/** @typedef {(file: string, number: number) => void} Follow */

/**
 * @param {{ file: string | null, record: number | null }} row
 * @param {Follow} follow
 */
function originOf({ file, record }, follow) {
  if (file === null || record === null) return null;
  const name = `Follow record ${record} of ${file}`;
  return plainButton(`#${record}`, () => follow(file, record), { "aria-label": name, title: name, "data-key": name });
}

/**
 * @param {any[]} steps
 * @param {Follow} follow
 */
export function stepsView(steps, follow) {
  const rejectsOf = (/** @type {any} */ { reason, count, first }) => [
    h("p", { class: "outcome bad" }, `${grouped(count)} rejected as ${reason}`),
    table(
      [
        ["From", (reject) => originOf(reject, follow)],
        ["Detail and record", ({ detail, raw }) => [`${detail}\n`, h("code", { class: "faint" }, raw)], "prose"],
      ],
      /** @type {any[]} */ (first),
      "",
    ),
  ];
  return steps.map(({ name, title, computed, sample, rejects }) =>
    h(
      "details",
      { open: true, "data-key": name },
      h("summary", {}, title, sample && `: ${count(sample.count, "row")}`),
      sample?.count > 0 && rowsTable(sample, computed, (row) => originOf(row, follow), ""),
      sample?.count > sample?.rows.length && hint(`These are the first ${sample.rows.length}.`),
      rejects.flatMap(rejectsOf),
    ),
  );
}

/** @param {any} stage */
function stageView({ title, fate, rows, rejects }) {
  const fieldsOf = (/** @type {any[]} */ row) =>
    table(
      [
        ["Field", ({ name, is_new }) => (is_new ? h("strong", {}, name) : name)],
        ["Value", ({ value, is_new }) => (is_new ? h("ins", {}, datum(value)) : datum(value)), "prose"],
      ],
      row,
      "",
    );
  const rejectOf = (/** @type {any} */ { reason, detail, raw }) =>
    h("p", { class: "outcome bad" }, `It is rejected as ${reason}: ${detail}\n`, h("code", {}, raw));
  return [h("h3", {}, title, fate && `: ${fate}`), ...rejects.map(rejectOf), ...rows.map(fieldsOf)];
}

/**
 * @param {any} way
 * @param {number} at the stage that is shown
 * @param {(at: number) => void} goTo
 * @param {Follow} follow
 */
export function wayView({ file, record, records, stages }, at, goTo, follow) {
  // A disabled button would lose the focus.
  /** @type {(label: string, isPossible: boolean, click: () => void) => Element} */
  const control = (label, isPossible, click) =>
    plainButton(label, () => isPossible && click(), {
      "data-key": `${label} ${file} ${record} ${at}`,
      class: !isPossible && "idle",
    });
  const stageButton = (/** @type {any} */ { name }, /** @type {number} */ its) =>
    plainButton(name, () => goTo(its), { "aria-current": its === at && "step", "data-key": `${its} ${name}` });
  return [
    h(
      "p",
      {},
      record === null ? "A row that a step has emitted." : `Record ${record} of ${grouped(records)} in ${file}.`,
    ),
    h(
      "div",
      { class: "actions" },
      control("Step back", at > 0, () => goTo(at - 1)),
      control("Step on", at + 1 < stages.length, () => goTo(at + 1)),
      record !== null && control("Previous record", record > 1, () => follow(file, record - 1)),
      record !== null && control("Next record", record < records, () => follow(file, record + 1)),
    ),
    h("div", { class: "actions way" }, stages.map(stageButton)),
    h("div", {}, stages[at] ? stageView(stages[at]) : hint("The record has reached no step.")),
  ];
}
