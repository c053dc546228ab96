// The table of jobs. The daemon filters, sorts and pages it, so its size does not matter here.

import { h } from "./dom.js";
import * as format from "./format.js";
import * as parts from "./parts.js";

const PAGE = 100;
const STATES = { running: "busy", pending: "plain", suspended: "warn", ended: "plain" };
const HEADINGS = [
  { name: "Job", id: "Id" },
  { user: "User", queue: "Queue" },
  { state: "State" },
  { progress: "Progress", rate: "Rate" },
  { remaining: "Finish", slack: "Limit" },
  { cpu: "CPU" },
  { memory: "Memory" },
  { gpu: "GPU" },
  { attention: "Flags" },
];

export const tab = "jobs";
export const title = () => "Jobs";

export function request(query) {
  const asked = new URLSearchParams(query);
  asked.set("limit", PAGE);
  return `jobs?${asked}`;
}

export function render(list, query) {
  const manyClusters = list.jobs.some((job) => job.cluster !== list.jobs[0].cluster);
  const tile = (...rest) => filterTile(query, ...rest);
  return [
    h("div.tiles",
      Object.entries(STATES).map(([state, tone]) =>
        (state !== "suspended" || state in list.states) && tile("state", state, state, tone, list.states)),
      Object.keys({ ...parts.FLAGS, ...list.flags }).map((flag) =>
        (flag !== "log_unreadable" || flag in list.flags) && tile("flag", flag, ...parts.flagStyle(flag), list.flags)),
    ),
    parts.card(null,
      h("div.filters",
        field(query, "q", "Search jobs"),
        list.only_user ? h("span.faint", "Only the jobs of ", h("bdi", list.only_user)) : field(query, "user", "User"),
        field(query, "queue", "Queue"),
        (manyClusters || query.has("cluster")) && field(query, "cluster", "Cluster"),
        query.size > 0 && h("a", { href: "#/" }, "Reset"),
        totals(list.totals),
        pager(list, query),
      ),
      h("div.scroll", h("table.jobs",
        h("thead", h("tr", HEADINGS.map((sorts) => heading(sorts, query)))),
        h("tbody", list.jobs.map((job) => row(job, list.now, manyClusters))),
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
  if (query.size) return "No job fits these filters.";
  if (Object.keys(list.totals).length) return "You have no jobs.";
  return ["There are no jobs. ", h("a", { href: "#/health" }, "Health"), " shows what is being polled."];
}

/** A button that changes the address's query. Any but the pager's goes back to the first page. */
function button(tag, changes, attributes, ...content) {
  const set = JSON.stringify({ offset: "", ...changes });
  return h(tag, { type: "button", "data-set": set, ...attributes }, content);
}

function filterTile(query, name, value, label, tone, counts) {
  const chosen = new Set(query.get(name)?.split(","));
  const pressed = chosen.delete(value) || !chosen.add(value);
  const count = counts[value] ?? 0;
  return button(`button.tile.${count ? tone : "zero"}`, { [name]: [...chosen].join(",") },
    { "aria-pressed": String(pressed), "data-key": value },
    h("b", format.number(count)), " ", h("span", label[0].toUpperCase() + label.slice(1)));
}

function field(query, name, label) {
  const value = query.get(name) ?? "";
  return h("input", { type: "search", name, value, placeholder: label, "aria-label": label, "data-key": name });
}

function pager({ total, jobs }, query) {
  const offset = Number(query.get("offset"));
  const step = (label, to, possible) => button("button", { offset: to || "" }, { disabled: !possible }, label);
  const paged = total > PAGE || offset > 0;
  const range = paged && jobs.length > 0 && `${format.number(offset + 1)}–${format.number(offset + jobs.length)} of `;
  return h("span.pager", { "data-key": "pager" },
    h("span.faint", range, format.count(total, "job")),
    paged && step("Previous", Math.max(0, Math.min(offset, total) - PAGE), offset > 0),
    paged && step("Next", offset + PAGE, offset + PAGE < total),
  );
}

function heading(sorts, query) {
  const current = query.get("sort") ?? "attention";
  const direction = query.get("order") === "desc" ? "descending" : "ascending";
  return h("th", { "aria-sort": current in sorts && direction },
    Object.entries(sorts).map(([sort, label]) => {
      const order = sort === current && direction === "ascending" ? "desc" : "";
      return button(sort === current ? `button.${direction}` : "button", { sort, order }, {}, label);
    }));
}

function row(job, now, manyClusters) {
  const cell = (first, second) => h("td", h("div", first), h("div.faint", second));
  const link = parts.jobLink(job, job.id);
  const tasks = job.tasks && format.count(job.tasks, "task");
  const use = (ratio, held, flag) =>
    cell(parts.gauge(ratio, format.percent(ratio), parts.has(job, flag) ? "warn" : "use"), held);
  return h(`tr.is-${job.state}`, { "data-key": link },
    cell(h("a.name", { href: link, title: job.name }, job.name || job.id),
      format.joined(job.name ? job.id : job.scheduler, manyClusters && job.cluster, tasks)),
    cell(job.user, job.queue),
    cell(parts.state(job), stateNote(job, now)),
    cell(progress(job), parts.isGuess(job) ? "estimated" : pace(job)),
    cell(finish(job), parts.slack(job) ?? (job.time_limit && `limit ${format.duration(job.time_limit)}`)),
    use(job.cpu_ratio, format.count(job.cpus, "CPU")),
    use(job.memory_ratio, format.size(job.memory_bytes), "near_memory_limit"),
    use(job.gpu_ratio, format.count(job.gpus || null, "GPU"), "idle_gpus"),
    h("td", h("span.chips", parts.flags(job)), parts.figures(job).map((pair) => h("div.faint", pair.join(" ")))),
  );
}

function stateNote(job, now) {
  if (job.state === "pending") {
    return format.joined(job.submit_time && format.duration(now - job.submit_time), job.reason);
  }
  const ran = format.duration(parts.runSeconds(job, now));
  return ran && `${parts.isActive(job) ? "for" : "after"} ${ran}`;
}

function progress(job) {
  const tone = parts.has(job, "stalled") ? "bad" : parts.isGuess(job) ? "plain" : "busy";
  return parts.gauge(job.progress, format.progress(job.progress), tone);
}

function pace(job) {
  return parts.has(job, "stalled") ? `still for ${format.duration(job.silent_seconds)}` : format.joined(job.stage, format.rate(job.rate));
}

function finish(job) {
  return job.remaining_seconds == null ? null : `in ${format.duration(job.remaining_seconds)}`;
}
