// What a page is, its address, and how it keeps up with the server.

import { brief } from "./words.js";

/**
 * What a page is told: the app, and the rest of its address.
 * @typedef {{ app: string, query: URLSearchParams }} Place
 * One round of refreshing: the app's status, and whether the user has just asked for fresh answers.
 * @typedef {{ status: any, isForced: boolean }} Moment
 * What a page returns: its content, and a function that refreshes the content.
 * @typedef {{ content: import("./dom.js").Child[], refresh?: (moment: Moment) => Promise<void> }} Page
 */

/** @typedef {{ unit: number | string, shard?: string | null }} Unit In a cluster, each shard numbers its own. */

/** @param {Unit} unit */
export const placeOf = ({ unit, shard }) => ({ unit: String(unit), shard: shard ?? "" });

/** @param {Unit} unit */
export const unitName = ({ unit, shard }) => (shard ? `${shard} ${unit}` : String(unit));

/**
 * @param {string} app
 * @param {string} page
 * @param {Record<string, string>} query
 */
export function address(app, page, query = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== ""));
  return `#/${app}/${page}${search.size > 0 ? `?${search}` : ""}`;
}

/** Makes the page ask the server again at once. */
export const refreshNow = () => dispatchEvent(new Event("refresh"));

/**
 * Opens an address. If it is open already, its answers are fetched again.
 * @param {string} hash
 */
export function go(hash) {
  if (location.hash === hash) refreshNow();
  else location.hash = hash;
}

/** A costly question takes at most this share of the time. */
const COSTLY_SHARE = 0.05;

/**
 * For a question that may have to read a lot. The longer it takes, the less often it is repeated.
 * @param {(moment: Moment) => Promise<void>} ask
 * @returns {(moment: Moment) => Promise<void>}
 */
export function paced(ask) {
  let dueAt = 0;
  let isBusy = false;
  return async (moment) => {
    const began = performance.now();
    if (isBusy || (began < dueAt && !moment.isForced)) return;
    dueAt = 0;
    isBusy = true;
    try {
      await ask(moment);
    } finally {
      isBusy = false;
    }
    dueAt = began + (performance.now() - began) / COSTLY_SHARE;
  };
}

/** Works out a rate from a total that is read again and again. Files make totals jump, so it looks back a while. */
export class Rates {
  static WINDOW_MS = 10_000;
  /** @type {Map<string, [number, number][]>} */
  #readings = new Map();

  /**
   * Per second, as text.
   * @param {string} name
   * @param {number} total
   */
  of(name, total) {
    const now = performance.now();
    const earlier = (this.#readings.get(name) ?? []).filter(([at, its]) => now - at <= Rates.WINDOW_MS && its <= total);
    this.#readings.set(name, [...earlier, [now, total]]);
    return earlier.length === 0 ? "…/s" : `${brief(((total - earlier[0][1]) * 1000) / (now - earlier[0][0]))}/s`;
  }
}
