// Each daemon and its collectors. Those in trouble come first.

import { h } from "./dom.js";
import * as format from "./format.js";
import * as parts from "./parts.js";

const SHOWN = 200;
const isFailing = (node) => node.plugins.some((plugin) => plugin.error);

export const tab = "health";
export const title = () => "Health";
export const request = () => "health";

export function render({ nodes, now }) {
  if (!nodes.length) return parts.card(null, parts.nothing("No daemon has reported yet."));
  const tile = (label, tone, { length }) =>
    h(`div.tile.${length ? tone : "zero"}`, h("b", format.number(length)), " ", h("span", label));
  const ago = (time) => time && `${format.duration(now - time)} ago`;
  return [
    h("div.tiles",
      tile("Working", "good", nodes.filter((node) => node.up && !isFailing(node))),
      tile("With a failure", "warn", nodes.filter(isFailing)),
      tile("Silent", "bad", nodes.filter((node) => !node.up)),
    ),
    parts.card(nodes.length > SHOWN && `The first ${SHOWN} of ${format.number(nodes.length)} nodes`, parts.table([
      ["Node", (node) => node.node],
      ["Cluster", clusters],
      ["State", (node) => state(node, now)],
      ["Collectors", (node) => h("span.chips", collectors(node).map((plugin) => collector(plugin, ago)))],
      ["Problems", (node) => problems(node, ago), "prose"],
      ["Last report", (node) => ago(node.time), "faint"],
      ["Version", (node) => node.version, "faint"],
    ], nodes.slice(0, SHOWN))),
  ];
}

const collectors = (node) => node.plugins.filter((plugin) => plugin.role === "collector");

/** A collector may have another than its daemon's. */
function clusters(node) {
  return [...new Set(collectors(node).map((plugin) => plugin.cluster))].sort().join(", ") || node.cluster;
}

function state(node, now) {
  if (!node.up) return h("span.state.bad", node.time ? `silent since ${format.moment(node.time, now)}` : "silent");
  return isFailing(node) ? h("span.state.warn", "failing") : h("span.state.good", "working");
}

function collector(plugin, ago) {
  const took = plugin.duration != null && `took ${format.number(1000 * plugin.duration)} ms`;
  const title = format.joined(plugin.last_success && `last worked ${ago(plugin.last_success)}`, took);
  return h(`span.chip.${plugin.error ? "bad" : "good"}`, { title }, plugin.name);
}

function problems(node, ago) {
  const failures = node.plugins.filter((plugin) => plugin.error).map((plugin) =>
    h("div", h("b", `${plugin.role} ${plugin.name}`), `: ${plugin.error}`,
      plugin.last_success != null && h("span.faint", ` (last worked ${ago(plugin.last_success)})`)));
  const drops = node.recent_drops.map((drop) =>
    h("div.faint", `${drop.component} is dropping: ${format.words(drop.reason)} (${format.number(drop.count)} since its start)`));
  return failures.length + drops.length ? [failures, drops] : null;
}
