// The period and the filters that History and Reports share.

import { h } from "./dom.js";
import * as parts from "./parts.js";

export const FILTERS = ["user", "account", "queue", "name", "node", "outcome", "cluster", "since", "until"];
const PERIODS = { "1d": "Day", "7d": "Week", "30d": "30 days", "90d": "90 days", "365d": "Year", "1970-01-02": "All" };
const OUTCOMES = ["completed", "failed", "cancelled", "timeout", "oom", "preempted", "node_failed", "unknown"];
const LABELS = { user: "User", account: "Account", queue: "Queue", name: "Name", node: "Node", cluster: "Cluster" };
const ALWAYS_SHOWN = ["user", "account", "name"];

export const filtersOf = (query, defaults = {}) => parts.picked(query, FILTERS, { since: "30d", ...defaults });

export function period(query) {
  const since = query.get("since") ?? "30d";
  const pressed = (value) => String(value === since && !query.has("until"));
  return h("div.filters",
    h("span.segments", Object.entries(PERIODS).map(([value, label]) =>
      parts.button("button", { since: value, until: "" }, { "aria-pressed": pressed(value) }, label))),
    h("label.faint", "From ", dateField(query, "since", "From")),
    h("label.faint", "before ", dateField(query, "until", "Before")),
  );
}

function dateField(query, name, label) {
  const isDate = /^\d{4}-\d\d-\d\d$/.test(query.get(name)) && !(query.get(name) in PERIODS);
  return parts.field(isDate ? query : new URLSearchParams(), name, label, "date");
}

export function filters(query, path, csv, ...more) {
  const outcomes = Object.fromEntries([["", "Any outcome"], ...OUTCOMES.map((it) => [it, it.replace("_", " ")])]);
  return h("div.filters",
    Object.entries(LABELS).map(([name, label]) => (ALWAYS_SHOWN.includes(name) || query.has(name)) && parts.field(query, name, label)),
    parts.choice(query, "outcome", "Outcome", outcomes),
    query.size > 0 && h("a", { href: `#${path}` }, "Reset"),
    h("a", { href: `api/v1/${csv}&format=csv`, download: "" }, "CSV"),
    more,
  );
}
