// The latest events, newest first.

import { h } from "./dom.js";
import * as format from "./format.js";
import * as parts from "./parts.js";

const PAGE = 100;
const FILTERS = ["user", "queue", "job", "type", "cluster"];
const TYPES = {
  "": "All events",
  "job_stalled,job_will_miss_limit,job_loss_not_finite,job_gpus_idle,job_near_memory_limit,job_oom_kill,*gpu_fault": "Warnings",
  "job_ended,job_requeued": "Endings",
  job_started: "Starts",
  job_submitted: "Submissions",
};
const labelled = (label, text) => text && `${label} ${text}`;
const outlook = (it) => [
  labelled("at", format.progress(it.progress)),
  labelled("finishes in", format.duration(it.remaining_seconds)),
];
const fault = (it) => [it.description ?? labelled("code", it.code), it.node, it.uuid];

/** By type: a label, a tone, and what to say of its fields. */
const KINDS = {
  job_submitted: ["Submitted", "plain", (it) => [it.queue]],
  job_started: ["Started", "busy", (it) => [
    it.attempt > 0 && `again, as attempt ${it.attempt + 1}`,
    labelled("waited", format.duration(it.wait_seconds)),
    it.nodes?.length > 4 ? `on ${it.nodes.length} nodes` : labelled("on", it.nodes?.join(", ")),
  ]],
  job_requeued: ["Requeued", "warn", (it) => [
    it.cause !== "unknown" && format.words(it.cause),
    labelled("after", format.duration(it.run_seconds)),
  ]],
  job_ended: ["Ended", null, (it) => [
    format.words(it.outcome),
    labelled("after", format.duration(it.run_seconds)),
    parts.ending(it),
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
  job_gpus_idle: ["Idle GPUs", "warn", (it) => [format.count(it.idle_gpus, "GPU"), labelled("for", format.duration(it.idle_seconds))]],
  job_near_memory_limit: ["Near memory limit", "warn", (it) => [labelled("limit", format.size(it.limit_bytes)), it.node]],
  job_oom_kill: ["Out of memory", "bad", (it) => [format.count(it.kills, "kill"), it.node]],
  job_gpu_fault: ["GPU fault", "bad", fault],
  gpu_fault: ["GPU fault", "bad", fault],
};
const allFields = ({ id, ...fields }) => Object.entries(fields).map(([name, it]) => `${name} ${JSON.stringify(it)}`);

export const tab = "events";
export const title = () => "Events";
export const request = (query) => `events?${parts.picked(query, [...FILTERS, "offset"], { offset: 0, limit: PAGE })}`;

export function render({ events, total, now }, query) {
  const rows = events.map(({ number, type, time, fields }) => {
    const [label, tone, say] = Object.hasOwn(KINDS, type) ? KINDS[type] : [format.words(type), "plain", allFields];
    const kind = parts.chip(label, tone ?? parts.outcomeTone(fields.outcome));
    return { key: number, time, fields, kind, text: format.joined(fields.tasks > 1 && format.count(fields.tasks, "task"), ...say(fields)) };
  });
  const link = (fields, time) => h("a", { href: parts.jobLink(fields, String(fields.job_id), time) }, fields.job_id);
  const filters = h("div.filters",
    parts.choice(query, "type", "Type", TYPES),
    parts.field(query, "user", "User"),
    parts.field(query, "job", "Job or array"),
    parts.field(query, "queue", "Queue"),
    query.size > 0 && h("a", { href: "#/events" }, "Reset"),
    parts.pager(query, PAGE, rows.length, "event", total));
  if (!rows.length) return parts.card(null, filters, parts.nothing(query.size ? "No event fits these filters." : "Nothing has happened yet."));
  const manyClusters = rows.some((row) => row.fields.cluster !== rows[0].fields.cluster);
  return parts.card(null, filters, parts.table([
    ["Time", (row) => format.moment(row.time, now), "faint"],
    ["Event", (row) => row.kind],
    ["Cluster", (row) => (manyClusters ? row.fields.cluster : null)],
    ["Job", ({ fields, time }) => fields.job_id && link(fields, time)],
    ["Name", (row) => row.fields.job_name],
    ["User", (row) => row.fields.user],
    ["Details", (row) => row.text, "prose"],
  ], rows));
}
