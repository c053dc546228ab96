"""An event as one line."""

import json
from datetime import datetime
from typing import Any

from rich.text import Text

from jobbus.cli.screens.words import count, listed, percent, share_done, span, text
from jobbus.jobs import EventView
from jobbus.wording import size

_STYLES = {
    **dict.fromkeys(["job_stalled", "job_will_miss_limit", "job_oom_kill"], "bold red"),
    **dict.fromkeys(["gpu_fault", "job_gpu_fault", "job_loss_not_finite"], "bold red"),
    **dict.fromkeys(["job_gpus_idle", "job_near_memory_limit"], "yellow"),
    **dict.fromkeys(["job_moving_again", "job_back_on_time"], "green"),
}
_WORDS: dict[str, Any] = {
    "outcome": str,
    "cause": lambda it: it != "unknown" and it.replace("_", " "),
    "ran_out_of_memory": lambda it: "a step ran out of memory",
    "exit_code": lambda it: it and f"exit {it}",
    "signal": lambda it: it and f"signal {it}",
    "tasks": lambda it: it > 1 and count(it, "task"),
    "attempt": lambda it: it and f"attempt {it + 1}",
    "idle_seconds": lambda it: f"idle for {span(it)}",
    "limit_bytes": lambda it: f"limit {size(it)}",
    "wait_seconds": lambda it: f"waited {span(it)}",
    "run_seconds": lambda it: f"ran {span(it)}",
    "progress": lambda it: f"at {share_done(it)}",
    "silent_seconds": lambda it: it >= 1 and f"silent for {span(it)}",
    "slack_seconds": lambda it: f"{span(abs(it))} {'short' if it < 0 else 'to spare'}",
    "outlier_gpus": lambda it: it and f"unlike the others: {listed(*map(_gpu, it))}",
    "kills": lambda it: count(it, "kill"),
    "description": str,
    "uuid": str,
    "node": lambda it: f"on {it}",
    "cpu_efficiency": lambda it: f"CPU {percent(it)}",
    "peak_memory_bytes": lambda it: f"peak {size(it)}",
    "gpu_efficiency": lambda it: f"GPU {percent(it)}",
}
"""The fields of the built-in types that are worth a place, in order."""
_BUILT_IN = {*_STYLES, "job_submitted", "job_started", "job_requeued", "job_ended", "job_summary"}
_IDENTITY = ("id", "cluster", "scheduler", "job_id", "job_name", "user")
_TYPE_WIDTH = len("job_will_miss_limit")


def event_line(event: EventView) -> Text:
    fields = event.fields
    job = " ".join(str(fields[name]) for name in ("job_id", "job_name", "user") if fields.get(name))
    parts = [
        Text(f"{datetime.fromtimestamp(event.time):%b %d %H:%M:%S}", "dim"),
        text(event.type.ljust(_TYPE_WIDTH), _STYLES.get(event.type, "")),
        text(job, "bold"),
        text(_particulars(fields) if event.type in _BUILT_IN else _as_they_are(fields)),
    ]
    return Text("  ").join(filter(None, parts))


def _particulars(fields: dict[str, Any]) -> str:
    if "code" in fields:
        fields = {"description": f"code {fields['code']}"} | fields
    return listed(*(say(fields[name]) or "" for name, say in _WORDS.items() if name in fields))


def _gpu(gpu: dict[str, Any]) -> str:
    return f"GPU {gpu.get('index', gpu['uuid'])} on {gpu['node']}"


def _as_they_are(fields: dict[str, Any]) -> str:
    own = {name: value for name, value in fields.items() if name not in _IDENTITY}
    return " ".join(f"{name}={json.dumps(it, ensure_ascii=False)}" for name, it in own.items())
