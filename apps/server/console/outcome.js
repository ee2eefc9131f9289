// Actions, and what they have led to. A result is shown with its time, and only for as long as it is true.

import { access, NoAnswer, Refusal } from "./api.js";
import { h, show } from "./dom.js";
import { refreshNow } from "./page.js";
import { timeOfDay } from "./words.js";

/**
 * @typedef {object} Result
 * @property {import("./dom.js").Child | import("./dom.js").Child[]} text
 * @property {"good" | "warn" | "bad"} [tone]
 * @property {(status: any) => boolean} [holds] is asked after each refresh, with the app's status
 * @property {(status: any) => Promise<Result | null>} [next] gives the result that follows, once there is one
 * @typedef {() => Promise<Result | null>} Action It gives null if there is nothing to say.
 */

/** The outcomes that show something. */
const shown = /** @type {Set<Outcome>} */ (new Set());
/** @type {string | undefined} */
let appState;

/**
 * Takes away the results that are no longer true, and follows those that are not final.
 * @param {any} status
 * @param {number} askedAt when the status was asked for. It says nothing about a later result.
 */
export async function reviewOutcomes(status, askedAt) {
  appState = status?.state;
  for (const outcome of [...shown]) await outcome.review(status, askedAt);
}

export class Outcome {
  element = h("div", { role: "status", class: "outcome" });
  /** @type {Result | null} */
  #result = null;
  #shownAt = 0;

  /** @param {Result | null} result */
  say(result) {
    this.#result = result;
    this.#shownAt = performance.now();
    this.element.className = `outcome ${result?.tone ?? "good"}`;
    this.element.replaceChildren();
    if (result) show(this.element, h("time", { class: "faint" }, timeOfDay()), " ", result.text);
    if (result) shown.add(this);
    else shown.delete(this);
  }

  /**
   * @param {any} status
   * @param {number} askedAt
   */
  async review(status, askedAt) {
    const result = this.#result;
    if (askedAt < this.#shownAt) return;
    if (!this.element.isConnected || result?.holds?.(status) === false) return this.say(null);
    const next = await result?.next?.(status);
    if (!next || result !== this.#result) return;
    this.say(next);
    // The rest of the page was fetched before this result.
    refreshNow();
  }

  /**
   * Runs an action unless its control is still busy, and shows what it answers or why it has failed.
   * @param {Element} control
   * @param {Action} action
   */
  async run(control, action) {
    if (control.ariaDisabled === "true") return;
    control.ariaDisabled = "true";
    this.say(null);
    this.say(await action().catch(failure));
    control.ariaDisabled = null;
    refreshNow();
  }

  /**
   * A button that changes something. The read token gets none.
   * @param {string} label
   * @param {string} subject what it acts on, for those who cannot see its row
   * @param {Action} action
   */
  button(label, subject, action) {
    const name = `${label} ${subject}`.trim();
    // The second click of a double click may land on a button that has taken the place of the first.
    const click = (/** @type {Event} */ event) =>
      /** @type {MouseEvent} */ (event).detail > 1 || this.run(/** @type {Element} */ (event.currentTarget), action);
    return access.may_change && h("button", { type: "button", "aria-label": name, "data-key": name, click }, label);
  }
}

/**
 * @param {Error} error
 * @returns {Result}
 */
export function failure(error) {
  if (error instanceof NoAnswer)
    return { tone: "bad", text: "The server has not answered, so this may or may not have been done." };
  const stateThen = appState;
  const isForNow = error instanceof Refusal && [409, 503].includes(error.status);
  return { tone: "bad", text: error.message, holds: (status) => !isForNow || status?.state === stateThen };
}
