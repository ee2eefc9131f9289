// Changes YAML by replacing only the characters that must change. So comments and layout stay as they were written.

import { isMap, isScalar, isSeq } from "../vendor/editor.js";
import { isEmpty, pairOf, pairsOf, textOf } from "./model.js";

/**
 * An entry in both of YAML's styles: as lines without indentation, and for the inside of `{ }` or `[ ]`.
 * @typedef {{ block: string[], flow: string }} Entry
 */

const INDENT = "  ";

/** @type {(text: string, from: number, to: number, insert: string) => string} */
const splice = (text, from, to, insert) => text.slice(0, from) + insert + text.slice(to);
/** @type {(text: string, at: number) => number} */
const lineStart = (text, at) => (at === 0 ? 0 : text.lastIndexOf("\n", at - 1) + 1);
/** @type {(text: string, at: number) => number} */
const lineEnd = (text, at) => (text.includes("\n", at) ? text.indexOf("\n", at) : text.length);
/** @type {(text: string, at: number) => string} */
const marginAt = (text, at) => " ".repeat(at - lineStart(text, at));
/** @type {(lines: string[]) => string[]} */
export const indented = (lines) => lines.map((line) => INDENT + line);
/** @type {(lines: string[], margin: string) => string} */
const following = (lines, margin) => lines.map((line) => `\n${margin}${line}`).join("");

/** @type {(node: any) => boolean} */
const isBlock = (node) => (isMap(node) || isSeq(node)) && !node.flow;

/**
 * Where a node or a pair ends, without the comments and empty lines after it.
 * @param {string} text
 * @param {any} node
 * @returns {number}
 */
function endOf(text, node) {
  if (node.key)
    return isEmpty(node.value) && !node.value?.type?.startsWith("QUOTE")
      ? colonEnd(text, node)
      : endOf(text, node.value);
  if (isBlock(node)) return endOf(text, node.items.at(-1));
  return text.slice(0, node.range[1]).trimEnd().length;
}

/** @type {(text: string, pair: any) => number} */
const colonEnd = (text, { key }) => key.range[1] + (/^ *:/.exec(text.slice(key.range[1]))?.[0].length ?? 0);
/** @type {(node: any) => number} */
const startOf = (node) => (node.key ?? node).range[0];

/**
 * Where the line of an entry of a block collection starts. A list's `-` may stand on a line before its value.
 * @param {string} text
 * @param {any} collection
 * @param {number} at
 */
function entryStart(text, collection, at) {
  let start = lineStart(text, startOf(collection.items[at]));
  const dash = `${marginAt(text, collection.range[0])}-`;
  while (isSeq(collection) && start > 0 && !text.startsWith(dash, start)) start = lineStart(text, start - 1);
  return start;
}

/**
 * Puts an entry into a map or a list, before the one that is `at` this place and before that one's comments.
 * @param {string} text
 * @param {any} collection
 * @param {number} at
 * @param {Entry} entry
 */
export function insertEntry(text, collection, at, { block, flow }) {
  const previous = collection.items[at - 1];
  if (collection.flow) {
    // In a flow list, a map of one key needs no braces.
    if (!"{[".includes(text[collection.range[0]])) {
      const start = startOf(collection.items[0]);
      const own = text.slice(start, endOf(text, collection.items[0]));
      return splice(text, start, start + own.length, `{ ${(previous ? [own, flow] : [flow, own]).join(", ")} }`);
    }
    if (previous) return splice(text, endOf(text, previous), endOf(text, previous), `, ${flow}`);
    const [start, end] = collection.range;
    if (collection.items.length === 0) return splice(text, start + 1, end - 1, isMap(collection) ? ` ${flow} ` : flow);
    return splice(text, startOf(collection.items[0]), startOf(collection.items[0]), `${flow}, `);
  }
  const margin = marginAt(text, collection.range[0]);
  if (previous) {
    const end = lineEnd(text, endOf(text, previous));
    return splice(text, end, end, following(block, margin));
  }
  let start = lineStart(text, collection.range[0]);
  // The first key of a list's entry shares its line with the `-`.
  if (text.slice(start, collection.range[0]).trim() !== "")
    return splice(text, collection.range[0], collection.range[0], block.map((line) => `${line}\n${margin}`).join(""));
  while (start > 0 && /^\s*#/.test(text.slice(lineStart(text, start - 1), start))) start = lineStart(text, start - 1);
  return splice(text, start, start, block.map((line) => `${margin}${line}\n`).join(""));
}

/**
 * Takes an entry out of a map or a list. The comments above it stay, since they may be about more than it.
 * @param {string} text
 * @param {any} collection
 * @param {number} at
 */
export function removeEntry(text, collection, at) {
  const end = endOf(text, collection.items[at]);
  if (!collection.flow) return splice(text, entryStart(text, collection, at), lineEnd(text, end) + 1, "");
  const comma = /^\s*, */.exec(text.slice(end))?.[0].length;
  const start = startOf(collection.items[at]);
  if (comma !== undefined) return splice(text, start, end + comma, "");
  return splice(text, start - (/, *$/.exec(text.slice(0, start))?.[0].length ?? 0), end, "");
}

/**
 * Gives a pair another value, which fits on one line.
 * @param {string} text
 * @param {any} pair
 * @param {string} value
 */
function replaceValue(text, pair, value) {
  const afterColon = colonEnd(text, pair);
  const comments = isBlock(pair.value) ? (text.slice(afterColon, endOf(text, pair)).match(/(?<=\s)#.*/g) ?? []) : [];
  const colon = afterColon === pair.key.range[1] ? ":" : "";
  return splice(text, afterColon, endOf(text, pair), [`${colon} ${value}`, ...comments].join(" "));
}

/**
 * Sets a key of a map. A new key goes to the top, but after `name`.
 * @param {string} text
 * @param {any} map
 * @param {string} key
 * @param {string} value
 */
export function setKey(text, map, key, value) {
  if (!isMap(map)) throw new Error("This part is not written as a map, so change it in the text.");
  const pair = pairOf(map, key);
  if (pair) return replaceValue(text, pair, value);
  const line = `${key}: ${value}`;
  return insertEntry(text, map, textOf(pairsOf(map)[0]?.key) === "name" ? 1 : 0, { block: [line], flow: line });
}

/**
 * Gives its first entry to a key that has no value yet.
 * @param {string} text
 * @param {any} map
 * @param {any} pair
 * @param {Entry} value
 */
export function fillIn(text, map, pair, { block, flow }) {
  if (map.flow) return replaceValue(text, pair, flow);
  if (!isScalar(pair.value) && pair.value !== null) throw new Error("This part is an alias, so change it in the text.");
  const end = lineEnd(text, colonEnd(text, pair));
  return splice(text, end, end, following(indented(block), marginAt(text, startOf(pair))));
}
