// The edits that the graph offers. Each takes an app's text and gives the new text.
//
// A step without `from` reads the step above it, so adding or removing one changes what others read. Each edit therefore
// says what every part is to read afterwards, and `from` and `name` are written only where they are needed for that.

import { isMap, isSeq, stringify } from "../vendor/editor.js";
import { isEmpty, oneOrMore, pairOf, pairsOf, parse, readApp, textOf, valueAt } from "./model.js";
import { fillIn, indented, insertEntry, removeEntry, setKey } from "./splice.js";

/** @typedef {import("./model.js").Part} Part */
/** @typedef {import("./splice.js").Entry} Entry */

const UNFIT = "The graph cannot make this change in text of this form. Make it in the text.";

/** @param {string} text */
function read(text) {
  const app = readApp(text);
  if (!app) throw new Error(UNFIT);
  return app;
}

/**
 * @param {string} text
 * @param {number} at
 */
function named(text, at) {
  const { parts } = read(text);
  if (parts[at].stream !== null) return text;
  let name = parts[at].kind;
  for (let number = 2; parts.some((part) => part.name === name); number += 1) name = `${parts[at].kind}_${number}`;
  return setKey(text, parts[at].node, "name", name);
}

/**
 * @param {string} text
 * @param {number} at
 * @param {number[]} inputs
 */
function withInputs(text, at, inputs) {
  const ready = inputs.reduce(named, text);
  const { parts } = read(ready);
  const { kind, node, holder, at: place } = parts[at];
  const names = inputs.map((input) => String(parts[input].stream));
  const list = `[${names.join(", ")}]`;
  const from = names.length === 1 ? names[0] : list;
  if (kind === "union") return setKey(ready, node, "union", list);
  if (kind === "join") {
    if (names.length !== 2) throw new Error(`${parts[at].name} is a join, and must read exactly two streams.`);
    const withLeft = setKey(ready, valueAt(node, "join"), "left", names[0]);
    return setKey(withLeft, valueAt(read(withLeft).parts[at].node, "join"), "right", names[1]);
  }
  if (kind !== "sink" || !isEmpty(node)) return setKey(ready, node, "from", from);
  return setKey(ready, holder, textOf(pairsOf(holder)[place].key), `{ from: ${from} }`);
}

/**
 * @param {string} text
 * @param {number[][]} wanted the inputs of each part. A part with none is left as it is.
 */
function wired(text, wanted) {
  let current = text;
  let { parts } = read(current);
  wanted.forEach((inputs, at) => {
    if (inputs.length === 0 || parts[at].owner !== undefined || String(parts[at].inputs) === String(inputs)) return;
    current = withInputs(current, at, inputs);
    ({ parts } = read(current));
    if (String(parts[at]?.inputs) !== String(inputs)) throw new Error(UNFIT);
  });
  return current;
}

/**
 * @param {string} text
 * @param {number} at
 * @param {number[]} inputs
 */
export function rewire(text, at, inputs) {
  if (inputs.length === 0) throw new Error("Choose at least one stream.");
  const { parts } = read(text);
  return wired(
    text,
    parts.map((part, its) => (its === at ? inputs : part.inputs)),
  );
}

/**
 * Removes a step or a sink. What has read the step, or one of its branches, reads the step's inputs.
 * @param {string} text
 * @param {number} at
 */
export function remove(text, at) {
  const { parts } = read(text);
  const { kind, holder, at: place, inputs } = parts[at];
  const shorter = removeEntry(text, kind === "sink" ? holder : valueAt(holder, "steps"), place);
  // Which parts there are below a sink depends on its inputs, but no other sink's inputs depend on it.
  if (kind === "sink") return read(shorter) && shorter;
  const isGone = (/** @type {number} */ its) => its === at || parts[its].owner === at;
  const gone = parts.filter((_, its) => isGone(its)).length;
  const moved = (/** @type {number} */ input) => (isGone(input) ? inputs : input > at ? input - gone : input);
  const kept = parts.filter((_, its) => !isGone(its));
  return wired(
    shorter,
    kept.map((part) => [...new Set(part.inputs.flatMap(moved))]),
  );
}

/**
 * @param {string} key
 * @param {string} value YAML in either style
 * @returns {Entry}
 */
function entryOf(key, value) {
  const { contents, errors } = parse(value);
  if (errors.length > 0) throw new Error(`The settings are not YAML: ${errors[0].message.split("\n")[0]}`);
  const lines = value.trimEnd().split("\n");
  const isBlock = (isMap(contents) || isSeq(contents)) && !contents.flow;
  // In a list, a comma or a bracket in the value gets its quotes.
  const flow = stringify([contents?.toJSON() ?? {}], { collectionStyle: "flow", lineWidth: 0, schema: "failsafe" });
  return {
    block: isBlock ? [`${key}:`, ...indented(lines)] : [`${key}: ${lines[0] || "{}"}`, ...indented(lines.slice(1))],
    flow: `${key}: ${flow.trim().slice(1, -1).trim()}`,
  };
}

