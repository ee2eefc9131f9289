// The segments: their versions, a load, and a key to try.

import { access, checkUnchanged, get } from "./api.js";
import { h, show } from "./dom.js";
import { preview, toldUndone } from "./lookup-change.js";
import { Outcome } from "./outcome.js";
import { address } from "./page.js";
import { choice, datum, facts, field, form, hint, section, table } from "./widgets.js";
import { grouped, when } from "./words.js";

/** @typedef {(change: import("./lookup-change.js").Change) => Promise<import("./outcome.js").Result>} Propose */

/** @type {Record<string, [string, ...string[]]>} */
const ROUTES = { replace: ["PUT"], update: ["PATCH"], delete: ["POST", "delete"] };
/** @type {Record<string, string>} */
const ENCODINGS = { gz: "gzip", zst: "zstd" };

/**
 * @param {any} segment
 * @param {Outcome} outcome
 * @param {Propose} propose
 */
function uploader({ name, version, source }, outcome, propose) {
  const chooser = field("File", { name: "file", type: "file", required: true });
  const force = field("Even if it shrinks the segment", { name: "force", type: "checkbox" });
  const kinds = /** @type {[string, string][]} */ ([
    ["update", "add or overwrite"],
    ["replace", "replace all"],
    ["delete", "are removed"],
  ]);
  const query = () => ({ force: force.querySelector(":checked") !== null });

  /** @param {FormData} values */
  function load(values) {
    const body = /** @type {File} */ (values.get("file"));
    const [method, ...route] = ROUTES[String(values.get("kind"))];
    const headers = { "content-encoding": ENCODINGS[body.name.split(".").pop()?.toLowerCase() ?? ""] ?? "identity" };
    const check = () =>
      checkUnchanged(body).catch((error) => {
        // Otherwise the browser would not notice that the same file is chosen again.
        /** @type {HTMLInputElement} */ (chooser.querySelector("input")).value = "";
        throw error;
      });
    return propose({ method, route, query: query(), body, headers, check });
  }

  const fields = [chooser, choice("Its rows", "kind", kinds, version === 0 ? "replace" : "update"), force];
  const upload = form(fields, "Load", (values, submit) => outcome.run(submit, () => load(values)));
  // A preview is of the file and the choices that it was made with.
  upload.addEventListener("change", () => outcome.say(null));
  const refresh = () => propose({ method: "POST", route: ["refresh"], query: query() });
  return section(
    `Load ${name}`,
    hint("You see what would change before anything does."),
    upload,
    source && outcome.button(`Load from its ${source}`, "", refresh),
    outcome.element,
  );
}

/**
 * @param {string} segment
 * @param {{ name: string, key: string[], dated: boolean }} store
 * @param {() => number} currentVersion
 */
function prober(segment, { name, key, dated }, currentVersion) {
  const outcome = new Outcome();
  const fields = [
    key.map((part) => field(part, { name: "key" })),
    dated && field("Valid at", { name: "at", placeholder: "now" }),
  ];

  /**
   * @param {FormData} asked
   * @returns {Promise<import("./outcome.js").Result>}
   */
  async function find(asked) {
    const typed = asked.getAll("key").map(String);
    const ask = (/** @type {string[]} */ key) =>
      get(["lookups", segment, name], { key, at: asked.get("at")?.toString() });
    const versionThen = currentVersion();
    // A key may really have spaces around it, but more likely they came with pasting it.
    const found = await ask(typed)
      .catch(() => ask(typed.map((part) => part.trim())))
      .catch((error) => (error.status === 404 ? error : Promise.reject(error)));
    if (found instanceof Error)
      return { tone: "warn", text: found.message, holds: () => currentVersion() === versionThen };
    const values = facts(
      "facts",
      Object.entries(found.values).map(([field, value]) => [field, datum(value)]),
    );
    return { text: [`Found in version ${found.version}.`, values], holds: () => currentVersion() <= found.version };
  }

  return section(
    `Try a key in ${name}`,
    form(fields, "Look up", (values, submit) => outcome.run(submit, () => find(values))),
    outcome.element,
  );
}

/**
 * @param {any} segment
 * @param {Outcome} outcome
 * @param {Propose} propose
 */
function versionsOf({ version: current, history }, outcome, propose) {
  /** @param {any} past */
  function action({ version, kept }) {
    if (version === current) return "in use";
    const rollBack = () => propose({ method: "POST", route: ["rollback"], query: { to: version } });
    return kept && outcome.button("Roll back", `to version ${version}`, rollBack);
  }
  return table(
    [
      ["Version", (past) => past.version, "number"],
      ["Loaded", (past) => when(past.loaded_at)],
      ["By", (past) => `${past.action}, ${past.origin}${toldUndone(past.undone)}`, "prose"],
      ["Rows", (past) => grouped(past.rows), "number"],
      ["Added", (past) => grouped(past.added), "number"],
      ["Replaced", (past) => grouped(past.replaced), "number"],
      ["Removed", (past) => grouped(past.removed), "number"],
      ["", action],
    ],
    /** @type {any[]} */ (history).sort((one, other) => other.version - one.version),
    "This segment has not been loaded yet. Upload a file with all of its rows.",
  );
}

/**
 * @param {import("./page.js").Place} place
 * @returns {import("./page.js").Page}
 */
export function lookups({ app, query }) {
  const list = h("div");
  const versions = h("div");
  const tools = h("div", { class: "stack" });
  const loadOutcome = new Outcome();
  const rollbackOutcome = new Outcome();
  /** @type {any} */
  let chosen;
  const currentVersion = () => chosen?.version ?? 0;
  /** @type {(outcome: Outcome) => Propose} */
  const proposer = (outcome) => (change) => preview(chosen.name, change, outcome, currentVersion);

  async function refresh() {
    /** @type {any[]} */
    const segments = await get(["lookups"]);
    const name = query.get("segment") ?? segments[0]?.name;
    chosen = segments.find((segment) => segment.name === name);
    /** @type {(segment: any, what: string) => string} */
    const ofStores = (segment, what) =>
      grouped(segment.stores.reduce((/** @type {number} */ sum, /** @type {any} */ store) => sum + store[what], 0));
    const shown = table(
      [
        [
          "Segment",
          (segment) =>
            h(
              "a",
              {
                href: address(app, "lookups", { segment: segment.name }),
                "aria-current": segment === chosen && "true",
              },
              segment.name,
            ),
        ],
        ["Version", (segment) => segment.version, "number"],
        ["Rows", (segment) => grouped(segment.rows), "number"],
        [
          "Loaded",
          (segment) =>
            segment.loading ? `${segment.loading.stage}, ${segment.loading.percent}%` : when(segment.loaded_at),
        ],
        ["Hits", (segment) => ofStores(segment, "hits"), "number"],
        ["Misses", (segment) => ofStores(segment, "misses"), "number"],
        ["Last error", (segment) => segment.last_error, "prose"],
      ],
      segments,
      "No app of this server has lookups.",
    );
    show(list, shown, name && !chosen && hint(`This server has no segment ${name}.`));
    if (!chosen) return show(versions);
    if (!tools.hasChildNodes()) {
      const probers = chosen.stores.map((/** @type {any} */ store) => prober(name, store, currentVersion));
      show(tools, access.may_change && uploader(chosen, loadOutcome, proposer(loadOutcome)), probers);
    }
    const history = versionsOf(await get(["lookups", name]), rollbackOutcome, proposer(rollbackOutcome));
    show(versions, section(`Versions of ${name}`, history));
  }

  return { content: [section("Segments", list), tools, versions, rollbackOutcome.element], refresh };
}
