// What is wrong with an app, worst first.

import { count, span, when } from "./words.js";

/** The same thresholds as the webhook's defaults. */
const [OLD_BACKLOG_SECONDS, RECENT_MS, FEW_RECORDS, HIGH_REJECT_SHARE] = [900, 900_000, 100, 0.05];

/** @typedef {{ tone: "bad" | "warn", text: string, page?: string, query?: Record<string, string> }} Trouble */

/**
 * Each is an answer of the admin API. Without `failed` or `rejects`, nothing is taken to have been dealt with.
 * @typedef {object} Answers
 * @property {any} app
 * @property {any[]} history
 * @property {any[]} [actors]
 * @property {any[]} [segments]
 * @property {any} [cluster]
 * @property {any[] | null} [failed]
 * @property {{ records: number, reasons: Record<string, number> } | null} [rejects]
 */

/**
 * @param {Answers} answers
 * @returns {Trouble[]}
 */
export function troublesOf({ app, history, actors = [], segments = [], cluster, failed, rejects }) {
  // By the server's clock, which the browser's may be far from.
  const isRecent = (/** @type {string} */ time) => Date.parse(history.at(-1)?.at) - Date.parse(time) <= RECENT_MS;
  /** @type {Trouble[]} */
  const found = [];
  /** @type {(tone: Trouble["tone"], text: string, page?: string, query?: Record<string, string>) => void} */
  const add = (tone, text, page, query) => void found.push({ tone, text, page, query });
  const lacksShard = cluster?.shards.some((/** @type {any} */ shard) => shard.app === app.name && shard.cause);
  const remedy = { waiting: lacksShard ? "cluster" : "lookups", stopped: "actors" }[String(app.state)];
  if (app.state !== "running") add("bad", `The app is ${app.state}: ${app.cause}`, remedy);
  if (app.state === "stopped" && app.paused_by_operator)
    add("warn", "An operator has also paused the app. After a restart, it takes no input until it is resumed.");
  if (cluster?.trouble) add("bad", `This node takes no part in the cluster: ${cluster.trouble}`, "cluster");
  for (const { name, state } of cluster?.nodes ?? [])
    if (state === "lost") add("warn", `The node ${name} is lost.`, "cluster");
  for (const { name, state, stalled, restarts, last_error, last_error_at } of actors) {
    if (stalled) add("bad", `${name} has work, but makes no progress.`, "actors");
    else if (state === "stopped" && app.state !== "stopped") add("bad", `${name} is stopped: ${last_error}`, "actors");
    else if (state !== "stopped" && restarts > 0 && isRecent(last_error_at))
      add("warn", `${name} failed at ${when(last_error_at)}, and has been restarted: ${last_error}`, "actors");
  }
  for (const [sink, { units, cause }] of Object.entries(app.lagging ?? {})) {
    add(
      cause ? "bad" : "warn",
      `The sink ${sink} is behind by ${count(units, "unit")}: ${cause ?? "it is catching up."}`,
    );
  }
  if (app.history?.cause) add("bad", `The history is ${span(app.history.lag_seconds)} behind: ${app.history.cause}`);
  if (app.reload_error) add("warn", `The last reload was refused, so the app runs as it was: ${app.reload_error}`);
  const unmended = failed?.filter((file) => file.replaced_in === null);
  if (!unmended && app.files.failed > 0)
    add("warn", "Files have failed. It is not known yet which are mended.", "files");
  if (unmended && unmended.length > 0) {
    const [{ path, file, cause }] = unmended;
    add("warn", `${count(unmended.length, "failed file")} to mend. The newest is ${path ?? file}: ${cause}`, "files");
  }
  for (const { name, backlog_files, backlog_age_seconds: age, missing_files, silent, down } of app.sources) {
    for (const cause of Object.values(down)) add("bad", `${name}: ${cause}`);
    if (age > OLD_BACKLOG_SECONDS)
      add("warn", `${name} has ${count(backlog_files, "file")} waiting, the oldest for ${span(age)}.`, "files");
    if (missing_files > 0) add("warn", `${name} lacks ${count(missing_files, "file")} of its sequence.`, "files");
    if (silent.length > 0)
      add(
        "warn",
        `${name} has received nothing for too long${silent[0] ? ` from ${silent.join(", ")}` : ""}.`,
        "files",
      );
  }
  for (const { name, last_error } of segments)
    if (last_error) add("warn", `The last load of ${name} has failed: ${last_error}`, "lookups", { segment: name });
  for (const [sink, rows] of Object.entries(app.refused))
    if (rows > 0 && (!rejects || rejects.reasons.refused > 0))
      add("warn", `The destination of ${sink} has refused ${count(rows, "row")} in all.`, "rejects");
  const earlier = history.find((moment) => isRecent(moment.at));
  /** @type {(some: number, all: number, what: string, page: string) => void} */
  const addShare = (some, all, what, page) => {
    const isDealtWith = page === "rejects" && rejects?.records === 0;
    if (!isDealtWith && all >= FEW_RECORDS && some > all * HIGH_REJECT_SHARE)
      add("warn", `${Math.round((100 * some) / all)}% of the last 15 minutes' ${what}.`, page);
  };
  if (earlier) {
    const rejected = app.records.rejected + app.partial - earlier.rejected - earlier.partial;
    addShare(rejected, app.records.read - earlier.read, "records were rejected", "rejects");
    for (const [step, books] of Object.entries(app.steps)) {
      /** @type {(count: (books: any) => number) => number} */
      const rise = (count) => count(books) - (earlier.steps[step] ? count(earlier.steps[step]) : 0);
      const given = rise(({ rows }) => rows.read);
      const refused = rise(({ rows, partial }) => rows.rejected + partial);
      const incomplete = rise((its) => its.incomplete);
      addShare(refused, given, `rows of ${step} were rejected`, "rejects");
      addShare(incomplete, incomplete + rise((its) => its.complete), `rows of ${step} were incomplete`, "files");
    }
  }
  return found.sort((one, other) => one.tone.localeCompare(other.tone));
}
