"""The table of jobs, fitted to a width: columns shrink, then leave, the least useful first."""

from collections.abc import Callable, Sequence

from rich.text import Text

from jobbus.cli.screens import words
from jobbus.cli.screens.words import percent, span, text
from jobbus.jobs import JobView

_CELLS: dict[str, Callable[[JobView, float], Text]] = {
    "CLUSTER": lambda job, now: text(job.cluster),
    "JOB": lambda job, now: text(job.id, "bold"),
    "NAME": lambda job, now: text(job.name),
    "USER": lambda job, now: text(job.user),
    "QUEUE": lambda job, now: text(job.queue),
    "PROGRESS": lambda job, now: _progress_in_words(job),
    "RATE": lambda job, now: text(words.pace(job.rate)),
    "RAN": lambda job, now: text(span(words.run_seconds(job, now))),
    "DONE IN": lambda job, now: text(words.time_left(job), _alarm(job, "will_be_cut_off")),
    "LIMIT IN": lambda job, now: text(span(words.seconds_to_limit(job, now))),
    "CPU": lambda job, now: text(percent(job.cpu_ratio)),
    "MEM": lambda job, now: text(percent(job.memory_ratio), _alarm(job, "near_memory_limit")),
    "GPU": lambda job, now: text(percent(job.gpu_ratio), _alarm(job, "idle_gpus")),
    "WASTED": lambda job, now: text(
        f"{it:.1f}h" if (it := job.gpu_hours_wasted or 0) >= 0.05 else ""
    ),
    "STARTS IN": lambda job, now: text(span(job.expected_start and job.expected_start - now)),
    "SIZE": lambda job, now: text(words.resources(job)),
    "FIGURES": lambda job, now: text(words.figures(job)),
    "FLAGS": lambda job, now: words.flags(job),
}
_RIGHT_ALIGNED = ("RATE", "RAN", "DONE IN", "LIMIT IN", "CPU", "MEM", "GPU", "WASTED", "STARTS IN")
_LEAVE_IN_ORDER = (
    *("SIZE", "RAN", "QUEUE", "FLAGS", "FIGURES", "STARTS IN", "WASTED", "RATE", "USER", "CLUSTER"),
    *("CPU", "MEM", "GPU", "NAME", "LIMIT IN", "DONE IN"),
)
"""Without their columns, flags and figures go on a line of their own."""
_NARROWEST = {"JOB": 16, "NAME": 10, "PROGRESS": 13, "USER": 8, "QUEUE": 8, "CLUSTER": 8}
"""Those that may be cut. Spare room goes to them in this order."""
_FAIR_WIDTH = 24
_PERCENT_WIDTH = len(" ~99%")
_ROOMY = 120


def plain_table(jobs: Sequence[JobView], now: float) -> list[str]:
    """One line for each job, with nothing cut, and the usual columns whatever is known."""
    cells = {
        name: [cell(job, now) or Text("-") for job in jobs]
        for name, cell in _CELLS.items()
        if name != "CLUSTER" or _several_clusters(jobs)
        if name != "FIGURES" or any(job.figures for job in jobs)
    }
    for name in ("WASTED", "STARTS IN"):
        if all(it.plain == "-" for it in cells[name]):
            del cells[name]
    widths = _natural_widths(cells)
    rows = [[Text(name) for name in cells], *zip(*cells.values(), strict=True)]
    return [_line(row, widths, 2).plain.rstrip() for row in rows]


def fitted_table(
    jobs: Sequence[JobView], now: float, width: int, ascii_only: bool
) -> tuple[Text, list[list[Text]]]:
    """Return the heading, and the lines of each job."""
    cells = {name: [cell(job, now) for job in jobs] for name, cell in _CELLS.items()}
    cells = {name: column for name, column in cells.items() if any(column)}
    if not _several_clusters(jobs):
        cells.pop("CLUSTER", None)
    wanted = _natural_widths(cells)
    if any(map(_has_a_bar, jobs)):
        wanted["PROGRESS"] = max(wanted["PROGRESS"], _FAIR_WIDTH)
    gap = 2 if width >= _ROOMY else 1
    widths = _fit(wanted, width, gap)
    rows = []
    for index, job in enumerate(jobs):
        row = {name: cells[name][index] for name in widths}
        if _has_a_bar(job):
            row["PROGRESS"] = _progress_bar(job, widths["PROGRESS"], ascii_only)
        rows.append([_line(list(row.values()), widths, gap)])
        if job.flags and "FLAGS" not in widths:
            rows[-1].append(Text.assemble("  ! ", words.flags(job)))
        if job.figures and "FIGURES" not in widths:
            rows[-1].append(text(f"    {words.figures(job)}"))
    heading = _line([Text(name) for name in widths], widths, gap)
    heading.align("left", width)
    heading.stylize("reverse")
    return heading, rows


def _fit(wanted: dict[str, int], room: int, gap: int) -> dict[str, int]:
    widths = {name: min(width, _NARROWEST.get(name, width)) for name, width in wanted.items()}

    def spare() -> int:
        return room - sum(widths.values()) - gap * (len(widths) - 1)

    for name in _LEAVE_IN_ORDER:
        if spare() < 0:
            widths.pop(name, None)
    for most in (_FAIR_WIDTH, room):
        for name in filter(widths.__contains__, _NARROWEST):
            widths[name] += max(0, min(spare(), min(most, wanted[name]) - widths[name]))
    return widths


def _natural_widths(cells: dict[str, list[Text]]) -> dict[str, int]:
    return {name: max([len(name), *(it.cell_len for it in its)]) for name, its in cells.items()}


def _line(row: Sequence[Text], widths: dict[str, int], gap: int) -> Text:
    for cell, (name, width) in zip(row, widths.items(), strict=True):
        cell.truncate(width, overflow="ellipsis")
        cell.align("right" if name in _RIGHT_ALIGNED else "left", width)
    return Text(" " * gap).join(row)


def _several_clusters(jobs: Sequence[JobView]) -> bool:
    return len({job.cluster for job in jobs}) > 1


def _has_a_bar(job: JobView) -> bool:
    return job.state == "running" and job.progress is not None


def _progress_in_words(job: JobView) -> Text:
    if job.progress is None:
        return words.state(job) + (words.text(f" ({job.stage})") if job.stage else "")
    return words.state(job) + f" {words.share_done(job.progress, job.progress_source)}"


def _progress_bar(job: JobView, width: int, ascii_only: bool) -> Text:
    ratio = job.progress or 0
    style = "red" if {"stalled", "will_be_cut_off"} & set(job.flags) else "green"
    figure = words.share_done(ratio, job.progress_source).rjust(_PERCENT_WIDTH)
    return words.bar(ratio, width - _PERCENT_WIDTH, style, ascii_only) + figure


def _alarm(job: JobView, flag: str) -> str:
    return words.flag(flag)[1] if flag in job.flags else ""
