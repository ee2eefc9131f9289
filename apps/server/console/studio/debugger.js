// Tries the draft on sample files. It touches neither the app's state nor its sinks.

import { post } from "../api.js";
import { h, show } from "../dom.js";
import { failure, Outcome } from "../outcome.js";
import { AS_NAME, choice, field, form, hint, plainButton, section, textsOf } from "../widgets.js";
import { booksOf, count } from "../words.js";
import { stepsView, wayView } from "./run-views.js";
import { dropZone, samples, withSamples } from "./samples.js";

/**
 * @param {any} report
 * @param {{ skip: number } | undefined} stop
 * @returns {import("../outcome.js").Result}
 */
function told({ records, partial, warnings, way }, stop) {
  const notes = [
    samples.inputs.length === 0 && records.read === 0 && "Choose a sample file first.",
    stop && !way && `No ${stop.skip > 0 ? "further " : ""}record meets the condition.`,
    ...warnings,
  ].filter(Boolean);
  const isSound = notes.length === 0 && records.rejected + partial === 0;
  return { tone: isSound ? "good" : "warn", text: [...notes, booksOf(records, partial)].join("\n") };
}

export class Debugger {
  #files = h("div", { class: "actions" });
  #stops = h("span");
  #notice = h("div");
  #result = h("div");
  #outcome = new Outcome();
  #caseOutcome = new Outcome();
  /** @type {string[]} */
  #segments = [];
  /** The text that the shown result is of. */
  #ranText = "";
  #running = new AbortController();
  /** The last breakpoint that has stopped a record. */
  #lastStop = { step: "", condition: "", skip: -1 };

