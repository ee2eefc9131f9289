// What applying the draft would do, and the button that does it.

import { h } from "../dom.js";
import { field, form, hint, table } from "../widgets.js";

/** @type {Record<string, string>} */
const EFFECTS = {
  kept: "keeps its state",
  extended: "keeps its state; its new values are NULL for the keys that it already has",
  new: "starts empty",
  removed: "is removed, and holds nothing",
  lost: "would lose its state",
};

/** @param {{ old: number | null, new: number | null, text: string }[][]} hunks */
function diffView(hunks) {
  const lineOf = (/** @type {any} */ line) => {
    const [tag, sign] = line.old === null ? ["ins", "+"] : line.new === null ? ["del", "-"] : ["span", " "];
    return h(/** @type {"ins"} */ (tag), {}, `${String(line.new ?? line.old).padStart(4)} ${sign} ${line.text}\n`);
  };
  if (hunks.length === 0) return [hint("The text is the same as the one that runs.")];
  return hunks.map((lines) => h("pre", { class: "diff" }, lines.map(lineOf)));
}

/**
 * @param {any} plan
 * @param {(forget: string[], button: Element) => void} apply
 */
export function reviewOf({ diff, steps, refusals, restart, notes }, apply) {
  const effectOf = (/** @type {any} */ { was, effect, detail }) => [
    h("span", { class: effect === "lost" && "outcome bad" }, was && `was ${was}, and `, EFFECTS[effect]),
    // Its help is for the command line.
    detail && h("pre", {}, detail.split("\n    help:")[0]),
  ];
  const lost = /** @type {any[]} */ (steps).filter(({ effect }) => effect === "lost");
  const consents = lost.map(({ step }) =>
    field(`Forget the state of ${step}. Undoing the edit does not bring it back.`, {
      type: "checkbox",
      name: "forget",
      value: step,
      required: true,
    }),
  );
  const how = restart
    ? `All apps of this server finish their current units and restart, since ${restart}.`
    : "The edit takes effect between two units, without a restart.";
  return [
    h("h3", {}, "Changes"),
    ...diffView(diff),
    h("h3", {}, "State"),
    table(
      [
        ["Step", ({ step }) => step],
        ["What becomes of it", effectOf, "prose"],
      ],
      steps,
      refusals.length > 0 ? "" : "The app has no step that keeps state.",
    ),
    lost.length > 0 &&
      hint(
        "A step that is only renamed keeps its state with `was`. To write open windows out, run `millrace flush` first.",
      ),
    ...notes.map((/** @type {string} */ note) => h("p", { class: "outcome warn" }, `Note that ${note}.`)),
    ...refusals.map((/** @type {string} */ why) => h("p", { class: "outcome bad" }, `This cannot be applied: ${why}`)),
    refusals.length === 0 && hint(`${how} Rows that have been written stay as they are.`),
    refusals.length === 0 &&
      form(consents, "Apply", (values, button) => apply(values.getAll("forget").map(String), button)),
  ];
}
