// An app's overview: what is wrong, its books, its actors and its last hour.

import { access, get } from "./api.js";
import { chart } from "./chart.js";
import { controls } from "./controls.js";
import { h, show } from "./dom.js";
import { address, paced, Rates, refreshNow } from "./page.js";
import { troublesOf } from "./troubles.js";
import { badge, choice, facts, healthOf, hint, section, toneOf } from "./widgets.js";
import { booksOfSteps, grouped } from "./words.js";

const SLOW_MS = 1000;

/** @type {Record<string, string>} */
const ROLES = {
  ingestion: "Sources",
  chain: "Chains",
  sequencer: "Order",
  context: "Context",
  sink: "Sinks",
  checkpointer: "Commit",
  publisher: "Publish",
};

/**
 * In a cluster each shard has every actor. They are drawn as one, with the worst state among them.
 * @param {any[]} actors
 */
function combined(actors) {
  /** @type {Map<string, any>} */
  const all = new Map();
  for (const actor of actors) {
    const name = actor.name.split("@")[0];
    const known = all.get(name) ?? { state: "running", records: 0, queue: 0 };
    const worse = healthOf(known) === "running" ? actor : known;
    all.set(name, { ...worse, name, records: known.records + actor.records, queue: known.queue + actor.queue });
  }
  return [...all.values()];
}

/**
 * @param {import("./page.js").Place} place
 * @returns {import("./page.js").Page}
 */
export function overview({ app }) {
  const [troubles, books, flow] = [
    h("ul", { class: "troubles", "aria-label": "Health" }),
    h("div"),
    h("div", { class: "scroll" }),
  ];
  const throughput = h("div");
  const backlog = h("div");
  const rates = new Rates();
  const period = choice("Charts of the last", "minutes", [
    ["60", "hour"],
    ["15", "15 minutes"],
    ["2", "2 minutes"],
  ]);
  period.className = "inline";
  period.addEventListener("change", refreshNow);

  /** What still waits for an operator. Each is null while it is not known. */
  const open = { failed: /** @type {any[] | null} */ (null), rejects: /** @type {any} */ (null) };
  const askForFailed = paced(async () => {
    open.failed = (await get(["apps", app, "files", "failed"]).catch(() => null))?.files ?? null;
  });
  const askForRejects = paced(async () => {
    open.rejects = await get(["apps", app, "rejects"]).catch(() => null);
  });

  /** @param {any} actor */
  function node(actor) {
    const name = actor.name.startsWith(`${app}.`)
      ? actor.name.slice(app.length + 1).replace(/^(ingestion|sink|publisher)\./, "")
      : "checkpointer";
    const figures = h(
      "small",
      {},
      badge(healthOf(actor)),
      h("span", {}, `${rates.of(actor.name, actor.records)}, queue ${grouped(actor.queue)}`),
    );
    return h(
      "a",
      { class: `node ${toneOf(healthOf(actor))}`, href: address(app, "actors"), title: actor.name },
      name,
      figures,
    );
  }

  /** @param {any[]} hour */
  function draw(hour) {
    const since = Date.parse(hour.at(-1)?.at) - 60_000 * Number(period.querySelector("select")?.value);
    const history = hour.filter((moment) => Date.parse(moment.at) >= since);
    const times = history.map((moment) => Date.parse(moment.at));
    const perSecond = (/** @type {string} */ total) =>
      history.slice(1).map((moment, at) => ((moment[total] - history[at][total]) * 1000) / (times[at + 1] - times[at]));
    const lines = [
      { name: "read", tone: "", values: perSecond("read") },
      { name: "rejected", tone: "bad", values: perSecond("rejected") },
    ];
    show(throughput, chart(times.slice(1), lines));
    show(
      backlog,
      chart(times, [{ name: "waiting", tone: "warn", values: history.map((moment) => moment.backlog_files) }]),
    );
  }

  /** @param {import("./page.js").Moment} moment */
  async function refresh(moment) {
    const { status } = moment;
    const routes = [["actors"], ["lookups"], ["cluster"]];
    const [actors, segments, cluster] = await Promise.all(routes.map((route) => get(route)));
    // While no shard runs, there is no graph and no history. The list of problems says why.
    const isDown = cluster?.shards.every((/** @type {any} */ shard) => shard.app !== app || shard.cause);
    const [{ stages, holds_rejects, segments: used }, history] = isDown
      ? [{ stages: [], segments: [] }, []]
      : await Promise.all([get(["apps", app, "graph"]), get(["apps", app, "history"])]);
    /** @type {(names: string[]) => any[]} */
    const named = (names) => actors.filter((/** @type {any} */ actor) => names.includes(actor.name.split("@")[0]));
    const own = named(["lookup-manager", ...stages.flatMap((/** @type {any} */ stage) => stage.actors)]);
    const ownSegments = segments.filter((/** @type {any} */ segment) => used.includes(segment.name));
    // These may have to read a lot, and must not hold up the rest of the page.
    const asked = [
      status.files.failed > 0 && askForFailed(moment),
      holds_rejects &&
        troublesOf({ app: status, history }).some(({ page }) => page === "rejects") &&
        askForRejects(moment),
    ];
    await Promise.race([Promise.all(asked), new Promise((resolve) => setTimeout(resolve, SLOW_MS))]);
    const items = troublesOf({ app: status, actors: own, segments: ownSegments, history, cluster, ...open }).map(
      ({ tone, text, page, query }) =>
        h("li", { class: tone }, text, " ", page && h("a", { href: address(app, page, query) }, `See ${page}`)),
    );
    show(
      troubles,
      items.length > 0 ? items : h("li", { class: "good" }, badge("running"), " Nothing needs attention."),
    );
    const totals = ["read", "passed", "filtered", "rejected", "duplicate"].map((name) => [
      `Records ${name}`,
      status.records[name],
    ]);
    if (status.partial > 0) totals.push(["Passed only in part", status.partial]);
    if (status.given_up > 0) totals.push(["Rejects given up", status.given_up]);
    if (status.replayed.passed > 0) totals.push(["Passed in a replay", status.replayed.passed]);
    const figures = [...totals, ["Files committed", status.files.committed], ["File failures", status.files.failed]];
    show(
      books,
      facts(
        "figures",
        figures.map(([name, number]) => [name, grouped(number)]),
      ),
      facts("facts", booksOfSteps(status.steps)),
      !access.is_cluster &&
        hint(
          "Each record counts as it was first read. For the books after replays and corrections, ",
          h("a", { href: address(app, "reconciliation", { since: "1970-01-01" }) }, "see the reconciliation"),
          ".",
        ),
    );
    const columns = stages.map((/** @type {any} */ stage) =>
      h("div", { class: "stage" }, h("h3", {}, ROLES[stage.role]), combined(named(stage.actors)).map(node)),
    );
    show(flow, h("div", { class: "stages" }, columns));
    draw(history);
  }

  const charts = h(
    "div",
    { class: "pair" },
    section("Records a second", throughput),
    section("Backlog, in files", backlog),
  );
  return {
    content: [controls(app), troubles, section("Books", books), section("Dataflow", flow), charts, period],
    refresh,
  };
}
