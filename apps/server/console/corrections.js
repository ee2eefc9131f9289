// Rates old calls again, shows what would differ, and sends the corrections.

import { access, call, get, post } from "./api.js";
import { h, show } from "./dom.js";
import { Outcome } from "./outcome.js";
import { address, paced } from "./page.js";
import { facts, field, form, hint, section, table, textsOf } from "./widgets.js";
import { count, grouped, listed, when } from "./words.js";

const MAX_LISTED = 20;

/**
 * @param {any} outline
 * @param {any} order the last one, whose choices are kept
 */
function fieldsOf({ segments, uncorrected_sinks }, order) {
  /** @type {(label: string, name: string, placeholder?: string) => Element} */
  const text = (label, name, placeholder) => field(label, { name, placeholder, value: String(order?.[name] ?? "") });
  /** @type {(label: string, name: string, value: string) => Element} */
  const box = (label, name, value) =>
    field(label, {
      type: "checkbox",
      name,
      value,
      checked: [order?.[name]].flat().some((it) => String(it).split("@")[0] === value),
    });
  const group = (/** @type {string} */ title, /** @type {Element[]} */ ...fields) =>
    h("fieldset", {}, h("legend", {}, title), fields);
  return [
    group(
      "Which calls; without a choice, all",
      text("Calls since", "calls_since", "such as 2026-03-10"),
      text("Calls before", "calls_until"),
      text("Their time field (--time)", "time", "the only timestamp"),
      text("Committed since", "since"),
      text("Committed before", "until"),
      text("File name", "file"),
    ),
    group(
      "What was wrong",
      ...segments.map((/** @type {string} */ name) => box(`The rows of ${name} (--lookup)`, "lookups", name)),
      box("The app, which has been edited since (--edited-app)", "edited_app", "true"),
    ),
    uncorrected_sinks.length > 0 &&
      group(
        "Sinks without corrections that may keep their rows (--leave)",
        ...uncorrected_sinks.map((/** @type {string} */ name) => box(name, "leave", name)),
      ),
  ];
}

/** @param {FormData} values */
function orderOf(values) {
  const { calls_since, calls_until, since, until, file, time } = textsOf(values);
  const given = Object.entries({ calls_since, calls_until, since, until, file }).filter(([, value]) => value !== "");
  const lookups = values.getAll("lookups");
  return {
    ...Object.fromEntries(given),
    time: time.split(/[ ,]+/).filter(Boolean),
    lookups,
    old_lookups: lookups.length === 0 && values.has("edited_app"),
    edited_app: values.has("edited_app"),
    leave: values.getAll("leave"),
  };
}

/**
 * An order in words. Two orders that do the same have the same words.
 * @param {any} order
 */
function described({ calls_since, calls_until, time, since, until, file, lookups, edited_app, leave }) {
  const calls = [
    calls_since && `since ${calls_since}`,
    calls_until && `before ${calls_until}`,
    time.length > 0 && `by ${time.join(" and ")}`,
    since && `committed since ${since}`,
    until && `committed before ${until}`,
    file && `in ${file}`,
  ].filter(Boolean);
  const causes = [
    ...lookups.map((/** @type {string} */ name) => `the rows of ${name.split("@")[0]}`),
    edited_app && "the edited app",
  ].filter(Boolean);
  return [
    calls.length > 0 ? `the calls ${calls.join(", ")}` : "all calls",
    causes.length > 0 && `with ${causes.join(" and ")}`,
    leave.length > 0 && `leaving ${leave.join(" and ")}`,
  ]
    .filter(Boolean)
    .join(", ");
}

/** @param {any} report */
function differencesOf({ first_unit, last_unit, lookups, sinks, held_before, held_after, has_steps, left_sinks }) {
  // A sink's name and counts stand only beside its first amount.
  const rows = Object.entries(sinks).flatMap(([name, sink]) =>
    sink.amounts.map((/** @type {any} */ amount, /** @type {number} */ at) => ({
      ...amount,
      ...(at === 0 && { name, sink }),
    })),
  );
  /** @type {(heading: string) => [string, (row: any) => string, string]} */
  const counted = (heading) => [heading, ({ sink }) => sink && grouped(sink[heading.toLowerCase()]), "number"];
  /** @type {(heading: string) => [string, (row: any) => string, string]} */
  const summed = (heading) => [heading, (row) => row[heading.toLowerCase()], "number"];
  return [
    table(
      [
        ["Sink", (row) => row.name],
        ...["Changed", "Added", "Removed"].map(counted),
        ["Amount", (row) => row.column, "prose"],
        ...["Old", "New", "Difference"].map(summed),
      ],
      rows,
      "No sink has corrections.",
    ),
    facts("facts", [
      ["Units rated again", `${first_unit} to ${last_unit}`],
      ["New lookup versions", listed(lookups)],
      ["Held rejects", held_before === held_after ? null : `from ${grouped(held_before)} to ${grouped(held_after)}`],
      ["Open windows and allowances", has_steps ? "are not in this table, and are brought up to date too" : null],
      ["Sinks that keep their rows", left_sinks.join(", ")],
    ]),
  ];
}

