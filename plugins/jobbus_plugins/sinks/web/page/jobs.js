// The table of jobs. The daemon filters, sorts and pages it, so its size does not matter here.

import { h } from "./dom.js";
import * as format from "./format.js";
import * as parts from "./parts.js";

const PAGE = 100;
const STATES = { running: "busy", pending: "plain", suspended: "warn", unknown: "plain", ended: "plain" };
const USUAL_STATES = ["running", "pending", "ended"];
const MOST_REASONS = 8;
const { button, field } = parts;
const HEADINGS = [
  { name: "Job", id: "Id" },
  { user: "User", queue: "Queue" },
  { state: "State" },
  { progress: "Progress", rate: "Rate" },
  { remaining: "Finish", slack: "Limit" },
  { cpu: "CPU" },
  { memory: "Memory" },
  { gpu: "GPU", wasted: "Wasted" },
  { attention: "Flags" },
];

const ORDERS = { "": "Flagged first", wasted: "Most wasted", gpu: "Least busy GPUs", slack: "Nearest its limit", user: "By user" };

export const tab = "jobs";
export const title = () => "Jobs";

export function request(query) {
  const asked = new URLSearchParams(query);
  asked.set("limit", PAGE);
  if (asked.get("sort") === "wasted" && !asked.has("order")) asked.set("order", "desc");
  return `jobs?${asked}`;
}

const isPartial = (list) => list.stale.some((it) => !it.jobs_known);

export function render(list, query) {
  const manyClusters = list.jobs.some((job) => job.cluster !== list.jobs[0].cluster);
  const counts = isPartial(list) ? null : { ...list.job_counts, ...list.flags, idle_gpus: list.idle_gpus };
  const tile = (...rest) => filterTile(query, ...rest);
  return [
    h("div.tiles",
      Object.entries(STATES).map(([state, tone]) =>
        (USUAL_STATES.includes(state) || state in list.states) &&
        tile("state", state, state === "unknown" ? "finishing" : state, tone, counts)),
      Object.keys({ ...parts.FLAGS, ...list.flags }).map((flag) =>
        (flag !== "log_unreadable" || flag in list.flags) && tile("flag", flag, ...parts.flagStyle(flag), counts)),
    ),
    parts.card(null,
      h("div.filters",
        field(query, "q", "Search jobs"),
        list.only_user ? h("span.faint", "Only the jobs of ", h("bdi", list.only_user)) : field(query, "user", "User"),
        field(query, "queue", "Queue"),
        (manyClusters || query.has("cluster")) && field(query, "cluster", "Cluster"),
        query.has("array") && h("span.faint", `Array ${query.get("array")}`),
        h("span.narrow-only", parts.choice(query, "sort", "Order", ORDERS)),
        query.size > 0 && h("a", { href: "#/" }, "Reset"),
        totals(list.totals),
        parts.pager(query, PAGE, list.jobs.length, "row", list.total),
      ),
      reasons(list, query),
      h("div.scroll", h("table.jobs",
        h("thead", h("tr", HEADINGS.map((sorts) => heading(sorts, query)))),
        h("tbody", list.jobs.map((job) => row(job, list, manyClusters))),
      )),
      !list.jobs.length && parts.nothing(whyNone(list, query)),
    ),
  ];
}

function totals(counts) {
  const words = Object.keys(STATES).filter((it) => it in counts).map((it) => `${format.number(counts[it])} ${it}`);
  return words.length > 0 && h("span.faint", `Everyone's: ${words.join(", ")}`);
}

function whyNone(list, query) {
  if (!list.ready) return "Waiting for the first polls.";
  if (isPartial(list)) return "The jobs are not known while the scheduler does not answer.";
  if (query.size) return "No job fits these filters.";
  if (Object.keys(list.totals).length) return "You have no jobs.";
  return ["There are no jobs. ", h("a", { href: "#/health" }, "Health"), " shows what is being polled."];
}

function filterTile(query, name, value, label, tone, counts) {
  const chosen = new Set(query.get(name)?.split(","));
  const pressed = chosen.delete(value) || !chosen.add(value);
  const count = counts && (value in counts ? counts[value] : 0);
  return button(`button.tile.${count ? tone : "zero"}`, { [name]: [...chosen].join(",") },
    { "aria-pressed": String(pressed), "data-key": value },
    h("b", format.number(count) ?? "–"), " ", h("span", label[0].toUpperCase() + label.slice(1)));
}

