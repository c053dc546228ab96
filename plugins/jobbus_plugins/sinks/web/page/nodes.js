// A map of the cluster, what is free in each queue, and one node in full.

import { h } from "./dom.js";
import * as format from "./format.js";
import * as parts from "./parts.js";

const TONES = { idle: "good", mixed: "use", allocated: "busy", reserved: "plain", draining: "warn", drained: "warn", down: "bad" };
const COLOURS = { "": "Colour by state", gpu: "Colour by GPU use" };
const MOST_ROWS = 200;
const MOST_NAMED = 64;

export const tab = "nodes";
export const title = (query) => query.get("node") ?? "Nodes";
export const pause = 5000;
export const request = (query) => `nodes?${parts.picked(query, ["node", "state", "queue", "cluster"])}`;

const link = ({ cluster, name }) => `#/nodes?${new URLSearchParams({ node: name, cluster })}`;
const state = (node) => h(`span.state.${TONES[node.state]}`, node.state);
const total = (amounts) => Object.values(amounts).reduce((sum, it) => sum + it, 0);

export function render(list, query) {
  if (query.has("node") && list.nodes.length === 1) return oneNode(list.nodes[0], list);
  if (!list.queues.length && !query.size) return parts.card(null, parts.nothing("No scheduler has listed its nodes."));
  const counts = {};
  for (const queue of list.queues.filter((it) => !it.name || query.has("queue"))) {
    for (const [name, count] of Object.entries(queue.nodes)) counts[name] = (counts[name] ?? 0) + count;
  }
  const troubled = list.nodes.filter((node) => ["warn", "bad"].includes(TONES[node.state]) || node.faults || node.stranded_gpus);
  return [
    h("div.tiles", Object.entries(TONES).map(([name, tone]) =>
      parts.button(`button.tile.${counts[name] ? tone : "zero"}`, { state: query.get("state") === name ? "" : name },
        { "aria-pressed": String(query.get("state") === name), "data-key": name },
        h("b", format.number(counts[name] ?? 0)), " ", h("span", name[0].toUpperCase() + name.slice(1))))),
    parts.card(null,
      h("div.filters", parts.field(query, "queue", "Queue"), query.size > 0 && h("a", { href: "#/nodes" }, "Reset"),
        h("span.pager", h("span.faint", format.count(list.nodes.length, "node")), parts.choice(query, "colour", "Colour", COLOURS))),
      h(`div.map${list.nodes.length > MOST_NAMED ? "" : ".named"}`, list.nodes.map((node) => square(node, query.get("colour"), list.nodes.length)))),
    parts.card("Queues", parts.table(queueColumns(list.queues), list.queues)),
    troubled.length > 0 && parts.card("Nodes that need a look", parts.table([
      ["Node", (node) => h("a", { href: link(node) }, node.name)],
      ["State", state],
      ["Since", (node) => format.moment(node.since, list.now)],
      ["Why", (node) => format.joined(node.reason, stranded(node), ...(node.faults ?? [])), "prose"],
    ], troubled.slice(0, MOST_ROWS))),
  ];
}

const stranded = (node) => node.stranded_gpus && `${format.count(node.stranded_gpus, "idle GPU")}, with no CPU or memory left`;

/** Where GPU use is not known, a node has no colour. */
function square(node, colour, count) {
  const use = node.gpu_ratio == null ? null : `GPUs ${format.percent(node.gpu_ratio)} busy`;
  const words = format.joined(node.name, node.state, node.reason, use);
  const shade = colour !== "gpu" ? 70 : use ? 10 + 80 * node.gpu_ratio : 0;
  return h(`a.${colour === "gpu" ? "use" : TONES[node.state]}${node.faults ? ".faulty" : ""}`,
    { href: link(node), title: words, "aria-label": words, style: `--shade: ${Math.round(shade)}%` }, count <= MOST_NAMED && node.name);
}

function queueColumns(queues) {
  const manyPlaces = queues.filter((it) => !it.name).length > 1;
  const amounts = (label, field) => ["allocated", "idle", "reserved", "unavailable"].map((its) => [
    `${label} ${{ allocated: "held", idle: "free" }[its] ?? its}`,
    (queue) => (queues.some((it) => it[field][its] || (its === "idle" && total(it[field]))) ? format.number(queue[field][its]) : null),
    "number",
  ]);
  return [
    ["Queue", (queue) => format.joined(queue.name || "all nodes", manyPlaces && `${queue.cluster} (${queue.scheduler})`)],
    ["Nodes", (queue) => format.number(total(queue.nodes)), "number"],
    ...amounts("GPUs", "gpus"),
    ["GPUs stranded", (queue) => format.number(queue.stranded_gpus || null), "number"],
    ["GPUs asked for", (queue) => format.number(queue.pending_gpus), "number"],
    ...amounts("CPUs", "cpus"),
    ["CPUs asked for", (queue) => format.number(queue.pending_cpus), "number"],
  ];
}

function oneNode(node, { jobs, now }) {
  const held = (amounts, spell) => total(amounts) > 0 && `${spell(amounts.allocated)} of ${spell(total(amounts))} held`;
  const facts = {
    Cluster: `${node.cluster} (${node.scheduler})`,
    "Its scheduler says": node.native_state,
    Reason: node.reason,
    Since: format.moment(node.since, now),
    Queues: node.queues?.join(", "),
    CPUs: held(node.cpus, format.number),
    Memory: held(node.memory_bytes, format.size),
    GPUs: held(node.gpus, format.number),
    "GPU use": format.percent(node.gpu_ratio),
    Stranded: stranded(node),
  };
  return [
    h("div.heading", h("h1", h("bdi", node.name)), state(node),
      h("a", { href: `#/history?${new URLSearchParams({ node: node.name, cluster: node.cluster })}` }, "Its past jobs")),
    h("dl.about", parts.definitions(Object.entries(facts))),
    node.faults && parts.card("Faults of its GPUs", node.faults.map((it) => h("p.advice", it))),
    parts.card("Jobs", !jobs.length ? parts.nothing("None that you may see.") : parts.table([
      ["Job", (job) => h("a.name", { href: parts.jobLink(job, job.id, job.submit_time) }, parts.nameOf(job))],
      ["Id", (job) => job.id, "faint"],
      ["User", (job) => job.user],
      ["Running for", (job) => format.duration(parts.runSeconds(job, now))],
      ["CPU", (job) => format.percent(job.cpu_ratio)],
      ["GPU", (job) => format.percent(job.gpu_ratio)],
      ["Flags", (job) => job.flags && h("span.chips", parts.flags(job))],
    ], jobs)),
  ];
}
