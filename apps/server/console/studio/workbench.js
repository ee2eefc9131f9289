// The studio: the app as text and as a graph, its mistakes, the debugger, and applying the result.

import { access, get, post } from "../api.js";
import { h, show } from "../dom.js";
import { Outcome } from "../outcome.js";
import { paced } from "../page.js";
import { hint, plainButton, section } from "../widgets.js";
import { count } from "../words.js";
import { completions } from "./completion.js";
import { Debugger } from "./debugger.js";
import { Draft, plain } from "./draft.js";
import { Editor } from "./editor.js";
import { fileAdder, starter } from "./extras.js";
import { reviewOf } from "./review.js";
import { Steps } from "./steps.js";

/** How long the typing must rest before the text is checked. */
const REST_MS = 300;

/** The page is made anew once a server has its first app, and the result of applying that moves over to it. */
const outcome = new Outcome();

/**
 * Fills `root`, and returns the function that refreshes it.
 * @param {string} app
 * @param {Element} root
 */
export async function workbench(app, root) {
  const route = ["studio", "apps", app];
  const [language, file] = await Promise.all([get(["studio", "language"]), get(route)]);
  const draft = new Draft(file);
  const standing = h("div", { class: "actions" });
  const mistakeList = h("div", { role: "status" });
  const review = h("div", { class: "review" });
  /** Of the last text without mistakes. */
  let outline = { nodes: [], segments: [] };
  let timer = 0;
  let isChecked = false;
  let isApplying = false;
  let appliedAt = 0;

  const editor = new Editor(
    draft.text,
    completions(language.schema, () => outline.nodes),
    followText,
  );
  const steps = new Steps(editor, language);
  const debug = new Debugger(route, draft, (name) => steps.mark(name));

  function followText() {
    draft.edit(editor.text);
    review.replaceChildren();
    mistakeList.classList.add("outdated");
    debug.followText();
    showStanding();
    clearTimeout(timer);
    timer = setTimeout(check, REST_MS);
  }

  async function check() {
    const text = draft.text;
    steps.read();
    isChecked = true;
    if (text.trim() === "") return show(mistakeList);
    const checked = await post([...route, "check"], { text: draft.forFile }).catch((error) => error);
    outline = checked.outline ?? outline;
    if (text !== draft.text) return;
    mistakeList.classList.remove("outdated");
    if (checked instanceof Error) {
      isChecked = false;
      return show(mistakeList, h("p", { class: "outcome bad" }, `The text is not checked. ${checked.message}`));
    }
    editor.mark(checked.mistakes);
    debug.offer(outline);
    showMistakes(checked.mistakes);
  }

  /** @param {{ line: number, column: number, message: string }[]} mistakes */
  function showMistakes(mistakes) {
    const item = (/** @type {any} */ mistake) => {
      const goThere = () => {
        editor.reveal(editor.offsetOf(mistake));
        editor.view.focus();
      };
      return h(
        "li",
        {},
        plainButton(`Line ${mistake.line}`, goThere, { "data-key": `${mistake.line} ${mistake.column}` }),
        " ",
        mistake.message,
      );
    };
    const verdict = mistakes.length === 0 ? "No mistakes." : `${count(mistakes.length, "mistake")}:`;
    const tone = mistakes.length === 0 ? "good" : "bad";
    show(
      mistakeList,
      h("p", { class: `outcome ${tone}` }, verdict),
      h("ul", { class: "mistakes" }, mistakes.map(item)),
    );
  }

  function showStanding() {
    const { path, is_running, previous } = draft.file;
    const onDisk = access.is_blank
      ? "does not exist yet"
      : is_running
        ? "is what the server has loaded"
        : "differs from what the server has loaded";
    const overrule = () => {
      draft.overrule();
      outcome.say(null);
      showStanding();
    };
    if (draft.isOvertaken) review.replaceChildren();
    show(
      standing,
      (draft.isEdited || (!is_running && !access.is_blank)) &&
        !draft.isOvertaken &&
        outcome.button("Review and apply", "", plan),
      draft.isOvertaken && plainButton("Keep my draft", overrule),
      draft.isEdited && plainButton("Discard the draft", () => (editor.text = plain(draft.file.text))),
      previous !== null && !draft.isEdited && outcome.button("Undo the last edit", "", undo),
      hint(h("code", {}, path), ` ${onDisk}.`, draft.isEdited && " Your draft is not applied."),
      draft.isOvertaken && h("p", { class: "outcome bad" }, "Someone has changed the file since you began your draft."),
    );
  }

  async function plan() {
    const text = draft.text;
    const planned = await post([...route, "plan"], { text: draft.forFile });
    if (text !== draft.text) return null;
    review.replaceChildren();
    show(
      review,
      reviewOf(planned, (forget, button) => outcome.run(button, () => apply(forget))),
    );
    return null;
  }

  function undo() {
    editor.text = plain(draft.file.previous);
    return plan();
  }

  /**
   * @param {string[]} forget
   * @returns {Promise<import("../outcome.js").Result>}
   */
  async function apply(forget) {
    isApplying = true;
    const edit = { text: draft.forFile, version: draft.version, forget };
    const applied = await post([...route, "apply"], edit).finally(() => {
      isApplying = false;
      appliedAt = performance.now();
    });
    review.replaceChildren();
    draft.follow(await get(["studio", "apps", applied.name]));
    /** @type {(status: any) => import("../outcome.js").Result} */
    const told = ({ state, cause }) => ({
      tone: state === "running" ? "good" : "warn",
      text: `The edit is applied. The app is ${state}${cause ? `: ${cause}` : ""}.`,
      holds: (later) => !later || later.edition === applied.edition,
      next: async (later) => (later && later.state !== state ? told(later) : null),
    });
    return told(applied);
  }

  async function refresh() {
    const askedAt = performance.now();
    const file = await get(route);
    // The file has the draft while that is applied, and is put back if it is refused. The draft must not follow that.
    if (isApplying || askedAt < appliedAt) return;
    draft.follow(file);
    editor.text = draft.text;
    showStanding();
    if (!isChecked) await check();
  }

  const start = (/** @type {string} */ text) => {
    editor.text = text;
  };
  const text = section("Text", editor.element, mistakeList);
  const graph = section(
    "Graph",
    h("div", { class: "graph-tools" }, steps.graph, h("div", {}, steps.tools, steps.outcome.element)),
  );
  show(
    root,
    access.is_blank && starter(start),
    h("section", {}, standing, outcome.element, review),
    h("div", { class: "workbench" }, text, graph),
    debug.element,
    fileAdder(route, check),
  );
  return paced(refresh);
}
