// The page Studio. The editor is large, so it is fetched only for those who may use it.

import { access } from "../api.js";
import { h } from "../dom.js";
import { section } from "../widgets.js";

/**
 * @param {import("../page.js").Place} place
 * @returns {import("../page.js").Page}
 */
export function studio({ app }) {
  const why = "An app file can read the server's files and secrets.";
  if (!access.allows_editing) {
    const start = h("code", {}, "millrace run app.yaml --allow-editing");
    return {
      content: [
        section("Editing is off", h("p", {}, `${why} To edit here, set MILLRACE_TOKEN, and start `, start, ".")),
      ],
    };
  }
  if (!access.may_change) return { content: [section("Editing needs the full token", h("p", {}, why))] };

  const root = h("div", { class: "stack" });
  /** @type {import("../page.js").Page["refresh"]} */
  let refresh;
  return {
    content: [root],
    async refresh(moment) {
      refresh ??= await (await import("./workbench.js")).workbench(app, root);
      await refresh(moment);
    },
  };
}
