// Who held what in a period, and how much of it they used.

import { h } from "./dom.js";
import * as format from "./format.js";
import * as parts from "./parts.js";
import { filters, filtersOf, period } from "./periods.js";

const GROUPINGS = { "": "By user", account: "By account", queue: "By queue", name: "By name", node: "By node", cluster: "By cluster" };
const RESOURCES = { GPU: ["gpu_hours", "gpu_hours_observed", "gpu_hours_busy"], CPU: ["cpu_hours", "cpu_hours_observed", "cpu_hours_used"] };
const MOST_ROWS = 200;
const MOST_DAYS = 100;
const DAY_MS = 86400000;

export const tab = "reports";
export const title = () => "Reports";
export const pause = 60000;
export const patience = 130000;

const groupingOf = (query) => query.get("by") || "user";
const reportBy = (query, by) => `report?${filtersOf(query, { by })}`;
export const request = (query) => [reportBy(query, groupingOf(query)), reportBy(query, "day")];

export function render({ rows }, query, { rows: days }) {
  const by = groupingOf(query);
  const sum = (column) => (days.some((it) => it[column] != null) ? days.reduce((total, it) => total + it[column], 0) : null);
  const tile = (label, text, tone = "plain") => text != null && h(`div.tile.${tone}`, h("b", text), " ", h("span", label));
  const ranked = rows.toSorted((a, b) => b.gpu_hours_wasted - a.gpu_hours_wasted || cpuWaste(b) - cpuWaste(a));
  return [
    parts.card(null, period(query),
      filters(query, "/reports", reportBy(query, by), h("span.pager", parts.choice(query, "by", "Grouping", GROUPINGS)))),
    !rows.length ? parts.card(null, parts.nothing("No job that fits these filters ran in this period.")) : [
      h("div.tiles",
        tile("Jobs ended", format.number(sum("jobs"))),
        tile("GPU-hours held", format.hours(sum("gpu_hours"))),
        tile("GPU-hours wasted", format.hours(sum("gpu_hours_wasted")), "warn"),
        tile("CPU-hours held", format.hours(sum("cpu_hours"))),
        tile("kWh of GPUs", format.hours(sum("gpu_energy_kwh")))),
      h("div.pair", Object.entries(RESOURCES).map(([name, columns]) => sum(columns[0]) > 0 && chart(name, columns, steps(days), query))),
      parts.card(rows.length > MOST_ROWS ? `Most wasted: the first ${MOST_ROWS} of ${format.number(rows.length)}` : "Most wasted first",
        parts.table(columns(by, query), ranked.slice(0, MOST_ROWS))),
    ],
  ];
}

const cpuWaste = (row) => row.cpu_hours_observed - row.cpu_hours_used;
const jobsLink = (query, changes) => `#/history?${new URLSearchParams({ ...Object.fromEntries(filtersOf(query)), ...changes })}`;

function columns(by, query) {
  const use = (used, observed) => (observed ? parts.gauge(used / observed, format.percent(used / observed), "use") : null);
  return [
    [by[0].toUpperCase() + by.slice(1), (row) => (row[by] ? h("a", { href: jobsLink(query, { [by]: row[by] }) }, row[by]) : "(none)")],
    ["GPU-hours wasted", (row) => format.hours(row.gpu_hours_wasted), "number"],
    ["of those measured", (row) => format.hours(row.gpu_hours_observed), "number"],
    ["GPU-hours held", (row) => format.hours(row.gpu_hours), "number"],
    ["GPU use", (row) => use(row.gpu_hours_busy, row.gpu_hours_observed)],
    ["CPU-hours held", (row) => format.hours(row.cpu_hours), "number"],
    ["CPU use", (row) => use(row.cpu_hours_used, row.cpu_hours_observed)],
    ["Jobs", (row) => format.number(row.jobs), "number"],
    ["Completed", (row) => format.percent(row.jobs ? row.jobs_completed / row.jobs : null), "number"],
  ];
}

/** Each day, or each month of a long period, with its rows. Those with none are there too. */
function steps(days) {
  const byDay = new Map(days.map((row) => [row.day, row]));
  const [first, last] = [days[0].day, days.at(-1).day].map(Date.parse);
  const dayAt = (time) => new Date(time).toISOString().slice(0, 10);
  const found = new Map();
  for (let time = first; time <= last; time += DAY_MS) {
    const label = dayAt(time).slice(0, last - first > MOST_DAYS * DAY_MS ? 7 : 10);
    const step = found.get(label) ?? { label, since: dayAt(time), rows: [] };
    found.set(label, { ...step, until: dayAt(time + DAY_MS), rows: [...step.rows, byDay.get(dayAt(time)) ?? {}] });
  }
  return [...found.values()];
}

/** What was not measured is neither used nor wasted, so it has a colour of its own. */
function chart(name, columns, steps, query) {
  const heights = steps.map((step) => columns.map((column) => step.rows.reduce((total, row) => total + (row[column] ?? 0), 0)));
  const top = Math.max(...heights.flat());
  const layers = [["plain", "held, not measured"], ["warn", "unused"], ["use", "used"]];
  const bars = steps.map(({ label, since, until }, at) => {
    const [held, observed, used] = heights[at].map(format.hours);
    const words = `${label}: ${held} ${name}-hours held, ${observed} measured, ${used} used`;
    return h("a", { href: jobsLink(query, { since, until }), title: words, "aria-label": words },
      heights[at].map((hours, layer) => h(`span.${layers[layer][0]}`, { style: `height: ${((100 * hours) / top).toFixed(1)}%` })));
  });
  return h("figure.card.chart",
    h("figcaption", h("span", `${name}-hours`), h("span.legend", layers.toReversed().map(([tone, label]) => h(`span.state.${tone}`, label)))),
    h("div.faint", format.hours(top)),
    h("div.bars", bars),
    h("div.faint", h("span", steps[0].label), h("span", steps.at(-1).label)),
  );
}
