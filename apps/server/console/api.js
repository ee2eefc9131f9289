// Calls the admin API. Paths are relative, so that the console works behind a proxy too.

const TOKEN = "millrace-token";
const READ_TIMEOUT_MS = 120_000;

/** @typedef {Record<string, string | number | boolean | string[] | null | undefined>} Query */

/** What the caller can do with this server, as it last said. */
export const access = { may_change: false, allows_editing: false, is_cluster: false, is_blank: false };

/** A request that the server has not answered. */
export class NoAnswer extends Error {}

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
 * @param {{ body?: BodyInit, headers?: Record<string, string>, signal?: AbortSignal }} content
 * @returns {Promise<any>}
 */
export async function call(method, steps, query = {}, { body, headers = {}, signal } = {}) {
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    if (Array.isArray(value)) for (const one of value) search.append(name, one);
    else if (value != null && value !== "" && value !== false) search.append(name, String(value));
  }
  const unanswered = () => {
    throw new NoAnswer("The server has not answered.");
  };
  const reply = await fetch(`v1/${steps.map(encodeURIComponent).join("/")}?${search}`, {
    method,
    body,
    headers: hasToken() ? { ...headers, authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : headers,
    signal: method === "GET" ? AbortSignal.timeout(READ_TIMEOUT_MS) : signal,
  }).catch(unanswered);
  const isJson = reply.headers.get("content-type")?.includes("json");
  const answer = isJson ? JSON.parse(await reply.text().catch(unanswered), keepDigits) : {};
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

/**
 * @param {string[]} steps
 * @param {unknown} request
 * @param {Query} query
 */
export function post(steps, request, query = {}) {
  return call("POST", steps, query, { body: JSON.stringify(request) });
}

/**
 * A browser refuses to read a file that has changed since it was chosen, and would report that as a network failure.
 * @param {File} file
 */
export async function checkUnchanged(file) {
  const reader = file.stream().getReader();
  await reader.read().catch(() => {
    throw new Error(`${file.name} has changed on disk since you chose it. Choose it again.`);
  });
  await reader.cancel();
}
