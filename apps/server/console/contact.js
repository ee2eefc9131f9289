// Says so when what the page shows may no longer be true.

import { show } from "./dom.js";
import { timeOfDay } from "./words.js";

/** A server that takes longer than this to say how it is counts as gone. */
const PATIENCE_MS = 3000;

export class Contact {
  /** @type {string | null} */
  #lastAt = null;

  /**
   * @param {Element} banner
   * @param {() => void} onLoss
   */
  constructor(banner, onLoss) {
    this.banner = banner;
    this.onLoss = onLoss;
  }

  /**
   * Waits for an answer however long it takes, and warns meanwhile.
   * @template T
   * @param {Promise<T>} answer
   */
  async expect(answer) {
    const timer = setTimeout(() => this.lose(), PATIENCE_MS);
    const result = await answer.finally(() => clearTimeout(timer));
    this.#lastAt = timeOfDay();
    this.clear();
    return result;
  }

  get isLost() {
    return document.body.classList.contains("stale");
  }

  lose(cause = "The server does not answer.") {
    show(
      this.banner,
      cause,
      this.#lastAt && ` The last contact was at ${this.#lastAt}, and the page is as it was then.`,
    );
    document.body.classList.add("stale");
    this.onLoss();
  }

  clear() {
    show(this.banner);
    document.body.classList.remove("stale");
  }
}
