// The rejected records that can still be replayed.

import { call, get } from "./api.js";
import { h, show } from "./dom.js";
import { address, booksOf, button, count, grouped, outcomeLine, placeOf, section, table, unitName } from "./widgets.js";

const PAGE = 100;

/**
 * @param {import("./widgets.js").Place} place
 * @returns {import("./widgets.js").Page}
 */
export function rejects({ app, query }) {
  const [reasons, records, outcome] = [h("div"), h("div"), outcomeLine()];
  const [unit, shard, reason] = ["unit", "shard", "reason"].map((name) => query.get(name) ?? "");
  // Counting reads all that is held, so it is repeated only after a replay.
  let isDue = true;

  /** @param {string} reason */
  async function replay(reason) {
    if (
      !confirm(
        `Send the records that were rejected as ${reason} through the app again? Those that pass now reach its output.`,
      )
    )
      return null;
    const { records, partial, refused, handed_on, unfit, complete } = await call(
      "POST",
      ["apps", app, "rejects", "replay"],
      {
        unit,
        shard,
        reason,
      },
    );
    isDue = true;
    const notes = [
      handed_on > 0 && `${grouped(handed_on)} more have gone on to other shards.`,
      refused > 0 && `${grouped(refused)} were refused by their destination, and are held.`,
      unfit > 0 && `${grouped(unfit)} no longer fit the app, and stay held.`,
      !complete && "The replay was interrupted. Replay again to finish it.",
    ];
    return [`Replayed: ${booksOf(records, partial)}.`, ...notes].filter(Boolean).join(" ");
  }

  async function refresh() {
    if (!isDue) return;
    /** @type {[{ reasons: Record<string, number> }, { records: any[], more: boolean }]} */
    const [held, listed] = await Promise.all([
      get(["apps", app, "rejects"], { unit, shard }),
      get(["apps", app, "rejects", "records"], { unit, shard, reason, limit: PAGE }),
    ]);
    isDue = false;
    const byReason = table(
      [
        [
          "Reason",
          ([name]) =>
            h(
              "a",
              {
                href: address(app, "rejects", { unit, shard, reason: name }),
                "aria-current": name === reason && "true",
              },
              name,
            ),
        ],
        ["Held", ([, number]) => grouped(number), "number"],
        ["Action", ([name]) => button("Replay", name, outcome, () => replay(name))],
      ],
      Object.entries(held.reasons).sort((one, other) => other[1] - one[1]),
      "No rejected record is held. Duplicates are never held.",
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
      ],
      listed.records,
      "There are none.",
    );
    show(reasons, byReason);
    show(
      records,
      shown,
      listed.more &&
        h("p", { class: "faint" }, `These are ${count(listed.records.length, "record")} of the newest files.`),
    );
  }

  const content = [
    section(unit ? `By reason, in unit ${unitName({ unit, shard })}` : "By reason", reasons, outcome),
    section(reason ? `Rejected as ${reason}` : "Records", records),
  ];
  return { content, refresh };
}
