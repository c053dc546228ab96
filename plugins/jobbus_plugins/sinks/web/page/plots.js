// Small plots of a job's trend. They share a time axis, and start at zero.

import { h } from "./dom.js";
import * as format from "./format.js";

const SERIES = [
  ["progress", "Progress", format.progress, "busy"],
  ["rate", "Rate", format.rate, "busy"],
  ["cpu_ratio", "CPU", format.percent, "use"],
  ["memory_ratio", "Memory", format.percent, "use"],
  ["gpu_ratio", "GPU", format.percent, "use"],
];

export function plots(trend, now) {
  const drawn = SERIES.filter(([field]) => trend.filter((point) => field in point).length > 1);
  return drawn.length > 0 && h("div.plots", drawn.map((series) => plot(trend, now, ...series)));
}

function plot(trend, now, field, label, spell, tone) {
  const values = trend.filter((point) => field in point).map((point) => point[field]);
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const top = field === "rate" ? 1.15 * most || 1 : Math.max(1, most);
  const [first, last] = [trend[0].time, trend.at(-1).time];
  const x = (point) => ((100 * (point.time - first)) / (last - first)).toFixed(2);
  const y = (point) => (100 - (100 * point[field]) / top).toFixed(2);
  let [lines, areas] = ["", ""];
  for (const run of unbrokenRuns(trend, field)) {
    const line = `M${run.map((point) => `${x(point)},${y(point)}`).join("L")}h0`;
    lines += line;
    areas += `${line}V100H${x(run[0])}Z`;
  }
  const range = spell(least) === spell(most) ? spell(most) : `${spell(least)} to ${spell(most)}`;
  return h(`figure.card.${tone}`, { "data-key": field },
    h("figcaption", h("span", label), h("span.faint", range)),
    h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
      h("path.area", { d: areas }), h("path.line", { d: lines })),
    h("div.faint", h("span", format.moment(first, now)), h("span", format.moment(last, now))),
  );
}

/** What is unknown is a gap, and not a zero. */
function unbrokenRuns(trend, field) {
  const runs = [[]];
  for (const point of trend) {
    if (field in point) runs.at(-1).push(point);
    else runs.push([]);
  }
  return runs.filter((run) => run.length);
}
