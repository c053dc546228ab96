// The jobs that have ended, the latest first.

import { h } from "./dom.js";
import * as format from "./format.js";
import * as parts from "./parts.js";
import { filters, filtersOf, period } from "./periods.js";

const PAGE = 100;
const MOST_IN_CSV = 10000;

export const tab = "history";
export const title = () => "History";
export const pause = 15000;
export const patience = 130000;
export const request = (query) => `history?${filtersOf(query, { limit: PAGE, offset: query.get("offset") ?? 0 })}`;

export function render({ jobs, more }, query) {
  const now = Date.now() / 1000;
  const manyClusters = jobs.some((job) => job.cluster !== jobs[0].cluster);
  const use = (ratio) => parts.gauge(ratio, format.percent(ratio), "use");
  return parts.card(null,
    period(query),
    filters(query, "/history", `history?${filtersOf(query, { limit: MOST_IN_CSV })}`,
      more && h("span.faint", `of the latest ${format.number(MOST_IN_CSV)}`),
      parts.pager(query, PAGE, jobs.length, "row", null, more)),
    !jobs.length ? parts.nothing("No job that fits these filters ended in this period.") : parts.table([
      ["Job", (job) => h("a.name", { href: parts.jobLink(job, job.id, job.end_time) }, parts.nameOf(job))],
      ["Id", (job) => format.joined(job.id, manyClusters && job.cluster, job.tasks && format.count(job.tasks, "task")), "faint"],
      ["User", (job) => job.user],
      ["Outcome", (job) => [parts.state({ ...job, state: "ended" }), h("span.faint", " ", job.outcome === "failed" && parts.ending(job))]],
      ["Ended", (job) => format.moment(job.end_time, now)],
      ["Ran for", (job) => format.duration(job.run_seconds)],
      ["Held", (job) => format.joined(format.count(job.cpus, "CPU"), format.count(job.gpus || null, "GPU"))],
      ["CPU", (job) => use(job.cpu_efficiency), "short"],
      ["GPU", (job) => use(job.gpu_efficiency), "short"],
      ["GPU-hours wasted", (job) => format.hours(job.gpu_hours_wasted), "number"],
    ], jobs),
  );
}