/**
 * @param {import("./page.js").Place} place
 * @returns {import("./page.js").Page}
 */
export function corrections({ app }) {
  const request = h("div");
  const last = h("div");
  const earlier = h("div");
  const outcome = new Outcome();
  const route = ["apps", app, "rerun"];
  const start = (/** @type {unknown} */ order) => post(route, order).then(() => null);
  const unitLink = (/** @type {number} */ unit) =>
    h("a", { href: address(app, "files", { unit: String(unit) }) }, `unit ${unit}`);

  /** @param {any} rerun */
  async function apply({ order, report }) {
    // With the versions of the dry run, whatever has been loaded since.
    const lookups = order.lookups.map((/** @type {string} */ name) =>
      name in report.lookups ? `${name}@${report.lookups[name]}` : name,
    );
    const note = prompt(`Send the corrections of ${described(order)}?\nSay why, for the ledger:`);
    return note === null ? null : start({ ...order, lookups, apply: true, note });
  }

  /**
   * @param {any} rerun
   * @param {any[]} units the corrections in the ledger
   */
  function verdictOf({ order, started_at, ended_at, report, cause }, units) {
    /** @type {(tone: string, ...text: import("./dom.js").Child[]) => Element} */
    const line = (tone, ...text) => h("p", { role: "status", class: `outcome ${tone}` }, text);
    const cancel = () => call("DELETE", route).then(() => null);
    if (!ended_at)
      return [
        line("warn", `It has been running since ${when(started_at)}.`),
        outcome.button("Cancel", "the rerun", cancel),
      ];
    if (cause) return [line("bad", `It failed at ${when(ended_at)}: ${cause}`)];
    if (!order.apply && units.some(({ unit }) => unit > report.last_unit))
      return [line("warn", "Corrections have committed since this dry run, so its figures are out of date.")];
    if (!order.apply) {
      const asked = request.querySelector("form");
      const button =
        asked && described(orderOf(new FormData(asked))) !== described(order)
          ? line("warn", "The form has changed since. Work out the corrections again to apply them.")
          : outcome.button("Apply", `the corrections of ${when(started_at)}`, () => apply({ order, report }));
      return [
        line("warn", `This was a dry run at ${when(started_at)}, and nothing has changed.`),
        ...differencesOf(report),
        button,
      ];
    }
    if (report.unit === null) return [line("good", "There was nothing to correct.")];
    const outputs = /** @type {any[]} */ (units.find(({ unit }) => unit === report.unit)?.outputs ?? []);
    const refused = outputs.reduce((sum, output) => sum + output.refused, 0);
    const rejects = h("a", { href: address(app, "rejects", { unit: report.unit }) }, "See rejects");
    return [
      line("good", "The corrections have committed as ", unitLink(report.unit), "."),
      refused > 0 && line("bad", `A destination refused ${count(refused, "row")} of them. `, rejects),
      ...differencesOf(report),
    ];
  }

  /** @type {any[]} */
  let units = [];
  /** @type {any} */
  let rerun = null;
  const showLast = () =>
    show(
      last,
      rerun && section("The last rerun", h("p", {}, `Of ${described(rerun.order)}.`), verdictOf(rerun, units)),
    );
  request.addEventListener("input", showLast);
  // The search goes through the whole ledger.
  const askForUnits = paced(async () => {
    ({ units } = await get(["apps", app, "files"], { outcome: "corrected", limit: MAX_LISTED }));
  });

  /** @param {import("./page.js").Moment} moment */
  async function refresh(moment) {
    const [outline, latest] = await Promise.all([get(["apps", app, "graph"]), get(route)]);
    await askForUnits({ ...moment, isForced: moment.isForced || latest?.ended_at !== rerun?.ended_at });
    rerun = latest;
    const dryRun = form(fieldsOf(outline, rerun?.order), "Work out the corrections", (values, submit) =>
      outcome.run(submit, async () => {
        if (!values.has("lookups") && !values.has("edited_app")) throw new Error("Tick what was wrong.");
        return start(orderOf(values));
      }),
    );
    const intro = hint(
      "This rates the chosen calls again, and shows what would differ. Nothing changes until you apply it.",
    );
    show(request, access.may_change && section("Rate again", intro, dryRun));
    showLast();
    const amountsOf = (/** @type {any} */ unit) =>
      Object.entries(unit.corrected ?? {}).map(
        ([sink, { amounts }]) => `${sink}: ${listed(Object.fromEntries(amounts))}\n`,
      );
    const list = table(
      [
        ["Unit", ({ unit }) => unitLink(unit)],
        ["Committed", (unit) => when(unit.committed_at)],
        ["Differences", amountsOf, "prose"],
        ["Note", (unit) => unit.note, "prose"],
      ],
      units,
      "The ledger has no corrections.",
    );
    show(earlier, list);
  }

  return { content: [request, outcome.element, last, section("Corrections in the ledger", earlier)], refresh };
}
