// An app's sources, steps and sinks as its text has them. Unlike the server's outline, this also works for an app with
// mistakes, and it knows where each part is in the text.

import { isMap, isScalar, isSeq, parseDocument } from "../vendor/editor.js";

/**
 * @typedef {object} Part
 * @property {string} name as the server's outline has it
 * @property {string} kind
 * @property {"sources" | "chain" | "context" | "sinks"} section
 * @property {number[]} inputs the positions of the parts that it reads
 * @property {boolean} hasStream
 * @property {string | null} stream the name by which `from` refers to it
 * @property {any} node its value in the YAML document
 * @property {any} holder the map that has it: the section, or the chain or context of a step
 * @property {number} at its place in the section, or among the holder's steps
 * @property {number} [owner] for a branch or a record type, the part that declares it
 */

/** The keys of a step that are not its operator. */
const STEP_KEYS = ["name", "from", "was"];
/** @type {Record<string, string>} The option that names a step's side output. */
const SIDE_OUTPUTS = { filter: "else", split: "else", dedup: "duplicates" };

/**
 * Every scalar is text, as it is for the server.
 * @param {string} text
 */
export const parse = (text) => parseDocument(text, { schema: "failsafe" });

/** @type {(map: any) => any[]} */
export const pairsOf = (map) => (isMap(map) ? map.items : []);
/** @type {(map: any, key: string) => any} */
export const pairOf = (map, key) => pairsOf(map).find((pair) => textOf(pair.key) === key);
/** @type {(map: any, key: string) => any} */
export const valueAt = (map, key) => pairOf(map, key)?.value;
/** @type {(node: any) => string} */
export const textOf = (node) => (isScalar(node) ? String(node.value ?? "") : "");
/** @type {(node: any) => boolean} */
export const isEmpty = (node) => !node || (isScalar(node) && textOf(node) === "");
/** @type {(node: any) => any[]} */
export const oneOrMore = (node) => (isSeq(node) ? node.items : [node].filter((one) => !isEmpty(one)));

/** @param {any} step */
const operatorOf = (step) => pairsOf(step).find((pair) => !STEP_KEYS.includes(textOf(pair.key)));

/**
 * @param {string} kind
 * @param {any} body
 */
function branchesOf(kind, body) {
  const streams = kind === "split" ? oneOrMore(valueAt(body, "streams")).flatMap(pairsOf) : [];
  return [...streams.map(({ key }) => key), valueAt(body, SIDE_OUTPUTS[kind])].map(textOf).filter(Boolean);
}

/**
 * The streams that a step or a sink names as its inputs. It is null if it names none.
 * @param {string} kind
 * @param {any} node
 */
function namedInputs(kind, node) {
  const body = operatorOf(node)?.value;
  if (kind === "union") return oneOrMore(body).map(textOf);
  if (kind === "join") return ["left", "right"].map((side) => textOf(valueAt(body, side)));
  return pairOf(node, "from") ? oneOrMore(valueAt(node, "from")).map(textOf) : null;
}

/**
 * @param {string} text
 * @returns {{ root: any, parts: Part[] } | null} null if the text is not YAML
 */
export function readApp(text) {
  const document = parse(text);
  if (document.errors.length > 0) return null;
  const root = document.contents;
  /** @type {Part[]} */
  const parts = [];
  /** @type {(part: Omit<Part, "hasStream"> & { hasStream?: boolean }) => number} */
  const add = (part) => parts.push({ hasStream: true, ...part }) - 1;
  const find = (/** @type {string[]} */ names) =>
    names.map((name) => parts.findIndex(({ stream }) => stream === name)).filter((at) => at >= 0);
  /** @type {(owner: number, kind: string, names: string[]) => void} */
  const addOwned = (owner, kind, names) => {
    for (const name of names)
      add({ ...parts[owner], name, kind, stream: name, hasStream: true, inputs: [owner], owner });
  };

  const sources = valueAt(root, "sources");
  pairsOf(sources).forEach(({ key, value: node }, at) => {
    const name = textOf(key);
    const types = pairsOf(valueAt(node, "records")).map((type) => textOf(type.key));
    const hasStream = types.length === 0;
    const stream = hasStream ? name : null;
    const source = add({
      name,
      kind: "source",
      section: "sources",
      inputs: [],
      hasStream,
      stream,
      node,
      holder: sources,
      at,
    });
    addOwned(source, "records", types);
  });
  /** What a step without `from` reads. */
  let above = parts.filter((part) => part.hasStream).length === 1 ? [parts.length - 1] : [];

  for (const section of /** @type {const} */ (["chain", "context"])) {
    let number = 0;
    for (const holder of oneOrMore(valueAt(root, section))) {
      oneOrMore(valueAt(holder, "steps")).forEach((node, at) => {
        number += 1;
        const kind = textOf(operatorOf(node)?.key);
        const ownName = textOf(valueAt(node, "name"));
        const named = namedInputs(kind, node);
        const hasStream = kind !== "split";
        const stream = hasStream && ownName ? ownName : null;
        const name = ownName || `${section}.${number}.${kind}`;
        const step = add({
          name,
          kind,
          section,
          inputs: named ? find(named) : above,
          hasStream,
          stream,
          node,
          holder,
          at,
        });
        above = hasStream ? [step] : [];
        addOwned(step, "branch", branchesOf(kind, operatorOf(node)?.value));
      });
    }
  }

  const read = new Set(parts.filter((part) => part.owner === undefined).flatMap((part) => part.inputs));
  const ends = parts.filter((part, at) => part.hasStream && !read.has(at));
  const sinks = valueAt(root, "sinks");
  pairsOf(sinks).forEach(({ key, value: node }, at) => {
    const named = namedInputs("sink", node);
    if (named?.includes("ledger") && find(["ledger"]).length === 0)
      add({ name: "ledger", kind: "ledger", section: "sources", inputs: [], stream: "ledger", node, holder: null, at });
    const inputs = named ? find(named) : ends.length > 1 ? [] : above;
    const name = `sink.${textOf(key)}`;
    add({ name, kind: "sink", section: "sinks", inputs, hasStream: false, stream: null, node, holder: sinks, at });
  });
  return { root, parts };
}
