// An app's overview: what is wrong, its books, its actors and its last hour.

import { call, get } from "./api.js";
import { chart } from "./chart.js";
import { h, show } from "./dom.js";
import { troublesOf } from "./troubles.js";
import {
  address,
  badge,
  booksOfSteps,
  button,
  choice,
  facts,
  grouped,
  healthOf,
  outcomeLine,
  Rates,
  section,
  toneOf,
} from "./widgets.js";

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
 * @param {import("./widgets.js").Place} place
 * @returns {import("./widgets.js").Page}
 */
export function overview({ app }) {
  const [troubles, books, flow] = [
    h("ul", { class: "troubles", "aria-label": "Health" }),
    h("div"),
    h("div", { class: "scroll" }),
  ];
  const [throughput, backlog, actions, outcome] = [h("div"), h("div"), h("div", { class: "actions" }), outcomeLine()];
  const rates = new Rates();
  const period = choice("Charts of the last", "minutes", [
    ["60", "hour"],
    ["15", "15 minutes"],
    ["2", "2 minutes"],
  ]);
  period.className = "inline";
  period.addEventListener("change", () => dispatchEvent(new Event("acted")));

  /** @type {(label: string, verb: string) => HTMLElement} */
  const order = (label, verb) =>
    button(label, app, outcome, async () => `The app is ${(await call("POST", ["apps", app, verb])).state}.`);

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

  async function refresh() {
    const routes = [["apps", app], ["actors"], ["lookups"], ["cluster"]];
    const [status, actors, segments, cluster] = await Promise.all(routes.map((route) => get(route)));
    // While no shard runs, there is no graph and no history. The list of problems says why.
    const isDown = cluster?.shards.every((/** @type {any} */ shard) => shard.app !== app || shard.cause);
    const [{ stages }, history] = isDown
      ? [{ stages: [] }, []]
      : await Promise.all([get(["apps", app, "graph"]), get(["apps", app, "history"])]);
    /** @type {(names: string[]) => any[]} */
    const named = (names) => actors.filter((/** @type {any} */ actor) => names.includes(actor.name.split("@")[0]));
    const own = named(["lookup-manager", ...stages.flatMap((/** @type {any} */ stage) => stage.actors)]);
    const items = troublesOf(status, own, segments, history, cluster).map(({ tone, text, page, query }) =>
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
    const figures = [...totals, ["Files committed", status.files.committed], ["Files failed", status.files.failed]];
    show(
      books,
      facts(
        "figures",
        figures.map(([name, number]) => [name, grouped(number)]),
      ),
      facts("facts", booksOfSteps(status.steps)),
    );
    show(
      actions,
      status.state === "paused" ? order("Resume", "resume") : order("Pause", "pause"),
      order("Reload", "reload"),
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
    content: [
      troubles,
      section("Books", books),
      section("Dataflow", flow),
      charts,
      period,
      section("Control", actions, outcome),
    ],
    refresh,
  };
}
