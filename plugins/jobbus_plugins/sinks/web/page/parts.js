// What more than one view shows.

import { h } from "./dom.js";
import * as format from "./format.js";

export const FLAGS = {
  stalled: ["Stalled", "bad"],
  will_be_cut_off: ["Will be cut off", "bad"],
  loss_not_finite: ["Loss not finite", "bad"],
  idle_gpus: ["Idle GPUs", "warn"],
  near_memory_limit: ["Near memory limit", "warn"],
  log_unreadable: ["Log unreadable", "plain"],
};
const STATE_TONES = { running: "busy", suspended: "warn", completed: "good" };
const FAILURES = ["failed", "timeout", "oom", "node_failed"];

export const isActive = (job) => job.state === "running" || job.state === "suspended";
export const has = (job, flag) => job.flags?.includes(flag);
export const isGuess = (job) => ["history", "scheduler"].includes(job.progress_source);
export const chip = (text, tone) => h(`span.chip.${tone}`, text);
export const outcomeTone = (word) => STATE_TONES[word] ?? (FAILURES.includes(word) ? "bad" : "plain");

/** An id may be used again, so `at` is a time by which the job had been submitted. */
export function jobLink({ cluster, scheduler }, id, at) {
  const lasting = id.replace(/^(\d+)_\[.*/, "$1"); // a group of tasks is renamed as they start
  return `#/job?${new URLSearchParams({ id: lasting, cluster, scheduler, ...(at && { at: Math.ceil(at) }) })}`;
}

export const nameOf = (job) => (/[^\s\p{C}]/u.test(job.name ?? "") ? job.name : job.id);

export function ending(job) {
  return job.signal ? `signal ${job.signal}` : job.exit_code ? `exit code ${job.exit_code}` : null;
}

export function state(job) {
  const word = job.state === "ended" && job.outcome !== "unknown" ? job.outcome ?? "ended" : job.state;
  if (word === "unknown") return h("span.state.plain", job.reason?.toLowerCase() ?? "finishing");
  return h(`span.state.${outcomeTone(word)}`, word === "oom" ? "out of memory" : format.words(word));
}

/** Its label and its tone. Plugins can add flags. */
export function flagStyle(flag) {
  return Object.hasOwn(FLAGS, flag) ? FLAGS[flag] : [format.words(flag), "warn"];
}

/** Those of plugins, as pairs of a name and a text. */
export function figures(job) {
  const text = (it) => (typeof it === "string" ? it : it.toLocaleString("en", { maximumFractionDigits: 3 }));
  return Object.entries(job.figures ?? {}).map(([name, figure]) => [name, text(figure)]);
}

export function flags(job) {
  return (job.flags ?? []).map((flag) => {
    const [label, tone] = flagStyle(flag);
    return chip(flag === "idle_gpus" ? format.count(job.idle_gpus, "idle GPU") : label, tone);
  });
}

/** Its figure always stands beside it, so it is hidden from screen readers. */
export function bar(ratio, tone = "busy") {
  const width = `width: ${(100 * Math.min(1, Math.max(0, ratio))).toFixed(1)}%`;
  return h(`span.bar.${tone}`, { "aria-hidden": "true" }, h("span", { style: width }));
}

export function gauge(ratio, text, tone) {
  return ratio == null ? text : h("span.gauge", bar(ratio, tone), h("span", text));
}

export function runSeconds(job, now) {
  const end = isActive(job) ? job.suspended_since ?? now : job.end_time;
  return job.start_time == null || end == null ? null : end - job.start_time - (job.suspended_seconds ?? 0);
}

export function slack(job) {
  if (job.slack_seconds == null) return null;
  const amount = format.duration(Math.abs(job.slack_seconds));
  if (job.slack_seconds >= 0) return `${amount} to spare`;
  return h(has(job, "will_be_cut_off") ? "span.ink.bad" : "span", `${amount} past its limit`);
}

/** A column is its heading, a function from a row to its cell, and perhaps a class. */
export function table(columns, rows) {
  const shown = columns.filter(([, cell]) => rows.some((row) => cell(row) != null));
  const tag = (name, kind) => (kind ? `${name}.${kind}` : name);
  return h("div.scroll", h("table",
    h("thead", h("tr", shown.map(([heading, , kind]) => h(tag("th", kind), heading)))),
    h("tbody", rows.map((row) => h("tr", { "data-key": row.key },
      shown.map(([, cell, kind]) => h(tag("td", kind), cell(row)))))),
  ));
}

export const card = (heading, ...content) => h("section.card", heading && h("h2", heading), content);
export const nothing = (...content) => h("p.nothing", content);

/** A button that changes the address's query. Any but the pager's goes back to the first page. */
export function button(tag, changes, attributes, ...content) {
  const set = JSON.stringify({ offset: "", ...changes });
  return h(tag, { type: "button", "data-set": set, ...attributes }, content);
}

export function field(query, name, label, type = "search") {
  const value = query.get(name) ?? "";
  return h("input", { type, name, value, placeholder: label, "aria-label": label, "data-key": name });
}

/** One of a few values for `name`. The first is the default. */
export function choice(query, name, label, options) {
  const chosen = query.get(name) ?? "";
  return h("select", { name, "aria-label": label, "data-key": name },
    Object.entries(options).map(([value, text]) => h("option", { value, selected: value === chosen }, text)));
}

/** Where the `total` is not known, `more` says whether a page follows. */
export function pager(query, size, shown, noun, total, more = Number(query.get("offset")) + size < total) {
  const offset = Number(query.get("offset"));
  const step = (label, to, possible) => button("button", { offset: to || "" }, { disabled: !possible }, label);
  const paged = more || offset > 0;
  const range = paged && shown > 0 && `${format.number(offset + 1)}–${format.number(offset + shown)}${total ? " of " : ""}`;
  return h("span.pager", { "data-key": "pager" },
    h("span.faint", range, format.count(total ?? (paged ? null : shown), noun)),
    paged && step("Previous", Math.max(0, Math.min(offset, total ?? offset) - size), offset > 0),
    paged && step("Next", offset + size, more),
  );
}

/** Copy those of `names` that are set, over the `defaults`. */
export function picked(query, names, defaults = {}) {
  const given = names.filter((name) => query.get(name)).map((name) => [name, query.get(name)]);
  return new URLSearchParams({ ...defaults, ...Object.fromEntries(given) });
}

export function definitions(pairs) {
  return pairs.filter(([, text]) => text).map(([label, text]) => h("div", h("dt", label), h("dd", text)));
}
