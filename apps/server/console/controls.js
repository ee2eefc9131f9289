// Pause, resume and reload. Each says what has really happened, until that is no longer so.

import { call, get } from "./api.js";
import { h } from "./dom.js";
import { Outcome } from "./outcome.js";

/** @typedef {import("./outcome.js").Result} Result */

/**
 * @param {any} status
 * @param {Result["tone"]} tone
 * @param {string} text
 * @returns {Result}
 */
function whileAsItIs(status, tone, text) {
  const isSame = (/** @type {any} */ later) =>
    ["state", "paused_by_operator", "edition"].every((part) => later[part] === status[part]);
  return { tone, text, holds: isSame };
}

/** @param {string} app */
export function controls(app) {
  const outcome = new Outcome();
  const order = (/** @type {string} */ verb) => call("POST", ["apps", app, verb]);

  async function pause() {
    const before = await get(["apps", app]);
    // The pause would show only after the restart, when nobody expects it.
    if (before.state === "stopped")
      return whileAsItIs(before, "warn", "Nothing was paused, because the app is stopped. Restart its actor first.");
    const after = await order("pause");
    return whileAsItIs(after, "good", before.paused_by_operator ? "The app was paused already." : "The app is paused.");
  }

  async function resume() {
    const before = await get(["apps", app]);
    const after = before.paused_by_operator ? await order("resume") : before;
    const done = before.paused_by_operator ? "The operator's pause has ended" : "No operator has paused the app";
    if (after.state === "running") return whileAsItIs(after, "good", `${done}. The app is running.`);
    const retries = after.state === "paused" ? " It tries again by itself." : "";
    return whileAsItIs(after, "warn", `${done}, but it is ${after.state}: ${after.cause}.${retries}`);
  }

  async function reload() {
    const before = await get(["apps", app]);
    const after = await order("reload");
    const done = after.edition === before.edition ? "The app file is unchanged." : "The edited app file is in use.";
    return whileAsItIs(after, after.state === "running" ? "good" : "warn", `${done} The app is ${after.state}.`);
  }

  // Each button keeps its place and its meaning, whatever the state is.
  const buttons = [
    outcome.button("Pause", app, pause),
    outcome.button("Resume", app, resume),
    outcome.button("Reload", app, reload),
  ];
  return h("div", { class: "actions" }, buttons.filter(Boolean), buttons[0] && outcome.element);
}
