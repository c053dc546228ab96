// Figures in words. What is unknown comes back as null.

const ifKnown = (format) => (value, ...rest) => (value == null ? null : format(value, ...rest));

export const number = ifKnown((value) => value.toLocaleString("en", { maximumFractionDigits: 2 }));
export const percent = ifKnown((ratio) => `${Math.round(100 * ratio)}%`);
/** It reaches 100% only at the finish. */
export const progress = ifKnown((ratio) => `${Math.floor(100 * ratio + 1e-9)}%`);
export const count = ifKnown((value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`);
export const hours = ifKnown((value) => value.toLocaleString("en", { maximumFractionDigits: value < 100 ? (value < 1 ? 2 : 1) : 0 }));
export const words = (name) => name.replaceAll("_", " ");
export const joined = (...parts) => parts.filter(Boolean).join(" · ");

export const duration = ifKnown((seconds) => {
  const whole = Math.round(Math.max(0, seconds));
  const units = [[86400, "d"], [3600, "h"], [60, "m"], [1, "s"]];
  const first = units.findIndex(([length]) => whole >= length);
  if (first < 0 || first === 3) return `${whole}s`;
  const [[large, name], [small, smallName]] = units.slice(first);
  const rest = Math.floor((whole % large) / small);
  return `${Math.floor(whole / large)}${name}${rest ? ` ${rest}${smallName}` : ""}`;
});

export const size = ifKnown((bytes) => {
  const power = Math.min(4, Math.max(2, Math.floor(Math.log2(bytes) / 10)));
  const value = (bytes / 1024 ** power).toFixed(power > 2 ? 1 : 0);
  return `${Number(value)} ${["MiB", "GiB", "TiB"][power - 2]}`;
});

export const rate = ifKnown((perSecond) => {
  const [seconds, unit] = perSecond >= 0.1 || !perSecond ? [1, "s"] : perSecond >= 0.01 ? [60, "min"] : [3600, "h"];
  const style = { notation: "compact", maximumSignificantDigits: 3 };
  return `${(perSecond * seconds).toLocaleString("en", style)}/${unit}`;
});

/** In the browser's time zone, with the date unless it is that of `now`. */
export const moment = ifKnown((time, now) => {
  const date = new Date(1000 * time);
  const clock = date.toLocaleTimeString("en-GB");
  if (date.toDateString() === new Date(1000 * now).toDateString()) return clock;
  return `${date.toLocaleDateString("en-GB", { day: "numeric", month: "short" })} ${clock}`;
});