/** Why jobs wait. Each filters the table. */
function reasons({ reasons }, query) {
  const chosen = query.get("reason");
  const shown = reasons.filter((it, place) => place < MOST_REASONS || it.reason === chosen);
  return shown.length > 0 && h("div.reasons", h("span.faint", "Waiting:"), shown.map((it) =>
    button("button", { reason: it.reason === chosen ? "" : it.reason },
      { "aria-pressed": String(it.reason === chosen), title: it.reason, "data-key": it.reason },
      h("b", format.number(it.jobs)), " ", it.text || it.reason)));
}

function heading(sorts, query) {
  const current = query.get("sort") ?? "attention";
  const direction = (query.get("order") ?? (current === "wasted" && "desc")) === "desc" ? "descending" : "ascending";
  return h("th", { "aria-sort": current in sorts && direction },
    Object.entries(sorts).map(([sort, label]) => {
      const order = sort !== current ? "" : direction === "ascending" ? "desc" : "asc";
      return button(sort === current ? `button.${direction}` : "button", { sort, order }, {}, label);
    }));
}

function row(job, list, manyClusters) {
  const { now } = list;
  const cell = (kind, first, second) => h(`td.${kind}`, h("div", first), h("div.faint", second));
  const tasks = job.tasks && format.count(job.tasks, "task");
  const use = (label, ratio, held, flag) => h("td.use-of", { "data-label": ratio != null && label },
    h("div", parts.gauge(ratio, format.percent(ratio), parts.has(job, flag) ? "warn" : "use")), h("div.faint", held));
  const isStale = job.state !== "ended" && list.stale.some((it) => it.cluster === job.cluster && it.scheduler === job.scheduler);
  const wasted = job.gpu_hours_wasted >= 0.05 && `${format.hours(job.gpu_hours_wasted)} h wasted`;
  return h(`tr.is-${job.state}${isStale ? ".is-stale" : ""}`, { "data-key": [job.cluster, job.scheduler, job.id].join(" ") },
    cell("job", h("a.name", { href: parts.jobLink(job, job.id, job.submit_time), title: job.name }, parts.nameOf(job)),
      format.joined(job.name ? job.id : job.scheduler, manyClusters && job.cluster, tasks)),
    cell("owner", job.user, job.queue),
    cell("status", parts.state(job), stateNote(job, now)),
    job.state === "pending" ? waiting(job, now) : [
      cell("progress", progress(job), parts.isGuess(job) ? "estimated" : pace(job)),
      cell("finish", finish(job), parts.slack(job) ?? (job.time_limit && `limit ${format.duration(job.time_limit)}`)),
    ],
    use("CPU", job.cpu_ratio, format.count(job.cpus, "CPU")),
    use("Memory", job.memory_ratio, format.size(job.memory_bytes), "near_memory_limit"),
    use("GPU", job.gpu_ratio, format.joined(format.count(job.gpus || null, "GPU"), wasted), "idle_gpus"),
    h("td.flags", h("span.chips", parts.flags(job)), parts.figures(job).map((pair) => h("div.faint", pair.join(" ")))),
  );
}

function waiting(job, now) {
  const start = job.expected_start && `expected to start ${format.moment(job.expected_start, now)}`;
  return h("td.why", { colspan: 2 }, h("div", { title: job.reason }, job.reason_text ?? job.reason),
    h("div.faint", format.joined(start, job.dependency && `needs ${job.dependency}`)));
}

function stateNote(job, now) {
  if (job.state === "pending") return job.submit_time && `for ${format.duration(now - job.submit_time)}`;
  const ran = format.duration(parts.runSeconds(job, now));
  return format.joined(job.outcome === "failed" && parts.ending(job), ran && `${parts.isActive(job) ? "for" : "after"} ${ran}`);
}

function progress(job) {
  const tone = parts.has(job, "stalled") ? "bad" : parts.isGuess(job) ? "plain" : "busy";
  return parts.gauge(job.progress, format.progress(job.progress), tone);
}

function pace(job) {
  return parts.has(job, "stalled") ? `still for ${format.duration(job.silent_seconds)}` : format.joined(job.stage, format.rate(job.rate));
}

function finish(job) {
  if (job.remaining_seconds != null) return `in ${format.duration(job.remaining_seconds)}`;
  return job.bar_remaining_seconds != null && `in ~${format.duration(job.bar_remaining_seconds)}`;
}
