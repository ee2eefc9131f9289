// What came in, went out and is held, and whether that balances.

import { get } from "./api.js";
import { h, show } from "./dom.js";
import { address, paced } from "./page.js";
import { asOf, field, hint, searchForm, section, table } from "./widgets.js";
import { count, grouped, when } from "./words.js";

/** @type {Record<string, string>} */
const SIGNS = { opening: "opening:", in: "+", out: "−", closing: "closing:" };

/** @param {{ account: string, name: string | null }} account */
const titleOf = ({ account, name }) => (account === "emitted" ? `rows of ${name}` : `${account} ${name ?? ""}`.trim());

/**
 * Amounts stay the text that the server has sent, since a JavaScript number would round them.
 * @param {any} figures
 * @param {string} measure
 */
function amountOf({ measures, without_value }, measure) {
  if (!(measure in measures)) return measure in without_value ? "–" : "";
  return measure in without_value ? `${measures[measure]} (${without_value[measure]} without)` : measures[measure];
}

/** @param {any} report */
function accountsOf({ accounts, measures }) {
  const rows = accounts.flatMap((/** @type {any} */ account) => [
    { label: h("strong", {}, titleOf(account)) },
    ...account.lines.map((/** @type {any} */ line) => ({
      label: `  ${SIGNS[line.side]} ${line.movement.replaceAll("_", " ")} ${line.place}`,
      figures: line,
    })),
    ...(account.missing ? [{ label: h("span", { class: "outcome bad" }, "  missing"), figures: account.missing }] : []),
  ]);
  return table(
    [
      ["Account", (row) => row.label],
      ["Count", ({ figures }) => figures && grouped(figures.count), "number"],
      ...measures.map((/** @type {string} */ measure) => [
        measure,
        (/** @type {any} */ { figures }) => figures && amountOf(figures, measure),
        "number",
      ]),
    ],
    /** @type {any[]} */ (rows),
    "No unit has committed in this time.",
  );
}

/**
 * @param {import("./page.js").Place} place
 * @returns {import("./page.js").Page}
 */
export function reconciliation({ app, query }) {
  const verdict = h("ul", { class: "troubles" });
  const accounts = h("div");
  const wanted = query.size > 0 ? Object.fromEntries(query) : { day: "today" };

  async function refresh() {
    const report = await get(["apps", app, "reconciliation"], wanted);
    const { since, until, units, first_unit, last_unit, failed_files, duplicate_files } = report;
    const discrepancy = (/** @type {any} */ it) => {
      const amounts = Object.keys(it.missing.measures).map((name) => `, ${name} ${amountOf(it.missing, name)}`);
      const unit = h("a", { href: address(app, "files", { unit: it.unit }) }, `unit ${it.unit}`);
      return h(
        "li",
        { class: "bad" },
        "At ",
        unit,
        `, ${titleOf(it)} is missing ${it.missing.count}${amounts.join("")}.`,
      );
    };
    show(
      verdict,
      h(
        "li",
        { class: report.balances ? "good" : "bad" },
        report.balances ? "The books balance." : "The books do not balance.",
      ),
      report.discrepancies.map(discrepancy),
    );
    const numbers = units > 0 ? ` (${first_unit} to ${last_unit})` : "";
    const range = `From ${when(since) ?? "the start of the ledger"} to ${when(until) ?? "now"}`;
    show(
      accounts,
      h("p", {}, `${range}: ${count(units, "unit")}${numbers}.`),
      failed_files + duplicate_files > 0 &&
        hint(
          `The accounts leave out ${count(failed_files, "failed attempt")} to read a file, and ${count(duplicate_files, "duplicate file")}. `,
          h("a", { href: address(app, "files") }, "See which files are still to mend"),
        ),
      report.notes.map((/** @type {string} */ note) => hint(note)),
      accountsOf(report),
      asOf(),
    );
  }

  const day = searchForm(
    app,
    "reconciliation",
    [field("Day", { name: "day", value: wanted.day, placeholder: "such as 2026-03-01" })],
    {},
    "Show the day",
  );
  const range = [
    field("Since", { name: "since", value: query.get("since"), placeholder: "such as 30d" }),
    field("Until", { name: "until", value: query.get("until") }),
  ];
  const choices = h("div", { class: "actions" }, day, searchForm(app, "reconciliation", range, {}, "Show the range"));
  return {
    content: [section("By the time of the commit", choices), verdict, section("Accounts", accounts)],
    refresh: paced(refresh),
  };
}
