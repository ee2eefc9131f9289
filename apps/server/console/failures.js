// The failed files that wait to be mended, and what becomes of one that is tried again.

import { access, call, get } from "./api.js";
import { h } from "./dom.js";
import { address, placeOf, unitName } from "./page.js";
import { hint, section, table } from "./widgets.js";
import { booksOf, when } from "./words.js";

/** @typedef {import("./outcome.js").Result} Result */

const MAX_SHOWN = 100;
/** More than the members of an archive and the units of a growing file that come before the one that is looked for. */
const SEARCHED_UNITS = 100;

/**
 * @param {string} app
 * @param {import("./page.js").Unit} unit
 */
const linkTo = (app, unit) => h("a", { href: address(app, "files", placeOf(unit)) }, `unit ${unitName(unit)}`);

/**
 * @param {string} app
 * @param {any} failure
 * @returns {Promise<Result>}
 */
async function retry(app, failure) {
  const { file, source } = failure;
  const [newest] = (await get(["apps", app, "files"], { limit: 1 })).units;
  /** @type {() => Promise<any[]>} */
  const recentUnits = async () =>
    (await get(["apps", app, "files"], { file, source, since: newest.committed_at, limit: SEARCHED_UNITS })).units;
  const earlier = (await recentUnits()).map(unitName);
  const { files, blocked } = await call("POST", ["apps", app, "files", "retry"], placeOf(failure));
  if (blocked.length > 0)
    return { tone: "warn", text: `${file} was not moved, because a file of the same name is waiting in the input.` };
  if (files.length === 0)
    return { tone: "warn", text: `Nothing was tried, because ${failure.path} is no longer there.` };

  /** @returns {Promise<Result | null>} */
  async function next() {
    const unit = (await recentUnits()).find((it) => it.file === file && it.checksum && !earlier.includes(unitName(it)));
    if (!unit) return null;
    if (unit.outcome === "committed")
      return { text: [`${file} has committed as `, linkTo(app, unit), `: ${booksOf(unit.records, unit.partial)}.`] };
    if (unit.outcome === "failed")
      return { tone: "bad", text: [`${file} has failed again, as `, linkTo(app, unit), `: ${unit.cause}`] };
    return { tone: "warn", text: [`${file} was not read, because it is a duplicate. See `, linkTo(app, unit), "."] };
  }
  return { tone: "warn", text: `${file} is back in the input, and waits to be read.`, next };
}

/**
 * @param {string} app
 * @param {{ files: any[], more: boolean }} failed
 * @param {import("./outcome.js").Outcome} outcome
 */
export function failuresOf(app, { files, more }, outcome) {
  const unmended = files.filter((file) => file.replaced_in === null);
  const replaced = files.filter((file) => file.replaced_in !== null);
  const mendList = table(
    [
      [
        "File to mend, and why it failed",
        ({ path, file, source, cause }) => [
          path ? h("code", {}, path) : `${file}, of which the source ${source} keeps no copy`,
          h("div", {}, cause),
        ],
        "prose",
      ],
      ["Failed", (file) => [when(file.failed_at), h("div", {}, linkTo(app, file))]],
      [
        access.may_change ? "Action" : "",
        (file) => file.path && outcome.button("Try again", `unit ${unitName(file)}`, () => retry(app, file)),
      ],
    ],
    unmended.slice(0, MAX_SHOWN),
    "",
    unitName,
  );
  const note = (/** @type {any} */ { path, file, shard, replaced_in }) =>
    hint(
      h("code", {}, path ?? file),
      " has failed, but a later file of that name has committed as ",
      linkTo(app, { unit: replaced_in, shard }),
      ". If that is its mended copy, delete this one.",
    );
  const isCut = more || unmended.length > MAX_SHOWN;
  return [
    unmended.length > 0 &&
      section("Failed files", mendList, isCut && hint("Older failures are not listed. Search the ledger for them.")),
    replaced.length > 0 && section("Failed files that were sent again", replaced.slice(0, MAX_SHOWN).map(note)),
  ].filter(Boolean);
}
