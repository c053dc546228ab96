// One job in full.

import { h } from "./dom.js";
import * as format from "./format.js";
import * as parts from "./parts.js";
import { plots } from "./plots.js";

const MOST_ROWS = 256;
const SOURCES = {
  report: "by its own report",
  bar: "by a bar that it prints",
  steps: "by its finished steps",
  history: "estimated from earlier runs",
  scheduler: "estimated by its scheduler",
};
const UNMEASURED = {
  no_agent: "Its use is unknown: no daemon on its nodes has measured it.",
  no_cgroup: "Its use is unknown: none of the cgroups on its nodes is known to be this job's.",
};

export const tab = "jobs";
export const title = (query) => `Job ${query.get("id")}`;

export function request(query) {
  const where = new URLSearchParams(query);
  where.delete("id");
  return `jobs/${(query.get("id") ?? "").split("/").map(encodeURIComponent).join("/")}?${where}`;
}

export function render(detail) {
  const { job, now, meters, nodes, gpus } = detail;
  return [
    h("div.heading", h("h1", h("bdi", parts.nameOf(job))), parts.state(job), h("span.chips", parts.flags(job))),
    about(detail),
    closing(detail),
    parts.isActive(job) && outlook(job, now),
    detail.log_problem !== "" && parts.card(null,
      parts.nothing(`Its output cannot be followed: ${format.words(detail.log_problem)}.`)),
    detail.progress_hint !== "" && parts.card(null, parts.nothing(detail.progress_hint)),
    detail.unmeasured !== "" && parts.card(null, parts.nothing(UNMEASURED[detail.unmeasured])),
    job.state === "ended" && job.start_time != null && !detail.summary_lines.length && !detail.task_rows.length &&
      parts.card(null, parts.nothing("What it used is unknown: no daemon on its nodes measured it.")),
    detail.task_rows.length > 0 && parts.card(
      ["Tasks ", h("a", { href: `#/?${new URLSearchParams({ array: job.id, cluster: job.cluster })}` }, "in the table of jobs")],
      parts.table(taskColumns(now), detail.task_rows)),
    plots(detail.trend, now),
    detail.attempts.length > 1 && listing("Attempts", attemptColumns(now), detail.attempts),
    listing("Meters", METER_COLUMNS, meters),
    listing("Nodes", NODE_COLUMNS, nodes),
    listing("GPUs", GPU_COLUMNS, gpus),
  ];
}

function about({ job, tasks, attributes, now }) {
  const counts = Object.entries(tasks).map(([name, count]) => `${format.number(count)} ${format.words(name)}`);
  const held = format.joined(format.count(job.nodes, "node"), format.count(job.cpus, "CPU"),
    format.size(job.memory_bytes), format.count(job.gpus || null, "GPU"));
  const facts = {
    Id: job.id,
    Array: job.array && h("a", { href: parts.jobLink(job, job.array, job.submit_time) }, job.array),
    Tasks: format.joined(...counts) || format.number(job.tasks),
    User: job.user,
    Account: job.account,
    Queue: job.queue,
    Cluster: `${job.cluster} (${job.scheduler})`,
    [job.start_time == null ? "Requests" : job.state === "ended" ? "Held" : "Holds"]: held,
    "Time limit": format.duration(job.time_limit),
    Submitted: format.moment(job.submit_time, now),
    "Why it waits": job.state === "pending" && (job.reason_text ? `${job.reason_text} (${job.reason})` : job.reason),
    Needs: job.dependency,
    "Expected start": format.moment(job.expected_start, now),
    Priority: format.number(job.priority),
    Started: format.moment(job.start_time, now),
    Ended: format.moment(job.end_time, now),
    Requeued: format.count(job.attempt, "time"),
    "Exit code": job.exit_code?.toString(),
    Signal: job.signal?.toString(),
  };
  return h("dl.about", parts.definitions([...Object.entries(facts), ...Object.entries(attributes), ...parts.figures(job)]));
}

function closing({ summary_lines: lines, advice }) {
  return lines.length + advice.length > 0 && h("div.pair",
    lines.length > 0 && parts.card("What it used", h("dl.lines", parts.definitions(lines))),
    advice.length > 0 && parts.card("Next time",
      advice.map((line) => h("p.advice",
        line.startsWith("-") ? h("code", line) : `${line[0].toUpperCase()}${line.slice(1)}.`))),
  );
}

function outlook(job, now) {
  const stalled = parts.has(job, "stalled");
  const progress = job.progress != null && parts.card("Progress",
    h("p.figure", h("b", format.progress(job.progress)), h("span.faint",
      format.joined(format.rate(job.rate), SOURCES[job.progress_source],
        stalled && `still for ${format.duration(job.silent_seconds)}`))),
    parts.bar(job.progress, stalled ? "bad" : "busy"));
  const stage = job.stage && parts.card("Stage",
    h("p.figure", h("b", h("bdi", job.stage)), h("span.faint", format.rate(job.rate))));
  const time = job.start_time != null && parts.card("Time", timeline(job, now));
  return (progress || stage || time) && h("div.pair", progress || stage || false, time);
}

