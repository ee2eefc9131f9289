// Editing one held reject, and writing rejects off.

import { post } from "./api.js";
import { h } from "./dom.js";
import { field, form, hint, plainButton, section, textsOf } from "./widgets.js";
import { booksOf, count } from "./words.js";

/** @typedef {import("./outcome.js").Result} Result */

const INTERRUPTED = "The work was interrupted. Do it again to finish it.";

/**
 * @param {any} amended
 * @returns {Result}
 */
function toldEdit({ edits, replayed, held_again, complete }) {
  if (!complete) return { tone: "warn", text: INTERRUPTED };
  if (edits.length === 0) return { tone: "warn", text: "Nothing was edited, because the record is no longer held." };
  const [again] = held_again;
  if (again || replayed.refused > 0) {
    const why = again
      ? `rejected again, as ${again.reasons.join(", ")}: ${again.detail}`
      : "refused by its destination";
    return { tone: "warn", text: `The record is edited, but was ${why}. It stays held, with the edit.` };
  }
  return { text: `Edited and replayed: ${booksOf(replayed.records, replayed.partial)}.` };
}

/**
 * @param {string} app
 * @param {any} record
 * @param {import("./outcome.js").Outcome} outcome
 * @param {() => void} close
 */
export function editorOf(app, record, outcome, close) {
  const isText = !record.raw_base64 && !record.raw.includes("\r");
  const text = h("textarea", { name: "raw", rows: 3, spellcheck: "false" }, record.raw);
  const fields = [
    isText && h("label", { class: "wide" }, "The whole record", text),
    field(isText ? "Or one field" : "Field", { name: "field", required: !isText }),
    field("Its new value", { name: "value" }),
    field("Why", { name: "note" }),
    field("Even if some sinks have taken it", { name: "force", type: "checkbox" }),
  ];

  /** @param {FormData} values */
  async function send(values) {
    const { field, note } = textsOf(values);
    const isRetyped = isText && text.value !== record.raw;
    if (isRetyped === (field !== "")) throw new Error("Change either the whole record or one field.");
    const content = isRetyped ? { raw: text.value } : { fields: { [field]: values.get("value") } };
    const request = { ...content, note, force: values.has("force") };
    const amended = await post(["apps", app, "rejects", "edit"], request, { id: record.id });
    close();
    return toldEdit(amended);
  }

  return section(
    `Edit the reject ${record.id}`,
    hint(`${record.step}: ${record.detail}`),
    form(fields, "Save and replay", (values, submit) => outcome.run(submit, () => send(values))),
    plainButton("Cancel", close),
  );
}

/**
 * @param {string} app
 * @param {import("./api.js").Query} selection
 * @param {string} what
 * @returns {Promise<Result | null>}
 */
export async function writeOff(app, selection, what) {
  const note = prompt(`Write off ${what} for good? That cannot be undone.\nSay why, for the ledger:`);
  if (note === null) return null;
  const { written_off, complete } = await post(["apps", app, "rejects", "write-off"], { note }, selection);
  const done = `Wrote off ${count(written_off, "reject")}.`;
  return { tone: complete && written_off > 0 ? "good" : "warn", text: complete ? done : `${done} ${INTERRUPTED}` };
}
