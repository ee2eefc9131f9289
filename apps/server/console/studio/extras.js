// Getting things onto the server: a first draft from a sample file, and the files that an app names or reads.

import { call, checkUnchanged } from "../api.js";
import { h } from "../dom.js";
import { Outcome } from "../outcome.js";
import { field, form, hint, section, textsOf } from "../widgets.js";
import { count } from "../words.js";
import { dropZone, samples, withSamples } from "./samples.js";

/** @param {(text: string) => void} take */
export function starter(take) {
  const outcome = new Outcome();
  const encoding = field("Its encoding", { placeholder: "utf-8", size: 14 });

  async function draft() {
    const request = { encoding: encoding.querySelector("input")?.value.trim() || null };
    const { text, fields, records, notes } = await withSamples(["studio", "draft"], request);
    take(text);
    const summary = `The draft has ${count(fields, "field")}. Their types are guesses from ${count(records, "record")}, so check them.`;
    return { text: [summary, ...notes].join("\n") };
  }

  const zone = dropZone("A sample of your input", [], (files) => {
    samples.inputs = files;
    outcome.run(zone, draft);
  });
  const intro = hint("This server has no app yet. Draft one from a sample file, or write it below.");
  return section("Start", intro, h("div", { class: "actions" }, encoding, zone), outcome.element);
}

/**
 * @param {string[]} route of the app in the studio's API
 * @param {() => void} onAdded
 */
export function fileAdder(route, onAdded) {
  const outcome = new Outcome();

  /** @param {FormData} values */
  async function add(values) {
    const body = /** @type {File} */ (values.get("file"));
    const path = [textsOf(values).directory, body.name].filter(Boolean).join("/");
    await checkUnchanged(body);
    await call("PUT", [...route, "files"], { path }, { body });
    onAdded();
    return { text: `${path} is on the server.` };
  }

  const fields = [
    field("File to add", { name: "file", type: "file", required: true }),
    field("Into the directory", { name: "directory", placeholder: "that of the app file" }),
  ];
  return section(
    "Files",
    hint(
      "Add a price list or a grammar that the app names. A file in a source's directory, such as in, is real input.",
    ),
    form(fields, "Upload", (values, submit) => outcome.run(submit, () => add(values))),
    outcome.element,
  );
}
