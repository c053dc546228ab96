"""Figures and states in few words. What is unknown gives an empty string."""

import math
from datetime import datetime

from rich.text import Text

from jobbus.jobs import JobView
from jobbus.wording import counted, printable, size

_FLAGS: dict[str, tuple[str, str]] = {
    "stalled": ("stalled", "bold red"),
    "will_be_cut_off": ("will be cut off", "bold red"),
    "loss_not_finite": ("loss is not finite", "bold red"),
    "idle_gpus": ("idle GPUs", "yellow"),
    "near_memory_limit": ("near its memory limit", "yellow"),
    "log_unreadable": ("log unreadable", "dim"),
}

_GUESSED = ("history", "scheduler")
_LONGEST_TEXT = 1000
_UNITS = (("d", 86400, "h", 3600), ("h", 3600, "m", 60), ("m", 60, "s", 1))


def text(words: str, style: str = "") -> Text:
    cut = f"{words[:_LONGEST_TEXT]}..." if len(words) > _LONGEST_TEXT else words
    return Text(printable(cut), style)


def span(seconds: float | None) -> str:
    if seconds is None:
        return ""
    whole = max(0, round(seconds))
    for large, in_large, small, in_small in _UNITS:
        if whole >= in_large:
            rest = whole % in_large // in_small
            return f"{whole // in_large}{large}" + (f"{rest:02}{small}" if rest else "")
    return f"{whole}s"


def moment(time: float, now: float) -> str:
    """Local time, with the date unless it is today's."""
    try:
        then = datetime.fromtimestamp(time)
    except (ValueError, OverflowError):  # a bar that barely moves can finish after the year 9999
        return "a distant date"
    today = then.date() == datetime.fromtimestamp(now).date()
    return f"{then:%H:%M:%S}" if today else f"{then:%Y-%m-%d %H:%M}"


def percent(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.0%}"


def share_done(ratio: float, source: str = "") -> str:
    """100% only if it has finished. A guess from earlier runs has a tilde."""
    return f"{'~' * (source in _GUESSED)}{math.floor(round(100 * ratio, 9))}%"


def pace(rate: float | None) -> str:
    if rate is None:
        return ""
    for scale, prefix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if rate >= scale * 0.9995:
            return f"{_rounded(rate / scale)}{prefix}/s"
    if rate >= 0.1 or not rate:
        return f"{_rounded(rate)}/s"
    return f"{_rounded(rate * 60)}/m" if rate * 60 >= 1 else f"{_rounded(rate * 3600)}/h"


def _rounded(number: float) -> str:
    return (
        f"{number:.0f}"
        if number >= 9.95
        else f"{number:.2g}"
        if number < 0.995
        else f"{number:.1f}"
    )


def count(number: float | None, noun: str) -> str:
    return counted(number, noun) if number else ""


def listed(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def state(job: JobView) -> Text:
    if job.state == "ended":
        outcome = job.outcome if job.outcome and job.outcome != "unknown" else "ended"
        status = f" (exit {job.exit_code})" if job.exit_code else ""
        status = f" (signal {job.signal})" if job.signal and outcome == "failed" else status
        return text(outcome + status, "dim" if outcome in ("completed", "ended") else "red")
    if job.state == "unknown":
        return text(job.reason.lower() or "finishing", "cyan")
    why = listed(count(job.tasks, "task") if job.tasks > 1 else "", job.reason)
    words = f"{job.state} ({why})" if why and job.state == "pending" else job.state
    return text(words, "" if job.state == "running" else "cyan")


def flag(name: str) -> tuple[str, str]:
    """Give its words and its style."""
    return _FLAGS.get(name, (name.replace("_", " "), "yellow"))


def flags(job: JobView) -> Text:
    exact = {
        "stalled": f"stalled {span(job.silent_seconds)}".strip(),
        "idle_gpus": count(job.idle_gpus, "idle GPU"),
    }
    return Text(", ").join(text(exact.get(it) or flag(it)[0], flag(it)[1]) for it in job.flags)


def figures(job: JobView) -> str:
    """Those of third parties' processors."""
    shown = (
        it if isinstance(it, str) else f"{it:,.0f}" if abs(it) >= 1e4 else f"{it:.4g}"
        for it in job.figures.values()
    )
    return listed(*map("{} {}".format, job.figures, shown))


def resources(job: JobView) -> str:
    memory = size(job.memory_bytes) if job.memory_bytes else ""
    nodes = count(job.nodes, "node") if job.nodes != 1 else ""
    return listed(count(job.cpus, "CPU"), memory, count(job.gpus, "GPU"), nodes)


def run_seconds(job: JobView, now: float) -> float | None:
    end = job.end_time if job.state == "ended" else job.suspended_since or now
    if not (end and job.start_time) or job.state == "pending":
        return None
    return end - job.start_time - (job.suspended_seconds or 0)


def seconds_to_limit(job: JobView, now: float) -> float | None:
    if job.slack_seconds is not None and job.remaining_seconds is not None:
        return job.slack_seconds + job.remaining_seconds  # this allows for suspensions
    if job.state == "running" and job.start_time and job.time_limit:
        return job.start_time + (job.suspended_seconds or 0) + job.time_limit - now
    return None


def time_left(job: JobView) -> str:
    """The bar's own word has a tilde."""
    if job.remaining_seconds is None and job.bar_remaining_seconds is not None:
        return f"~{span(job.bar_remaining_seconds)}"
    return span(job.remaining_seconds)


def bar(ratio: float, width: int, style: str, ascii_only: bool) -> Text:
    """Its two parts differ in shape, so that it reads without colour."""
    full, empty = "#-" if ascii_only else "█░"
    done = math.floor(width * min(1.0, max(0.0, ratio)))
    return Text.assemble((full * done, style), (empty * (width - done), "dim"))
