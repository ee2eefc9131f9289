// The segments: their versions, a load, and a key to try.

import { call, get } from "./api.js";
import { h, show } from "./dom.js";
import {
  act,
  address,
  button,
  choice,
  count,
  datum,
  facts,
  field,
  form,
  grouped,
  outcomeLine,
  section,
  table,
  when,
} from "./widgets.js";

/** @type {Record<string, [string, ...string[]]>} */
const ROUTES = { replace: ["PUT"], update: ["PATCH"], delete: ["POST", "delete"] };
/** @type {Record<string, string>} */
const ENCODINGS = { gz: "gzip", zst: "zstd" };

/** @param {{ rows: number, keys: string[] } | undefined} undone */
function toldUndone(undone) {
  if (!undone) return "";
  const named = undone.keys.slice(0, 10);
  const more = undone.rows > named.length ? "; ..." : "";
  return ` (undoes earlier changes to ${count(undone.rows, "row")}: ${named.join("; ")}${more})`;
}

/** @param {any} loaded */
function told({ segment, version, rows, added, replaced, removed, undone, dry_run }) {
  const changes = `${count(rows, "row")}: ${grouped(added)} added, ${grouped(replaced)} replaced, ${grouped(removed)} removed${toldUndone(undone)}.`;
  return dry_run
    ? `${segment} would have ${changes} Nothing has changed.`
    : `${segment} is at version ${version}, with ${changes}`;
}

/** @param {string} segment */
function uploader(segment) {
  const outcome = outcomeLine();
  const fields = [
    field("File", { name: "file", type: "file", required: true }),
    choice("Its rows", "kind", [
      ["update", "add or overwrite"],
      ["replace", "replace all"],
      ["delete", "are removed"],
    ]),
    field("Only check it", { name: "dry_run", type: "checkbox" }),
    field("Even if it shrinks the segment", { name: "force", type: "checkbox" }),
  ];
  /** @param {FormData} values */
  async function send(values) {
    const [body, [method, ...route]] = [/** @type {File} */ (values.get("file")), ROUTES[String(values.get("kind"))]];
    const headers = { "content-encoding": ENCODINGS[body.name.split(".").pop()?.toLowerCase() ?? ""] ?? "identity" };
    return told(
      await call(
        method,
        ["lookups", segment, ...route],
        { dry_run: values.has("dry_run"), force: values.has("force") },
        { body, headers },
      ),
    );
  }
  return section(
    "Upload",
    form(fields, "Load", (values, submit) => act(submit, outcome, () => send(values))),
    outcome,
  );
}

/**
 * @param {string} segment
 * @param {{ name: string, key: string[], dated: boolean }} store
 */
function prober(segment, { name, key, dated }) {
  const outcome = h("div", { role: "status" });
  const fields = [
    key.map((part) => field(part, { name: "key" })),
    dated && field("Valid at", { name: "at", placeholder: "now" }),
  ];
  /** @param {FormData} asked */
  async function find(asked) {
    const { version, values } = await get(["lookups", segment, name], {
      key: asked.getAll("key").map(String),
      at: asked.get("at")?.toString(),
    });
    return h(
      "div",
      {},
      `Found in version ${version}.`,
      facts(
        "facts",
        Object.entries(values).map(([field, value]) => [field, datum(value)]),
      ),
    );
  }
  return section(
    `Try a key in ${name}`,
    form(fields, "Look up", (values, submit) => act(submit, outcome, () => find(values))),
    outcome,
  );
}

/**
 * @param {any} segment
 * @param {Element} outcome
 */
function versionsOf({ name, version: current, history }, outcome) {
  /** @param {number} to */
  async function rollBack(to) {
    if (!confirm(`Go back to the rows of version ${to} of ${name}? Every later unit will see them.`)) return null;
    return told(await call("POST", ["lookups", name, "rollback"], { to }, { headers: { "if-match": `"${current}"` } }));
  }
  /** @param {any} past */
  function action({ version, kept }) {
    if (version === current) return "in use";
    return kept && button("Roll back", `from ${current} to version ${version}`, outcome, () => rollBack(version));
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
      ["Action", action],
    ],
    /** @type {any[]} */ (history).sort((one, other) => other.version - one.version),
    "This segment has not been loaded yet. Upload a file with all of its rows.",
  );
}

/**
 * @param {import("./widgets.js").Place} place
 * @returns {import("./widgets.js").Page}
 */
export function lookups({ app, query }) {
  const [list, tools, versions, outcome] = [h("div"), h("div", { class: "pair" }), h("div"), outcomeLine()];

  async function refresh() {
    /** @type {any[]} */
    const segments = await get(["lookups"]);
    const chosen = segments.find((segment) => segment.name === query.get("segment")) ?? segments[0];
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
    show(list, shown);
    if (!chosen) return;
    if (!tools.hasChildNodes())
      tools.append(
        uploader(chosen.name),
        ...chosen.stores.map((/** @type {any} */ store) => prober(chosen.name, store)),
      );
    show(versions, section(`Versions of ${chosen.name}`, versionsOf(await get(["lookups", chosen.name]), outcome)));
  }

  return { content: [section("Segments", list), versions, outcome, tools], refresh };
}
