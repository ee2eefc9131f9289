// The files that an app is tried on. They stay chosen while other pages are open.

import { call, checkUnchanged } from "../api.js";
import { h } from "../dom.js";

export const samples = {
  /** @type {File[]} */
  inputs: [],
  /** @type {Map<string, File>} By segment. */
  lookups: new Map(),
};

/**
 * Sends a request together with the sample files.
 * @param {string[]} route
 * @param {unknown} request
 * @param {string[]} segments those that the app has now
 * @param {AbortSignal} [signal]
 */
export async function withSamples(route, request, segments = [], signal) {
  const body = new FormData();
  body.append("request", new Blob([JSON.stringify(request)]));
  const inputs = samples.inputs.map((file) => /** @type {const} */ (["input", file]));
  const lookups = [...samples.lookups].filter(([segment]) => segments.includes(segment));
  for (const [name, file] of [
    ...inputs,
    ...lookups.map(([segment, file]) => /** @type {const} */ ([`lookup.${segment}`, file])),
  ]) {
    await checkUnchanged(file);
    body.append(name, file);
  }
  return call("POST", route, {}, { body, signal });
}

/**
 * A file field that also takes files which are dropped on it.
 * @param {string} label
 * @param {File[]} chosen
 * @param {(files: File[]) => void} take
 */
export function dropZone(label, chosen, take, multiple = false) {
  const names = h("span", {}, chosen.map(({ name }) => name).join(", ") || "Drop here, or click to choose");
  const input = h("input", { type: "file", multiple });
  const accept = (/** @type {FileList | null | undefined} */ list) => {
    const files = [...(list ?? [])].slice(0, multiple ? undefined : 1);
    // Otherwise the browser would not notice that the same file is chosen again.
    input.value = "";
    if (files.length === 0) return;
    names.textContent = files.map(({ name }) => name).join(", ");
    take(files);
  };
  input.addEventListener("change", () => accept(input.files));
  const dragover = (/** @type {Event} */ event) => event.preventDefault();
  const drop = (/** @type {any} */ event) => {
    event.preventDefault();
    accept(event.dataTransfer?.files);
  };
  return h("label", { class: "drop", "data-key": label, dragover, drop }, label, names, input);
}
