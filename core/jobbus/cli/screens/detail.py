"""One job in full, as labelled lines."""

from collections.abc import Iterator

from rich.console import Console
from rich.table import Table
from rich.text import Text

from jobbus.cli.screens import words
from jobbus.cli.screens.words import count, listed, moment, percent, span, text
from jobbus.jobs import GpuView, JobDetail, JobView, NodeView, RunView
from jobbus.model import MeterProgress
from jobbus.wording import size

_BAR_WIDTH = 20
_TASKS_SHOWN = 10
_SOURCES = {
    "report": "by its own report",
    "bar": "by the bar that it prints",
    "steps": "by its steps",
    "history": "a guess from its earlier runs",
    "scheduler": "by its scheduler's estimate",
}
_UNMEASURED = {
    "no_agent": "unknown: no daemon on its nodes has measured it",
    "no_cgroup": "unknown: none of the cgroups on its nodes is known to be this job's",
}


def print_detail(console: Console, detail: JobDetail) -> None:
    job, on_a_terminal = detail.job, console.file.isatty()
    title = [text(f"Job {job.id}", "bold"), text(job.name, "bold"), words.state(job)]
    console.print(Text("  ").join(filter(None, title)), soft_wrap=True)
    bar = Text()
    if on_a_terminal and job.progress is not None:
        bar = words.bar(job.progress, _BAR_WIDTH, "green", console.options.ascii_only) + " "
    grid = Table.grid(padding=(0, 2), pad_edge=True)
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, line in _rows(detail, bar):
        if line and on_a_terminal:
            grid.add_row(text(label), line)
        elif line:
            console.print(text(f"  {label:<10} ") + line, soft_wrap=True)
    if on_a_terminal:
        console.print(grid)


def _rows(detail: JobDetail, bar: Text) -> Iterator[tuple[str, Text]]:
    job = detail.job
    yield "Flags", words.flags(job)
    if job.progress is not None:
        done = words.share_done(job.progress, job.progress_source)
        source = _SOURCES.get(job.progress_source, job.progress_source)
        yield "Progress", bar + text(listed(done, words.pace(job.rate), source))
    elif job.stage:
        yield "Stage", text(listed(job.stage, words.pace(job.rate)))
    yield "Finish", text(_finish(job, detail.now), "red" * ("will_be_cut_off" in job.flags))
    for label, line in _plain_rows(detail):
        yield label, text(line)
    for advice in detail.advice:
        yield "Next time", text(advice, "bold")


def _plain_rows(detail: JobDetail) -> Iterator[tuple[str, str]]:
    job, now = detail.job, detail.now
    if (left := words.seconds_to_limit(job, now)) is not None:
        yield "Limit", f"{moment(now + left, now)}, in {span(left)}, of {span(job.time_limit)}"
    elif job.time_limit and not detail.summary:
        yield "Limit", span(job.time_limit)
    if job.state == "pending":
        yield "Why", listed(job.reason_text, job.dependency and f"it needs {job.dependency}")
        if start := job.expected_start:
            yield "Expected", f"{moment(start, now)}, in {span(start - now)}, by its scheduler"
        yield "Priority", "" if job.priority is None else f"{job.priority:,}"
    yield "Tasks", listed(*(f"{n:,} {it.replace('_', ' ')}" for it, n in detail.tasks.items()))
    for task in detail.task_rows[:_TASKS_SHOWN]:
        yield "Task", listed(f"{task.id} {words.state(task)}", span(words.run_seconds(task, now)))
    if len(detail.task_rows) > _TASKS_SHOWN:
        yield "Task", f"and more: see `jobbus top --array {job.id}`"
    for meter in detail.meters:
        yield "Meter", _meter(meter)
        yield "Message", meter.message
    if detail.log_problem:
        yield "Log", f"cannot be read: {detail.log_problem.replace('_', ' ')}"
    yield "Hint", detail.progress_hint
    yield "Owner", listed(job.user, _named("account", job.account))
    yield "Where", listed(_named("queue", job.queue), f"cluster {job.cluster}", job.scheduler)
    yield "Attributes", listed(*map("=".join, detail.attributes.items()))
    yield from _times(job, now)
    for attempt in detail.attempts if len(detail.attempts) > 1 else ():
        yield f"Attempt {attempt.attempt + 1}", _attempt(attempt, now)
    held = {"pending": "Asks for", "ended": "Held"}.get(job.state, "Holds")
    yield held if job.start_time or job.state != "ended" else "Asked for", words.resources(job)
    if job.state != "ended":
        yield "Uses", _use(job) or _UNMEASURED.get(detail.unmeasured, "")
    elif job.start_time and not (detail.summary or detail.tasks):
        yield "Used", "unknown: no daemon on its nodes measured it"
    yield "Figures", words.figures(job)
    yield from (("Node", _node(node)) for node in detail.nodes)
    yield from (("GPU", _gpu(gpu)) for gpu in detail.gpus)
    yield from detail.summary_lines


