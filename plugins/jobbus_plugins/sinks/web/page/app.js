// Routing and polling. All that a view shows follows from the address, so a link survives a reload.

import { h, patch } from "./dom.js";
import * as events from "./events.js";
import * as format from "./format.js";
import * as health from "./health.js";
import * as job from "./job.js";
import * as jobs from "./jobs.js";
import * as parts from "./parts.js";

const VIEWS = new Map([["/job", job], ["/events", events], ["/health", health]]);
const POLL_MS = 2000;
const TYPING_MS = 150;
const PATIENCE_MS = 15000;
const PAUSE_OVER_ANSWER = 10; // a daemon that is slow to answer is asked less often

const [main, note, clock, trouble] = ["main", "#note", "#clock", "#trouble"].map((it) => document.querySelector(it));
let timer, running, shownView, answeredAt;

class Refusal extends Error {}

function place() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  return { view: VIEWS.get(path) ?? jobs, query: new URLSearchParams(query) };
}

/** The path is relative, so the page works under any prefix that a proxy gives it. */
async function ask(path, signal) {
  const response = await fetch(`api/v1/${path}`, { signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]) });
  if ([400, 403, 404, 409].includes(response.status)) throw new Refusal(await response.text());
  if (!response.ok) throw new Error(`it answered ${response.status} ${response.statusText}`);
  return response.json();
}

async function refresh() {
  schedule(null);
  const { signal } = (running = new AbortController());
  const { view, query } = place();
  const began = performance.now();
  try {
    const answer = await ask(view.request(query), signal);
    note.textContent = [answer.note, answer.withheld].filter(Boolean).join(" ");
    show(view, query, view.render(answer, query));
    clock.textContent = format.moment(answer.now || null, answer.now) ?? "";
    answeredAt = Date.now() / 1000;
    warn("");
  } catch (error) {
    if (signal.aborted) return;
    explain(error, view, query);
  }
  schedule(Math.max(POLL_MS, Math.min(PATIENCE_MS, PAUSE_OVER_ANSWER * (performance.now() - began))));
}

function explain(error, view, query) {
  if (error instanceof Refusal) {
    show(view, query, parts.card(null, parts.nothing(error.message, h("br"), h("a", { href: "#/" }, "All jobs"))));
    warn("");
    return;
  }
  if (view !== shownView) show(view, query, null);
  const age = main.firstChild ? ` This is how things stood at ${format.moment(answeredAt, Date.now() / 1000)}.` : "";
  warn(`The daemon cannot be reached (${error.message}).${age} Trying again.`);
}

function warn(text) {
  if (trouble.textContent !== text) trouble.textContent = text;
  trouble.hidden = !text;
  document.body.classList.toggle("stale", Boolean(text));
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
  const { query } = place();
  for (const [name, value] of Object.entries(changes)) {
    if (value === "") query.delete(name);
    else query.set(name, value);
  }
  return query.size ? `#/?${query}` : "#/";
}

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
  refresh();
});
document.addEventListener("visibilitychange", () => schedule(0));
refresh();