  /**
   * @param {string[]} route of the app in the studio's API
   * @param {import("./draft.js").Draft} draft
   * @param {(name: string) => void} mark shows in the graph where the record is
   */
  constructor(route, draft, mark) {
    this.route = route;
    this.draft = draft;
    this.mark = mark;
    const run = plainButton("Run the sample", () => this.#run(null));
    const record = form(
      [field("Record", { name: "number", type: "number", min: 1, required: true })],
      "Follow it",
      (values) => this.#run({ record: { file: null, number: Number(values.get("number")) } }),
    );
    const condition = field("where", { name: "condition", required: true, placeholder: "charge > 1", size: 28 });
    const stop = form([this.#stops, condition], "Stop at the next", (values) => this.#runUntil(textsOf(values)));
    const name = field("Name of the case", { name: "name", required: true, ...AS_NAME });
    const keep = form([name], "Keep this run as a test case", (values, submit) =>
      this.#caseOutcome.run(submit, () => this.#keepCase(textsOf(values).name)),
    );
    const test = this.#caseOutcome.button("Run the test cases", "", () => this.#runCases());
    this.element = h(
      "div",
      { class: "stack" },
      section(
        "Debugger",
        this.#files,
        h("div", { class: "actions apart" }, h("p", {}, run), record, stop),
        this.#outcome.element,
        this.#notice,
        this.#result,
      ),
      section("Test cases", h("div", { class: "actions apart" }, keep, h("p", {}, test)), this.#caseOutcome.element),
    );
    this.offer({ nodes: [], segments: [] });
  }

  /** @param {{ nodes: any[], segments: string[] }} outline of the last text without mistakes */
  offer({ nodes, segments }) {
    this.#segments = segments;
    const sources = nodes
      .filter(({ kind }) => kind === "source")
      .map(({ name }) => /** @type {[string, string]} */ ([name, name]));
    const takeInputs = (/** @type {File[]} */ files) => {
      samples.inputs = files;
      this.#run(null);
    };
    const segmentZone = (/** @type {string} */ segment) => {
      const chosen = samples.lookups.get(segment);
      const take = (/** @type {File[]} */ [file]) => {
        samples.lookups.set(segment, file);
        if (samples.inputs.length > 0) this.#run(null);
      };
      return dropZone(`Other rows for ${segment}`, chosen ? [chosen] : [], take);
    };
    show(
      this.#files,
      dropZone("Sample files", samples.inputs, takeInputs, true),
      segments.map(segmentZone),
      sources.length > 1 && choice("Their source", "source", [["", "by their names"], ...sources]),
    );
    const streams = nodes
      .filter(({ rows }) => rows !== null)
      .map(({ name }) => /** @type {[string, string]} */ ([name, name]));
    const chosen = this.#stops.querySelector("select")?.value;
    show(this.#stops, h("span", { "data-key": String(streams) }, choice("After the step", "step", streams, chosen)));
  }

  /** A result is of the text that it was made with. */
  followText() {
    const isOutdated = this.#result.hasChildNodes() && this.draft.text !== this.#ranText;
    this.#result.classList.toggle("outdated", isOutdated);
    show(this.#notice, isOutdated && h("p", { class: "outcome warn" }, "The app has been edited since this run."));
    this.#lastStop.skip = -1;
    this.#caseOutcome.say(null);
  }

  /**
   * @param {string} verb
   * @param {object} more
   * @param {AbortSignal} [signal]
   */
  #send(verb, more, signal) {
    const source = this.#files.querySelector("select")?.value || null;
    return withSamples([...this.route, verb], { text: this.draft.forFile, source, ...more }, this.#segments, signal);
  }

  /** @param {Record<string, string>} wanted */
  #runUntil({ step, condition }) {
    const isSame = step === this.#lastStop.step && condition === this.#lastStop.condition;
    return this.#run({ breakpoint: { step, condition, skip: isSame ? this.#lastStop.skip + 1 : 0 } });
  }

  /**
   * A new run ends the one that is under way.
   * @param {any} focus
   */
  async #run(focus) {
    this.#running.abort();
    this.#running = new AbortController();
    const { signal } = this.#running;
    const text = this.draft.text;
    this.#outcome.say({ tone: "warn", text: "Running…" });
    this.#result.classList.add("outdated");
    const report = await this.#send("debug", { focus }, signal).catch((error) => error);
    if (signal.aborted) return;
    this.#ranText = text;
    this.#result.replaceChildren();
    this.mark("");
    const stop = focus?.breakpoint;
    const { way, steps } = report;
    if (way)
      this.#showWay(
        way,
        Math.max(
          0,
          way.stages.findIndex((/** @type {any} */ { name }) => name === stop?.step),
        ),
      );
    else if (steps) show(this.#result, stepsView(steps, this.#follow));
    this.followText();
    if (way && stop) this.#lastStop = stop;
    this.#outcome.say(report instanceof Error ? failure(report) : told(report, stop));
  }

  /** @type {import("./run-views.js").Follow} */
  #follow = (file, number) => this.#run({ record: { file, number } });

  /**
   * @param {any} way
   * @param {number} at
   */
  #showWay(way, at) {
    const focused = this.#result.contains(document.activeElement) && document.activeElement?.textContent;
    show(
      this.#result,
      wayView(way, at, (next) => this.#showWay(way, next), this.#follow),
    );
    [...this.#result.querySelectorAll("button")].find((button) => button.textContent === focused)?.focus();
    this.mark(way.stages[at]?.name ?? "");
  }

  /** @param {string} name */
  async #keepCase(name) {
    const { path } = await this.#send("cases", { name });
    return {
      text: `The case is in ${path}. It expects what the draft gives now, so check those rows before you trust it.`,
    };
  }

  /** @returns {Promise<import("../outcome.js").Result>} */
  async #runCases() {
    const text = this.draft.text;
    /** @type {any[]} */
    const verdicts = await post([...this.route, "test"], { text: this.draft.forFile });
    if (verdicts.length === 0) return { tone: "warn", text: "The app has no test cases yet." };
    const failed = verdicts.filter(({ outcome }) => outcome === "failed").length;
    const all = count(verdicts.length, "case");
    const reports = verdicts.map((it) =>
      h("div", {}, hint(`${it.case}: ${it.outcome}`), it.report.length > 0 && h("pre", {}, it.report.join("\n"))),
    );
    const summary = failed > 0 ? `${failed} of ${all} failed.` : `${all} passed.`;
    return { tone: failed > 0 ? "bad" : "good", text: [summary, ...reports], holds: () => this.draft.text === text };
  }
}