def _finish(job: JobView, now: float) -> str:
    if job.remaining_seconds is None:
        if "stalled" in job.flags:
            return "no estimate while it is stalled"
        if (left := job.bar_remaining_seconds) is not None:
            limit = words.seconds_to_limit(job, now)
            late = ", which is after its time limit" * (limit is not None and left > limit)
            return f"{moment(now + left, now)}, in {span(left)}, by its bar's own estimate{late}"
        unfinished = job.state == "running" and job.progress is not None and job.progress < 1
        return "no estimate yet: that takes several readings" if unfinished else ""
    when = f"{moment(now + job.remaining_seconds, now)}, in {span(job.remaining_seconds)}"
    if job.slack_seconds is None:
        return when
    side = "before" if job.slack_seconds >= 0 else "after"
    return f"{when}, {span(abs(job.slack_seconds))} {side} its time limit"


def _times(job: JobView, now: float) -> Iterator[tuple[str, str]]:
    ran = words.run_seconds(job, now)
    if job.submit_time:
        waiting = f"waiting for {span(now - job.submit_time)}" if job.state == "pending" else ""
        requeues = f"requeued {count(job.attempt, 'time')}" if job.attempt else ""
        yield "Submitted", listed(moment(job.submit_time, now), waiting, requeues)
    if job.start_time and job.state != "pending":
        yield "Started", f"{moment(job.start_time, now)}, {span(now - job.start_time)} ago"
    if job.end_time and job.state == "ended":
        yield "Ended", listed(moment(job.end_time, now), _named("after", span(ran)))


def _attempt(run: RunView, now: float) -> str:
    ending = f"requeued ({run.outcome})" if run.requeued else run.outcome or ""
    return listed(
        f"started {moment(run.start_time, now)}" if run.start_time else "never started",
        _named("ran", span(run.run_seconds)),
        _named("on", ",".join(run.nodes[:1]) + ",..." * (len(run.nodes) > 1)),
        ending.replace("_", " "),
    )


def _use(job: JobView) -> str:
    return listed(
        _named(percent(job.cpu_ratio), "of its CPUs"),
        _named(percent(job.memory_ratio), "of its memory"),
        _named(percent(job.gpu_ratio), "of its GPUs"),
        _named(percent(job.gpu_power_ratio), "of their power limit"),
    )


def _meter(meter: MeterProgress) -> str:
    figures = f"{round(meter.done, 3):,.15g}" + (f" of {meter.total:,.15g}" if meter.total else "")
    return listed(f"{meter.name}: {figures}" if meter.name else figures, words.pace(meter.rate))


def _node(node: NodeView) -> str:
    limit = node.memory_limit_bytes or node.memory_bytes
    memory = _memory(node.memory_working_set_bytes, limit) or (
        f"{size(limit)} held" if limit else ""
    )
    figures = listed(
        count(node.cpus, "CPU"),
        _named(span(node.cpu_seconds), "of CPU time"),
        memory,
        count(node.oom_kills, "out-of-memory kill"),
    )
    return f"{node.name}: {figures}" if figures else node.name


def _gpu(gpu: GpuView) -> str:
    idle = _named("idle for", span(gpu.idle_seconds or None))
    if not gpu.uuid:
        return f"{gpu.node}: {listed('granted and never used', idle)}"
    figures = listed(
        _named(percent(gpu.utilization), "busy"),
        idle,
        _memory(gpu.memory_used_bytes or None, gpu.memory_total_bytes),
        "" if gpu.power_watts is None else f"{gpu.power_watts:.0f} W",
        gpu.name,
        "unlike the others: look at its rank first" if gpu.outlier else "",
    )
    return f"{gpu.node} {gpu.uuid if gpu.index is None else f'#{gpu.index}'}: {figures}"


def _memory(used: float | None, limit: float | None) -> str:
    return "" if used is None else size(used) + (f" of {size(limit)}" if limit else "")


def _named(first: str, second: str) -> str:
    """Give both, or nothing if either is unknown."""
    return f"{first} {second}" if first and second else ""
