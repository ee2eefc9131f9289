// What can be written at the cursor: keys and words from the schema, and the app's own streams, stores and fields.

import { isMap, isSeq } from "../vendor/editor.js";
import { pairsOf, parse, readApp, textOf, valueAt } from "./model.js";

/** Stands at the cursor while the text is parsed, so that even an empty place can be found. */
const MARK = "__cursor__";
const NAMES_A_STREAM = ["from", "union", "left", "right"];

/**
 * The keys that lead to the mark. Lists are left out, since the schema is the same for each of a list's entries.
 * @param {any} node
 * @returns {{ path: string[], isKey: boolean, map?: any } | null}
 */
function findMark(node) {
  if (isSeq(node)) return node.items.map(findMark).find(Boolean) ?? null;
  if (!isMap(node)) return textOf(node).includes(MARK) ? { path: [], isKey: false } : null;
  for (const { key, value } of node.items) {
    if (textOf(key).includes(MARK)) return { path: [], isKey: true, map: node };
    const found = findMark(value);
    if (found) return { ...found, path: [textOf(key), ...found.path] };
  }
  return null;
}

/**
 * A schema, all of its alternatives, and those of its list's entries.
 * @param {any} root
 * @param {any} schema
 * @returns {any[]}
 */
function formsOf(root, schema, seen = new Set()) {
  if (typeof schema !== "object" || seen.has(schema)) return [];
  seen.add(schema);
  const inner = [schema.anyOf, schema.allOf, schema.items, root.definitions[schema.$ref?.split("/").pop()]].flat();
  return [schema, ...inner.flatMap((one) => formsOf(root, one, seen))];
}

/**
 * @param {any} root
 * @param {string[]} path
 */
export function schemasAt(root, path) {
  const child = (/** @type {any} */ form, /** @type {string} */ key) =>
    form.properties?.[key] ?? form.additionalProperties;
  return path.reduce((forms, key) => forms.flatMap((form) => formsOf(root, child(form, key))), formsOf(root, root));
}

/**
 * @param {string} text with the mark
 * @param {number} cursor
 * @param {string[]} path
 * @param {any[]} nodes of the server's last outline
 */
function ownWords(text, cursor, path, nodes) {
  const app = readApp(text);
  if (!app || !["chain", "context", "sinks", "trace", "measures"].includes(path[0])) return [];
  const key = path.at(-1) ?? "";
  if (key === "store") {
    const storesOf = (/** @type {any} */ { key, value }) =>
      pairsOf(valueAt(value, "stores")).map((store) => `${textOf(key)}.${textOf(store.key)}`);
    return pairsOf(valueAt(app.root, "lookups"))
      .flatMap(storesOf)
      .map((label) => ({ label, detail: "store" }));
  }
  const own = app.parts.findIndex(({ node }) => node?.range[0] <= cursor && cursor < node.range[2]);
  const above = own < 0 ? app.parts : app.parts.slice(0, own);
  if (NAMES_A_STREAM.includes(key))
    return above.flatMap(({ stream }) => (stream ? { label: stream, detail: "stream" } : []));
  if (key === "name") return [];
  // The outline is of the last text without mistakes, so the step may be newer than it.
  const inputs = app.parts[own]?.inputs.map((input) => nodes.find(({ name }) => name === app.parts[input].name));
  const known = inputs?.length > 0 && inputs.every(Boolean) ? inputs : nodes;
  return [...new Set(known.flatMap((node) => node.fields))].map((label) => ({ label, detail: "field" }));
}

/**
 * @param {any} schema
 * @param {() => any[]} outlineNodes
 */
export function completions(schema, outlineNodes) {
  return (/** @type {any} */ context) => {
    const word = context.matchBefore(/[\w.]*/);
    if (word.text === "" && !context.explicit) return null;
    const text = context.state.doc.toString();
    const line = context.state.doc.lineAt(context.pos);
    const rest = text.slice(context.pos, line.to);
    const marked = (/** @type {string} */ mark) => text.slice(0, word.from) + mark + text.slice(context.pos);
    // A word alone on its line is most likely a key that has no colon yet.
    const isAlone = /^\s*(- +)*$/.test(text.slice(line.from, word.from)) && rest.trim() === "";
    const tried = isAlone
      ? [marked(`${MARK}: `), marked(MARK)]
      : [marked(MARK), marked(`${MARK} ]`), marked(`${MARK} }`)];
    const source = tried.find((candidate) => parse(candidate).errors.length === 0) ?? tried[0];
    const place = findMark(parse(source).contents);
    if (!place) return null;

    const forms = schemasAt(schema, place.path);
    const present = pairsOf(place.map).map(({ key }) => textOf(key));
    const keys = forms
      .flatMap((form) => Object.entries(form.properties ?? {}))
      .filter(([name]) => !present.includes(name))
      .map(([label, { description }]) => ({
        label,
        info: description,
        apply: rest.startsWith(":") ? label : `${label}: `,
      }));
    const words = forms
      .flatMap((form) => form.enum ?? (form.type?.[0] === "boolean" ? ["true", "false"] : []))
      .map((label) => ({ label }));
    const fromSchema = place.isKey ? keys : words;
    const options = fromSchema.length > 0 ? fromSchema : ownWords(source, word.from, place.path, outlineNodes());
    return { from: word.from, options, validFor: /^[\w.]*$/ };
  };
}
