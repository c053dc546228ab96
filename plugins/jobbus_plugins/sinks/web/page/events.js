// The latest events, newest first.

import { h } from "./dom.js";
import * as format from "./format.js";
import * as parts from "./parts.js";

const SHOWN = 200;
const labelled = (label, text) => text && `${label} ${text}`;
const outlook = (it) => [
  labelled("at", format.progress(it.progress)),
  labelled("finishes in", format.duration(it.remaining_seconds)),
];
const fault = (it) => [it.description ?? `code ${it.code}`, it.node, it.uuid];

/** By type: a label, a tone, and what to say of its fields. */
const KINDS = {
  job_submitted: ["Submitted", "plain", (it) => [it.queue, it.tasks > 1 && format.count(it.tasks, "task")]],
  job_started: ["Started", "busy", (it) => [
    labelled("waited", format.duration(it.wait_seconds)),
    it.nodes.length > 4 ? `on ${it.nodes.length} nodes` : labelled("on", it.nodes.join(", ")),
  ]],
  job_requeued: ["Requeued", "warn", (it) => [
    it.cause !== "unknown" && format.words(it.cause),
    labelled("after", format.duration(it.run_seconds)),
  ]],
  job_ended: ["Ended", null, (it) => [
    format.words(it.outcome),
    labelled("after", format.duration(it.run_seconds)),
    labelled("exit code", it.exit_code),
    it.ran_out_of_memory && "a step ran out of memory",
  ]],
  job_summary: ["Summary", "plain", (it) => [
    labelled("CPU", format.percent(it.cpu_efficiency)),
    labelled("memory", format.percent(it.memory_efficiency)),
    labelled("GPU", format.percent(it.gpu_efficiency)),
  ]],
  job_stalled: ["Stalled", "bad", (it) => [
    ...outlook(it),
    labelled("still for", format.duration(it.silent_seconds)),
    ...(it.outlier_gpus ?? []).map((gpu) => `GPU ${gpu.index ?? gpu.uuid} on ${gpu.node} is unlike the others`),
  ]],
  job_loss_not_finite: ["Loss not finite", "bad", outlook],
  job_moving_again: ["Moving again", "good", outlook],
  job_will_miss_limit: ["Will be cut off", "bad", (it) => [
    ...outlook(it),
    it.slack_seconds < 0 && `${format.duration(-it.slack_seconds)} past its limit`,
  ]],
  job_back_on_time: ["Back on time", "good", outlook],
  job_oom_kill: ["Out of memory", "bad", (it) => [format.count(it.kills, "kill"), it.node]],
  job_gpu_fault: ["GPU fault", "bad", fault],
  gpu_fault: ["GPU fault", "bad", fault],
};
const allFields = ({ id, ...fields }) => Object.entries(fields).map(([name, it]) => `${name} ${JSON.stringify(it)}`);

export const tab = "events";
export const title = () => "Events";
export const request = () => `events?after=-${SHOWN}`;

export function render({ events, now }) {
  if (!events.length) return parts.card(null, parts.nothing("Nothing has happened yet."));
  const rows = events.toReversed().map(({ number, type, time, fields }) => {
    const [label, tone, say] = Object.hasOwn(KINDS, type) ? KINDS[type] : [format.words(type), "plain", allFields];
    const kind = parts.chip(label, tone ?? parts.outcomeTone(fields.outcome));
    return { key: number, time, fields, kind, text: format.joined(...say(fields)) };
  });
  const link = (fields) => h("a", { href: parts.jobLink(fields, fields.job_id) }, fields.job_id);
  const manyClusters = rows.some((row) => row.fields.cluster !== rows[0].fields.cluster);
  return parts.card(null, parts.table([
    ["Time", (row) => format.moment(row.time, now), "faint"],
    ["Event", (row) => row.kind],
    ["Cluster", (row) => (manyClusters ? row.fields.cluster : null)],
    ["Job", ({ fields }) => fields.job_id && link(fields)],
    ["Name", (row) => row.fields.job_name],
    ["User", (row) => row.fields.user],
    ["Details", (row) => row.text, "prose"],
  ], rows));
}
