// The graph beside the text, and the forms that add, remove and rewire the part that is chosen in it.

import { h, show, svg } from "../dom.js";
import { drawing } from "../graph.js";
import { Outcome } from "../outcome.js";
import { AS_NAME, choice, field, form, hint, plainButton } from "../widgets.js";
import { schemasAt } from "./completion.js";
import { readApp } from "./model.js";
import { addSink, addStep, remove, rewire } from "./rewiring.js";

/** @typedef {import("./model.js").Part} Part */

/** @type {Record<string, string>} What the settings of a new part start as. */
const TEMPLATES = {
  sink: "",
  reject: "when: CONDITION\nreason: NAME",
  filter: "CONDITION",
  set: "FIELD: EXPRESSION",
  select: "[FIELD, FIELD]",
  lookup: "store: SEGMENT.STORE\nkey: [FIELD]\nreject_as: NAME",
  split: "streams:\n  - NAME: CONDITION\nelse: others",
  union: "[STREAM, STREAM]",
  explode: "of: FIELD",
  dedup: "key: [FIELD]\ntime: FIELD\nkeep: 15d",
  aggregate: "by: [FIELD]\nwindow: { tumbling: 1d, time: FIELD, lateness: 2h }\nvalues: { records: count(*) }",
  join: "left: STREAM\nright: STREAM\non: [FIELD]\nwithin: 5s\ntime: FIELD",
  delay: "30s",
};

export class Steps {
  graph = h("div", { class: "scroll graph" });
  tools = h("div");
  outcome = new Outcome();
  /** @type {Part[]} */
  #parts = [];
  #isReadable = true;
  #chosen = "";
  #marked = "";

  /**
   * @param {import("./editor.js").Editor} editor
   * @param {{ schema: any, stateful: string[] }} language
   */
  constructor(editor, { schema, stateful }) {
    this.editor = editor;
    this.stateful = stateful;
    const options = schemasAt(schema, ["chain", "steps"]).flatMap((form) => Object.entries(form.properties ?? {}));
    const operators = options.filter(([key]) => !["name", "from", "was"].includes(key));
    /** @type {Record<string, string>} */
    this.help = { ...Object.fromEntries(operators.map(([key, it]) => [key, it.description])), sink: "Writes a table." };
  }

  /** Follows the text. While that is not YAML, the last graph stays. */
  read() {
    const app = readApp(this.editor.text);
    this.#isReadable = app !== null;
    this.#parts = app?.parts ?? this.#parts;
    this.#draw();
  }

  /** @param {string} name the part at which the debugger stands */
  mark(name) {
    this.#marked = name;
    this.#draw();
  }

  /** @param {number} at */
  #choose(at) {
    this.#chosen = this.#parts[at]?.name ?? "";
    const start = this.#parts[at]?.node?.range[0];
    if (start !== undefined && this.#isReadable) this.editor.reveal(start);
    this.#draw();
  }

  #draw() {
    const box = (/** @type {Part} */ { name }, /** @type {Element[]} */ shapes) => {
      const choose = () => this.#choose(this.#parts.findIndex((part) => part.name === name));
      const keydown = (/** @type {any} */ event) => {
        if (!["Enter", " "].includes(event.key)) return;
        event.preventDefault();
        choose();
      };
      const state = { "aria-pressed": String(name === this.#chosen), class: name === this.#marked && "marked" };
      return svg(
        "g",
        {
          role: "button",
          tabindex: 0,
          "aria-label": `Choose ${name}`,
          "data-key": name,
          click: choose,
          keydown,
          ...state,
        },
        shapes,
      );
    };
    show(
      this.graph,
      drawing(this.#parts, ({ kind }) => kind, box),
    );
    this.graph.classList.toggle("outdated", !this.#isReadable);
    const at = this.#parts.findIndex(({ name }) => name === this.#chosen);
    if (!this.#isReadable)
      show(this.tools, hint("The text is not YAML at the moment, so the graph is as it last was."));
    else if (at < 0)
      show(this.tools, hint("Choose a part of the graph to add a step after it, rewire it or remove it."));
    else show(this.tools, this.#toolsFor(at));
  }

  /**
   * @param {Element} control
   * @param {(text: string) => { text: string, at: number }} edit
   */
  #change(control, edit) {
    this.outcome.run(control, async () => {
      const { text, at } = edit(this.editor.text);
      this.editor.text = text;
      this.read();
      this.#choose(at);
      return null;
    });
  }

  /** @param {number} at */
  #toolsFor(at) {
    const { name, kind, section, owner, hasStream } = this.#parts[at];
    const isOwn = section !== "sources" && owner === undefined;
    const removal = plainButton(`Remove ${name}`, () =>
      this.#change(this.tools, (text) => ({ text: remove(text, at), at: -1 })),
    );
    // The forms are made anew when the graph changes, because they hold positions in it.
    const key = JSON.stringify([at, this.#parts.map((part) => [part.name, part.inputs])]);
    return h(
      "div",
      { "data-key": key },
      h("h3", {}, `${name} (${kind})`),
      hasStream && kind !== "ledger" && this.#adder(at),
      isOwn && this.#rewirer(at),
      isOwn && h("p", {}, removal),
    );
  }

  /** @param {number} after */
  #adder(after) {
    const kinds = choice(
      "Add after it",
      "kind",
      Object.keys(this.help).map((kind) => [kind, kind]),
    );
    const name = field("Name", { name: "name", size: 12, ...AS_NAME });
    const settings = h(
      "textarea",
      { name: "settings", rows: 3, spellcheck: "false" },
      TEMPLATES[Object.keys(this.help)[0]],
    );
    const help = hint(Object.values(this.help)[0]);
    kinds.addEventListener("change", (/** @type {any} */ { target: { value: kind } }) => {
      settings.value = TEMPLATES[kind] ?? "";
      help.textContent = this.help[kind];
    });
    const branch = field("As a new branch", { name: "branch", type: "checkbox" });
    const fields = [kinds, name, h("label", { class: "wide" }, "Settings", settings), help, branch];
    return form(fields, "Add", (values, submit) =>
      this.#change(submit, (text) => {
        const kind = String(values.get("kind"));
        const name = String(values.get("name"));
        const isStateful = this.stateful.includes(kind);
        if (name === "" && (isStateful || kind === "sink")) throw new Error(`Give the ${kind} a name.`);
        if (kind === "sink") return addSink(text, after, name, settings.value);
        return addStep(text, after, {
          kind,
          name,
          settings: settings.value,
          isStateful,
          isBranch: values.has("branch"),
        });
      }),
    );
  }

  /** @param {number} at */
  #rewirer(at) {
    const { kind, inputs } = this.#parts[at];
    /** @type {[string, string][]} */
    const streams = this.#parts.slice(0, at).flatMap((part, its) => (part.hasStream ? [[String(its), part.name]] : []));
    const fields =
      kind === "join"
        ? ["Left", "Right"].map((side, which) => choice(side, "input", streams, String(inputs[which])))
        : streams.map(([value, name]) =>
            field(name, { type: "checkbox", name: "input", value, checked: inputs.includes(Number(value)) }),
          );
    return form([h("fieldset", {}, h("legend", {}, "It reads"), fields)], "Rewire", (values, submit) =>
      this.#change(submit, (text) => ({ text: rewire(text, at, values.getAll("input").map(Number)), at })),
    );
  }
}