/**
 * Puts an entry into the collection at the end of a path of keys, and creates what is missing on the way.
 * @param {string} text
 * @param {any} map
 * @param {string[]} keys
 * @param {number} at
 * @param {Entry} entry
 * @returns {string}
 */
function insertBelow(text, map, [key, ...deeper], at, entry) {
  const pair = pairOf(map, key);
  if (!isEmpty(pair?.value))
    return deeper.length > 0
      ? insertBelow(text, oneOrMore(pair.value)[0], deeper, at, entry)
      : insertEntry(text, pair.value, at, entry);
  /** @type {(value: Entry, key: string) => Entry} */
  const under = ({ block, flow }, key) => ({ block: [`${key}:`, ...indented(block)], flow: `${key}: ${flow}` });
  const inBraces = (/** @type {Entry} */ { block, flow }) => ({ block, flow: `{ ${flow} }` });
  const collection = key === "sinks" ? inBraces(entry) : { ...entry, flow: `[${entry.flow}]` };
  const value = deeper.reduceRight((inner, key) => inBraces(under(inner, key)), collection);
  if (pair) return fillIn(text, map, pair, value);
  // A new section stands where records pass it.
  const later = ["chain", "context", "sinks"].slice(["chain", "context"].indexOf(key) + 1);
  const place = pairsOf(map).findIndex((pair) => later.includes(textOf(pair.key)));
  return insertEntry(text, map, place < 0 ? map.items.length : place, under(value, key));
}

/**
 * @typedef {object} NewStep
 * @property {string} kind
 * @property {string} name it may be empty
 * @property {string} settings
 * @property {boolean} isStateful
 * @property {boolean} isBranch whether those that read the stream above go on reading that, and not the new step
 */

/**
 * @param {string} text
 * @param {number} after the part that the new step reads
 * @param {NewStep} step
 * @returns {{ text: string, at: number }} with the new step's position
 */
export function addStep(text, after, { kind, name, settings, isStateful, isBranch }) {
  const { root, parts } = read(text);
  const anchor = parts[parts[after].owner ?? after];
  const operator = entryOf(kind, settings);
  const [first, ...rest] = [...(name ? [`name: ${name}`] : []), ...operator.block];
  const entry = {
    block: [`- ${first}`, ...indented(rest)],
    flow: `{ ${name ? `name: ${name}, ` : ""}${operator.flow} }`,
  };
  const section = isStateful || anchor.section === "context" ? "context" : "chain";
  const isBeside = anchor.section === section;
  const longer = isBeside
    ? insertBelow(text, anchor.holder, ["steps"], anchor.at + 1, entry)
    : insertBelow(text, root, [section, "steps"], 0, entry);

  const now = read(longer).parts;
  const isAbove = (/** @type {Part} */ part) =>
    part.kind !== "ledger" && (part.section === "sources" || (part.section === "chain" && section === "context"));
  const at = 1 + parts.findLastIndex(isBeside ? (part) => part.node === anchor.node : isAbove);
  const added = now.length - parts.length;
  const takesOver = !isBranch && now[at].hasStream;
  const passedBy = parts.slice(0, at).find((part) => part.owner === undefined && part.inputs.includes(after));
  if (takesOver && passedBy)
    throw new Error(
      `A step that keeps state goes into the context, where ${passedBy.name} cannot read it. ` +
        'Add it after the last step of the chain, or tick "As a new branch".',
    );
  const moved = (/** @type {number} */ input) => (input >= at ? input + added : input);
  const below = parts
    .slice(at)
    .map((part) => part.inputs.map((input) => (input === after && takesOver ? at : moved(input))));
  // A union and a join name their streams in their settings.
  const own = Array.from({ length: added }, () => (["union", "join"].includes(kind) ? [] : [after]));
  return { text: wired(longer, [...parts.slice(0, at).map((part) => part.inputs), ...own, ...below]), at };
}

/**
 * @param {string} text
 * @param {number} after the part that the new sink reads
 * @param {string} name
 * @param {string} settings
 * @returns {{ text: string, at: number }}
 */
export function addSink(text, after, name, settings) {
  const { root, parts } = read(text);
  const sinks = valueAt(root, "sinks");
  if (pairOf(sinks, name)) throw new Error(`There is a sink ${name} already.`);
  const longer = insertBelow(text, root, ["sinks"], pairsOf(sinks).length, entryOf(name, settings));
  return { text: wired(longer, [...parts.map((part) => part.inputs), [after]]), at: parts.length };
}
