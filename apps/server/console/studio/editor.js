// The text editor: CodeMirror, set up for app files.

import { h } from "../dom.js";
import * as cm from "../vendor/editor.js";

const THEME = cm.EditorView.theme({
  "&": { height: "100%", backgroundColor: "var(--card)", color: "var(--text)", fontSize: "13px" },
  "&.cm-focused": { outline: "2px solid var(--accent)" },
  ".cm-scroller": { fontFamily: "ui-monospace, monospace" },
  ".cm-gutters": { backgroundColor: "var(--page)", color: "var(--faint)", borderColor: "var(--line)" },
  ".cm-cursor": { borderColor: "var(--text)" },
  ".cm-activeLine": { backgroundColor: "color-mix(in srgb, var(--accent) 7%, transparent)" },
  ".cm-selectionBackground": { background: "color-mix(in srgb, var(--accent) 30%, transparent) !important" },
  ".cm-tooltip, .cm-panels": { backgroundColor: "var(--page)", color: "var(--text)", border: "1px solid var(--line)" },
  ".cm-textfield, .cm-button": { background: "var(--card)", color: "var(--text)" },
  ".tok-comment": { color: "var(--faint)" },
  ".tok-propertyName": { color: "var(--accent)" },
  ".tok-string": { color: "var(--good)" },
});

/**
 * Keeps the line's indentation, and goes one level deeper below a key that has no value yet.
 * @param {any} view
 */
function newLine(view) {
  const { from } = view.state.selection.main;
  const before = view.state.sliceDoc(view.state.doc.lineAt(from).from, from);
  const [withDashes, spaces] = /^( *)(?:- +)*/.exec(before) ?? ["", ""];
  const depth = /^[^#]*:\s*[>|]?\s*(#.*)?$/.test(before) ? withDashes.length + 2 : spaces.length;
  view.dispatch(view.state.replaceSelection(`\n${" ".repeat(depth)}`), { scrollIntoView: true, userEvent: "input" });
  return true;
}

export class Editor {
  element = h("div", { class: "editor" });

  /**
   * @param {string} text
   * @param {(context: any) => any} complete
   * @param {() => void} onChange
   */
  constructor(text, complete, onChange) {
    // In a shadow root, CodeMirror's styles need no <style> element, which the page's policy forbids.
    const root = this.element.attachShadow({ mode: "open" });
    const extensions = [
      cm.lineNumbers(),
      cm.lintGutter(),
      cm.history(),
      cm.drawSelection(),
      cm.highlightActiveLine(),
      cm.bracketMatching(),
      cm.yaml(),
      cm.syntaxHighlighting(cm.classHighlighter),
      cm.autocompletion({ override: [complete], icons: false }),
      // Tab is not bound, so that the keyboard can leave the editor.
      cm.keymap.of([{ key: "Enter", run: newLine }, ...cm.defaultKeymap, ...cm.historyKeymap, ...cm.searchKeymap]),
      cm.EditorView.lineWrapping,
      cm.EditorView.contentAttributes.of({ "aria-label": "App file" }),
      cm.EditorView.updateListener.of((update) => update.docChanged && onChange()),
      THEME,
    ];
    this.view = new cm.EditorView({ doc: text, extensions, root, parent: root });
  }

  get text() {
    return this.view.state.doc.toString();
  }

  /** Replaces only what differs, as one step that can be undone. */
  set text(text) {
    const old = this.text;
    const most = Math.min(old.length, text.length);
    let start = 0;
    while (start < most && old[start] === text[start]) start += 1;
    let end = 0;
    while (end < most - start && old.at(-1 - end) === text.at(-1 - end)) end += 1;
    const changes = { from: start, to: old.length - end, insert: text.slice(start, text.length - end) };
    if (old !== text) this.view.dispatch({ changes, userEvent: "graph" });
  }

  /** @param {{ line: number, column: number }} place both from 1, in characters */
  offsetOf({ line, column }) {
    const { doc } = this.view.state;
    const { from, text } = doc.line(Math.min(line, doc.lines));
    return from + [...text].slice(0, column - 1).join("").length;
  }

  /** @param {{ line: number, column: number, message: string }[]} mistakes */
  mark(mistakes) {
    const diagnostics = mistakes.map((mistake) => {
      const from = this.offsetOf(mistake);
      const to = this.view.state.wordAt(from)?.to ?? Math.min(from + 1, this.view.state.doc.lineAt(from).to);
      return { from, to, severity: /** @type {const} */ ("error"), message: mistake.message };
    });
    this.view.dispatch(cm.setDiagnostics(this.view.state, diagnostics));
  }

  /**
   * Moves the cursor. It scrolls only the editor, and leaves the page where it is.
   * @param {number} offset
   */
  reveal(offset) {
    this.view.dispatch({ selection: { anchor: offset } });
    this.view.scrollDOM.scrollTop = this.view.lineBlockAt(offset).top - this.view.scrollDOM.clientHeight / 3;
  }
}
