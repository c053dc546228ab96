// Routing and polling. All that a view shows follows from the address, so a link survives a reload.

import { h, patch } from "./dom.js";
import * as events from "./events.js";
import * as format from "./format.js";
import * as health from "./health.js";
import * as past from "./history.js";
import * as job from "./job.js";
import * as jobs from "./jobs.js";
import * as nodes from "./nodes.js";
import * as parts from "./parts.js";
import * as reports from "./reports.js";

const VIEWS = new Map([["/job", job], ["/nodes", nodes], ["/history", past], ["/reports", reports], ["/events", events], ["/health", health]]);
const POLL_MS = 2000;
const TYPING_MS = 150;
const PATIENCE_MS = 15000;
const PAUSE_OVER_ANSWER = 10; // a daemon that is slow to answer is asked less often

const [main, note, clock, trouble] = ["main", "#note", "#clock", "#trouble"].map((it) => document.querySelector(it));
let timer, running, shownView, answeredAt, scrollWanted;

class Refusal extends Error {}

function place() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  return { path: path || "/", view: VIEWS.get(path) ?? jobs, query: new URLSearchParams(query) };
}

/** The path is relative, so the page works under any prefix that a proxy gives it. */
async function ask(path, signal, patience) {
  const response = await fetch(`api/v1/${path}`, { signal: AbortSignal.any([signal, AbortSignal.timeout(patience)]) });
  if (response.status === 401) throw new Refusal(`The daemon is running, but you are not signed in: ${await response.text()}`);
  const isOfTheHistory = response.status === 503 && /^(history|report)/.test(path);
  if (isOfTheHistory || [400, 403, 404, 409].includes(response.status)) throw new Refusal(await response.text());
  if (!response.ok) throw new Error(`it answered ${response.status} ${response.statusText}`);
  return response.json();
}

async function refresh() {
  schedule(null);
  const { signal } = (running = new AbortController());
  const { view, query } = place();
  const began = performance.now();
  try {
    const paths = [view.request(query)].flat();
    const [answer, ...more] = await Promise.all(paths.map((it) => ask(it, signal, view.patience ?? PATIENCE_MS)));
    note.textContent = [answer.note, answer.withheld].filter(Boolean).join(" ");
    show(view, query, view.render(answer, query, ...more));
    clock.textContent = format.moment(answer.now || null, answer.now) ?? "";
    answeredAt = Date.now() / 1000;
    warn((answer.stale ?? []).map((it) => outage(it, answer.now)), "outage");
  } catch (error) {
    if (signal.aborted) return;
    explain(error, view, query);
  }
  schedule(Math.max(view.pause ?? POLL_MS, Math.min(PATIENCE_MS, PAUSE_OVER_ANSWER * (performance.now() - began))));
}

function explain(error, view, query) {
  if (error instanceof Refusal) {
    show(view, query, parts.card(null, parts.nothing(error.message, h("br"), h("a", { href: "#/" }, "All jobs"))));
    warn([]);
    return;
  }
  if (view !== shownView) show(view, query, null);
  const age = main.firstChild ? ` This is how things stood at ${format.moment(answeredAt, Date.now() / 1000)}.` : "";
  warn([`The daemon cannot be reached (${error.message}).${age} Trying again.`], "unreachable");
}

function outage({ cluster, scheduler, since, error, jobs_known: known }, now) {
  const when = `${format.moment(since, now)} (${format.duration(now - since)})`;
  return [`${scheduler} of ${cluster} has not answered since ${known ? "" : "jobbus started, at "}${when}. ` +
    `Its jobs are ${known ? "as they were then" : "not known"}.`,
    error && h("small", error)];
}

function warn(lines, kind) {
  patch(trouble, h("div", lines.map((line) => h("p", line))));
  trouble.hidden = !lines.length;
  document.body.className = lines.length ? kind : "";
}

function show(view, query, content) {
  const focused = document.activeElement;
  if (view !== shownView) {
    main.replaceChildren();
    scrollTo(0, 0);
    if (shownView) main.focus({ preventScroll: true });
    shownView = view;
  }
  patch(main, h("div", content));
  if (scrollWanted != null) scrollTo(0, scrollWanted);
  scrollWanted = null;
  if (main.contains(focused)) focused.focus({ preventScroll: true }); // a row that moves loses it
  document.title = `${view.title(query)} · jobbus`;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.dataset.view === view.tab ? "page" : null;
  }
}

/** Drop the request that is under way, and ask again after `delay`, unless that is null. */
function schedule(delay) {
  running?.abort();
  clearTimeout(timer);
  if (delay !== null && !document.hidden) timer = setTimeout(refresh, delay);
}

function linkWith(changes) {
  const { path, query } = place();
  for (const [name, value] of Object.entries(changes)) {
    if (value === "") query.delete(name);
    else query.set(name, value);
  }
  return query.size ? `#${path}?${query}` : `#${path}`;
}

// The browser would restore the position before the view's answer has come.
history.scrollRestoration = "manual";
addEventListener("click", () => history.replaceState({ scroll: scrollY }, ""), { capture: true });
main.addEventListener("click", ({ target }) => {
  const changes = target.closest("[data-set]")?.dataset.set;
  if (changes) location.hash = linkWith(JSON.parse(changes));
});
main.addEventListener("input", ({ target }) => {
  history.replaceState(null, "", linkWith({ [target.name]: target.value, offset: "" }));
  schedule(TYPING_MS);
});
addEventListener("keydown", (event) => {
  const search = main.querySelector("[name=q]");
  if (event.key === "/" && search && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    search.select();
    search.focus();
  }
});
addEventListener("hashchange", () => {
  if (document.activeElement instanceof HTMLInputElement) document.activeElement.blur();
  scrollWanted = history.state?.scroll;
  refresh();
});
document.addEventListener("visibilitychange", () => schedule(0));
refresh();
