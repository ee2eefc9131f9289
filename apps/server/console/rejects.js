// The rejected records that can still be replayed.

import { editorOf, writeOff } from "./amend.js";
import { access, call, get } from "./api.js";
import { h, show } from "./dom.js";
import { Outcome } from "./outcome.js";
import { address, paced, placeOf, unitName } from "./page.js";
import { asOf, field, searchForm, section, table } from "./widgets.js";
import { booksOf, count, grouped } from "./words.js";

const PAGE = 100;

/**
 * @param {any} replayed
 * @returns {import("./outcome.js").Result}
 */
function toldReplay({ records, partial, refused, handed_on, unfit, complete }) {
  const again = records.rejected + partial;
  const notes = [
    again > 0 && `${count(again, "record")} failed again, and ${again === 1 ? "stays" : "stay"} held.`,
    refused > 0 && `${grouped(refused)} were refused by their destination, and are held.`,
    unfit > 0 && `${grouped(unfit)} no longer fit the app, and stay held.`,
    !complete && "The replay was interrupted. Replay again to finish it.",
  ].filter(Boolean);
  const sent = handed_on > 0 ? ` ${grouped(handed_on)} more have gone on to other shards.` : "";
  const text = [`Replayed: ${booksOf(records, partial)}.${sent}`, ...notes].join(" ");
  return { tone: notes.length > 0 ? "warn" : "good", text };
}

/**
 * @param {import("./page.js").Place} place
 * @returns {import("./page.js").Page}
 */
export function rejects({ app, query }) {
  const reasons = h("div");
  const editor = h("div");
  const records = h("div");
  const outcome = new Outcome();
  const { unit = "", shard = "", reason = "", text = "", file = "", after } = Object.fromEntries(query);
  const searched = { unit, shard, text, file };
  const selection = { ...searched, file: file && !/[*?]/.test(file) ? `*${file}*` : file };
  const mayAmend = !access.is_cluster && access.may_change;

  /** @param {string} reason */
  async function replay(reason) {
    const question = `Send the records that were rejected as ${reason} through the app again?`;
    if (!confirm(`${question} Those that pass now reach its output.`)) return null;
    return toldReplay(await call("POST", ["apps", app, "rejects", "replay"], { ...selection, reason }));
  }

  /** @param {[string, number]} entry */
  const actionsOfReason = ([reason]) => [
    outcome.button("Replay", reason, () => replay(reason)),
    mayAmend &&
      outcome.button("Write off", `all ${reason}`, () =>
        writeOff(app, { ...selection, reason }, `all of these records that were rejected as ${reason}`),
      ),
  ];

  /** @param {string} id */
  async function edit(id) {
    const [record] = (await get(["apps", app, "rejects", "records"], { id })).records;
    if (!record) throw new Error("That record is no longer held.");
    editor.replaceChildren(editorOf(app, record, outcome, () => editor.replaceChildren()));
    /** @type {HTMLElement | null} */ (editor.querySelector("textarea, input"))?.focus();
    return null;
  }

  /** @param {any} record */
  const actionsOfRecord = ({ id, file, raw }) => [
    mayAmend && outcome.button("Edit", id, () => edit(id)),
    mayAmend &&
      outcome.button("Write off", id, () =>
        writeOff(app, { id }, `the reject ${id}${file ? ` of ${file}` : ""} (${(raw ?? "").slice(0, 200)})`),
      ),
  ];

  async function refresh() {
    /** @type {[{ reasons: Record<string, number> }, { records: any[], next: string | null }]} */
    const [held, listed] = await Promise.all([
      get(["apps", app, "rejects"], selection),
      get(["apps", app, "rejects", "records"], { ...selection, reason, after, limit: PAGE }),
    ]);
    const link = (/** @type {string} */ name) =>
      h(
        "a",
        { href: address(app, "rejects", { ...searched, reason: name }), "aria-current": name === reason && "true" },
        name,
      );
    const byReason = table(
      [
        ["Reason", ([name]) => link(name)],
        ["Held", ([, number]) => grouped(number), "number"],
        [access.may_change ? "Action" : "", actionsOfReason],
      ],
      Object.entries(held.reasons).sort((one, other) => other[1] - one[1]),
      Object.values(searched).some(Boolean)
        ? "No such record is held. A reject is no longer held once it has passed a replay, or was written off."
        : "No rejected record is held. Duplicates are never held.",
      ([name]) => name,
    );
    const shown = table(
      [
        ["File", (record) => h("a", { href: address(app, "files", placeOf(record)) }, record.file ?? "(none)")],
        ["Record", (record) => record.record ?? (record.given_out_by && `row of ${record.given_out_by}`), "number"],
        ["Reason", (record) => record.reasons.join(", ")],
        [
          "Detail and original record",
          (record) => [
            `${record.step}: ${record.detail}\n`,
            h("code", { class: "faint" }, record.raw_base64 ? `base64 ${record.raw_base64}` : record.raw),
          ],
          "prose",
        ],
        [mayAmend ? "Action" : "", actionsOfRecord],
      ],
      listed.records,
      "There are none.",
      (record) => `${record.shard} ${record.cursor}`,
    );
    /** @type {(label: string, after: string) => Element} */
    const page = (label, after) => h("a", { href: address(app, "rejects", { ...searched, reason, after }) }, label);
    const pages = [after && page("Newest rejects", ""), listed.next && page("Older rejects", listed.next)];
    show(reasons, byReason, asOf());
    show(records, shown, h("nav", { "aria-label": "Pages of rejects" }, pages.filter(Boolean)));
  }

  const fields = [
    field("Record or detail contains", { name: "text", type: "search", value: text }),
    field("File name", { name: "file", type: "search", value: file }),
  ];
  const content = [
    section(
      unit ? `By reason, in unit ${unitName({ unit, shard })}` : "By reason",
      searchForm(app, "rejects", fields, { unit, shard, reason }),
      reasons,
    ),
    outcome.element,
    editor,
    section(reason ? `Rejected as ${reason}` : "Records", records),
  ];
  return { content, refresh: paced(refresh) };
}