/** The run so far, what is left of it, and a mark where its limit falls. */
function timeline(job, now) {
  const ran = parts.runSeconds(job, now);
  const left = job.remaining_seconds;
  // Time in suspension moves the limit, which only the slack knows of.
  const limit = job.slack_seconds == null ? job.time_limit : ran + left + job.slack_seconds;
  const span = Math.max(ran + (left ?? 0), limit ?? 0, 1);
  const share = (seconds) => `${((100 * seconds) / span).toFixed(1)}%`;
  const words = left == null
    ? [h("b", format.duration(ran)), h("span.faint", limit ? `of its limit of ${format.duration(limit)}` : "so far")]
    : [h("b", `${format.duration(left)} left`),
      h("span.faint", `finishes at ${format.moment(now + left, now)}`, job.slack_seconds != null && " · ", parts.slack(job))];
  return [
    h("p.figure", words),
    limit != null && h(`span.bar.${parts.has(job, "will_be_cut_off") ? "bad" : "busy"}`, { "aria-hidden": "true" },
      h("span", { style: `width: ${share(ran)}` }),
      h("span.ahead", { style: `width: ${share(ran + (left ?? 0))}` }),
      h("span.limit", { style: `width: ${share(limit)}` }, h("small", "limit"))),
  ];
}

function listing(heading, columns, rows) {
  const cut = rows.length > MOST_ROWS ? `: the first ${MOST_ROWS} of ${format.number(rows.length)}` : "";
  return rows.length > 0 && parts.card(heading + cut, parts.table(columns, rows.slice(0, MOST_ROWS)));
}

function share(used, whole, spell, tone = "use") {
  if (used == null) return null;
  return whole ? parts.gauge(used / whole, `${spell(used)} of ${spell(whole)}`, tone) : spell(used);
}

const METER_COLUMNS = [
  ["Name", (meter) => meter.name],
  ["Count", (meter) => share(meter.done, meter.total, format.number, "busy")],
  ["Rate", (meter) => format.rate(meter.rate)],
  ["Source", (meter) => meter.source],
  ["Message", (meter) => meter.message, "prose"],
];

const taskColumns = (now) => [
  ["Task", (task) => (task.id.includes("[") ? task.id : h("a", { href: parts.jobLink(task, task.id, task.submit_time) }, task.id))],
  ["State", parts.state],
  ["Why", (task) => task.reason_text ?? task.reason ?? parts.ending(task)],
  ["Ran for", (task) => format.duration(parts.runSeconds(task, now))],
  ["Progress", (task) => parts.gauge(task.progress, format.progress(task.progress))],
  ["CPU", (task) => format.percent(task.cpu_ratio)],
  ["Memory", (task) => format.percent(task.memory_ratio)],
  ["GPU", (task) => format.percent(task.gpu_ratio)],
  ["Flags", (task) => task.flags && h("span.chips", parts.flags(task))],
];

const attemptColumns = (now) => [
  ["Attempt", (run) => format.number((run.attempt ?? 0) + 1)],
  ["Started", (run) => format.moment(run.start_time, now)],
  ["Ran for", (run) => format.duration(run.run_seconds)],
  ["Nodes", (run) => run.nodes?.join(", "), "prose"],
  ["Ended", (run) => format.joined(run.requeued && "requeued", run.outcome && format.words(run.outcome))],
];

const NODE_COLUMNS = [
  ["Node", (node) => h("a", { href: `#/nodes?${new URLSearchParams({ node: node.name })}` }, node.name)],
  ["CPUs", (node) => format.number(node.cpus)],
  ["CPU time", (node) => format.duration(node.cpu_seconds)],
  ["Memory", (node) =>
    share(node.memory_working_set_bytes, node.memory_limit_bytes ?? node.memory_bytes, format.size)],
  ["Not reclaimable", (node) => format.size(node.memory_unreclaimable_bytes)],
  ["Out-of-memory kills", (node) => format.number(node.oom_kills)],
];

const GPU_COLUMNS = [
  ["Node", (gpu) => gpu.node],
  ["GPU", (gpu) => h("span", { title: gpu.uuid },
    format.joined(gpu.index?.toString(), gpu.name) || gpu.uuid || "granted, and never used")],
  ["Use", (gpu) => parts.gauge(gpu.utilization, format.percent(gpu.utilization), "use")],
  ["Stall", (gpu) => (gpu.outlier ? parts.chip("Unlike the others", "bad") : null)],
  ["Memory", (gpu) => share(gpu.memory_used_bytes, gpu.memory_total_bytes, format.size)],
  ["Power", (gpu) => (gpu.power_watts == null ? null : `${Math.round(gpu.power_watts)} W`)],
  ["Idle for", (gpu) => (gpu.idle_seconds ? parts.chip(format.duration(gpu.idle_seconds), "warn") : null)],
];
