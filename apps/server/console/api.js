// Calls the admin API. Paths are relative, so that the console works behind a proxy too.

const TOKEN = "millrace-token";
const READ_TIMEOUT_MS = 30_000;

/** @typedef {Record<string, string | number | boolean | string[] | null | undefined>} Query */

/** An error status from the server. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {{ detail?: string, errors?: { line: number, detail: string }[] }} problem
   */
  constructor(status, { detail = `The server answers ${status}`, errors = [] }) {
    super([detail, ...errors.slice(1).map((bad) => `line ${bad.line}: ${bad.detail}`)].join("\n"));
    this.status = status;
  }
}

/**
 * The token is kept only for this browser tab.
 * @param {string | null} token
 */
export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN);
  else sessionStorage.setItem(TOKEN, token);
}

export function hasToken() {
  return sessionStorage.getItem(TOKEN) !== null;
}

/**
 * Keeps a long integer as text, because a JavaScript number would round it.
 * @param {string} _name
 * @param {unknown} value
 * @param {{ source?: string }} [context]
 */
function keepDigits(_name, value, context) {
  return Number.isInteger(value) && !Number.isSafeInteger(value) ? (context?.source ?? value) : value;
}

/**
 * @param {string} method
 * @param {string[]} steps of the path, behind /v1
 * @param {Query} query entries without a value are left out, except in a list
 * @param {{ body?: Blob, headers?: Record<string, string> }} content
 * @returns {Promise<any>}
 */
export async function call(method, steps, query = {}, { body, headers = {} } = {}) {
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    if (Array.isArray(value)) for (const one of value) search.append(name, one);
    else if (value != null && value !== "" && value !== false) search.append(name, String(value));
  }
  const reply = await fetch(`v1/${steps.map(encodeURIComponent).join("/")}?${search}`, {
    method,
    body,
    headers: hasToken() ? { ...headers, authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : headers,
    signal: method === "GET" ? AbortSignal.timeout(READ_TIMEOUT_MS) : null,
  });
  const answer = reply.headers.get("content-type")?.includes("json") ? JSON.parse(await reply.text(), keepDigits) : {};
  if (!reply.ok) throw new Refusal(reply.status, answer);
  return answer;
}

/**
 * @param {string[]} steps
 * @param {Query} query
 */
export function get(steps, query = {}) {
  return call("GET", steps, query);
}
