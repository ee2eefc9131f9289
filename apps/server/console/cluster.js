// The nodes of a cluster, and which of them holds each shard.

import { call, get } from "./api.js";
import { h, show } from "./dom.js";
import { Outcome } from "./outcome.js";
import { address } from "./page.js";
import { badge, section, table } from "./widgets.js";

/** @returns {import("./page.js").Page} */
export function cluster() {
  const nodes = h("div");
  const shards = h("div");
  const outcome = new Outcome();

  /** @param {string} name */
  async function forget(name) {
    if (!confirm(`Give up the node ${name}? The shards that wait for it will move to other nodes.`)) return null;
    await call("DELETE", ["cluster", "nodes", name]);
    return { text: `${name} is forgotten.` };
  }

  async function refresh() {
    const status = await get(["cluster"]);
    const byNode = table(
      [
        ["Node", (node) => [node.name, node.name === status.node && h("span", { class: "faint" }, " (this one)")]],
        ["State", (node) => badge(node.state)],
        ["Shards", (node) => node.shards, "number"],
        ["Tags", (node) => node.tags.join(", ")],
        ["Address", (node) => node.url],
        ["Action", (node) => node.state === "lost" && outcome.button("Forget", node.name, () => forget(node.name))],
      ],
      status.nodes,
      "No node has joined yet.",
    );
    const stale =
      status.trouble && h("p", { class: "outcome bad" }, `This node takes no part in the cluster: ${status.trouble}`);
    const mixed = Object.entries(status.mixed).map(([app, how]) => h("p", { class: "outcome bad" }, `${app}: ${how}`));
    show(nodes, stale, mixed, byNode);
    const byShard = table(
      [
        ["App", (shard) => shard.app],
        ["Shard", ({ app, shard }) => h("a", { href: address(app, "files", { shard }) }, shard)],
        ["State", (shard) => badge(shard.state)],
        ["Node", (shard) => shard.node],
        ["Because", (shard) => shard.cause, "prose"],
      ],
      status.shards,
      "",
    );
    show(shards, byShard);
  }

  return { content: [section("Nodes", nodes, outcome.element), section("Shards", shards)], refresh };
}
