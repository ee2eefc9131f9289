// The form that asks for a token.

import { h } from "./dom.js";
import { field, form, section } from "./widgets.js";

/**
 * @param {boolean} wasRefused
 * @param {(token: string) => void} take
 */
export function signIn(wasRefused, take) {
  const input = field("Token", {
    name: "token",
    type: "password",
    required: true,
    pattern: "[ -~]+",
    autocomplete: "current-password",
  });
  return section(
    "Sign in",
    h("p", {}, "Give the server's MILLRACE_TOKEN, or its MILLRACE_READ_TOKEN for read-only access."),
    form([input], "Sign in", (values) => take(String(values.get("token")).trim())),
    wasRefused && h("p", { role: "alert", class: "outcome bad" }, "The server does not accept that token."),
  );
}
