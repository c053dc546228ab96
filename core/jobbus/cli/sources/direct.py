"""With no daemon: the user's own jobs, from their scheduler and their logs, in this process."""

import dataclasses
import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from msgspec.structs import replace

from jobbus.cli.sources.feed import feeding
from jobbus.config import Entry, detect_config
from jobbus.config.convert import convert_struct
from jobbus.config.document import Item
from jobbus.jobs import HealthView, JobDetail, JobList, JobQuery, LiveJobs
from jobbus.jobs.past import PastJobs
from jobbus.model.history import Run
from jobbus.plugin import Collector, PluginError
from jobbus.plugin.accounts import account_name
from jobbus.plugin.discovery import Registry, discover
from jobbus.runtime.importer import opened
from jobbus.runtime.in_memory import poll_until
from jobbus.runtime.monitor import Monitor
from jobbus.storage.history import writing

_NOTE = "No daemon: only your own jobs, from the scheduler and their logs."
_NO_OWNER = ""
"""Where a scheduler's jobs have none, one's own are those that one's token may read."""
_SCHEDULER_INTERVAL = "60s"
"""Many users may each run this, so it asks seldom."""
_LOGS = {"users": ["self", _NO_OWNER], "interval": "3s", "timeout": "50s", "ttl": "60s"}
"""Its first poll waits half of `timeout` for a queue, which a busy controller is slow to give."""
_READY_CHECK_SECONDS = 0.05


class Direct:
    """Answers for the user's own jobs, from a pipeline in this process."""

    def __init__(self, live: LiveJobs, collectors: list[Entry], cluster: str) -> None:
        self._live, self._collectors, self._cluster = live, collectors, cluster
        self._own = (account_name(os.geteuid()), str(os.geteuid()), _NO_OWNER)

    def jobs(self, query: JobQuery) -> JobList:
        if others := [
            name for name in query.users if name.lower() not in map(str.lower, self._own)
        ]:
            raise PluginError(f"with no daemon only your own jobs are shown, and not {others[0]}'s")
        self._check_the_scheduler()
        return self._live.jobs(replace(query, users=self._own))

    def job(self, job_id: str, cluster: str, scheduler: str) -> JobDetail | None:
        self._check_the_scheduler()
        detail = self._live.job(job_id, cluster, scheduler)
        if not detail and (runs := list(self._accounted(job_id))):
            past = PastJobs()
            with past.history.writing() as db:
                writing.write(db, runs[-writing.RUNS_PER_WRITE :])
            detail = LiveJobs.of_history(past).job(job_id, cluster, scheduler)
        return detail if detail and detail.job.user in self._own else None

    def _accounted(self, job_id: str) -> Iterator[Run]:
        """Polls look back only a day."""
        for entry in (it for it in self._collectors if hasattr(it.plugin, "runs_of")):
            with opened(entry, Monitor(self._cluster, "")) as collector:
                yield from (replace(it, cluster=self._cluster) for it in collector.runs_of(job_id))

    def health(self) -> HealthView:
        return self._live.health()

    def _check_the_scheduler(self) -> None:
        """A failed poll is not an empty queue. With two schedulers, one that answers will do."""
        plugins = [it for node in self.health().nodes for it in node.plugins]
        schedulers = [it for it in plugins if it.role == "collector" and it.name != "logs"]
        if schedulers and all(it.error for it in schedulers):
            raise PluginError("; ".join(f"{it.name}: {it.error}" for it in schedulers))


@contextmanager
def read_directly(why: str) -> Iterator[Direct]:
    """Poll until the block ends. It begins once there is a first answer."""
    # What goes wrong shows in the views, and a line of the log would tear the live one.
    logging.getLogger("jobbus").addHandler(logging.NullHandler())
    registry, live = discover(), LiveJobs(_NOTE)
    found = detect_config(registry)
    plugins = {it.name: cast(type[Collector], it.plugin) for it in found.of_role("collector")}
    user = account_name(os.geteuid())
    entries = [
        _collector(registry, name, {"interval": _SCHEDULER_INTERVAL} | it.settings_for_user(user))
        for name, it in plugins.items()
        if not it.measures
    ]
    if not entries:
        raise PluginError(
            f"{why}. Nor is there a scheduler to ask: none has its command on PATH, or its "
            "address in the environment. `jobbus demo` needs neither"
        )
    entries += [_collector(registry, "logs", _LOGS), *found.of_role("processor"), feeding(live)]
    config, stopping = dataclasses.replace(found, entries=tuple(entries)), threading.Event()
    thread = threading.Thread(target=poll_until, args=(stopping, config, registry), daemon=True)
    thread.start()
    try:
        direct = Direct(live, entries, config.daemon.cluster)
        while not direct.jobs(JobQuery(limit=0)).ready:
            if not thread.is_alive():
                raise PluginError("the polling stopped before its first answer")
            time.sleep(_READY_CHECK_SECONDS)
        yield direct
    finally:
        stopping.set()
        thread.join()


def _collector(registry: Registry, name: str, settings: dict[str, Any]) -> Entry:
    plugin = registry.plugins["collector", name].plugin
    return Entry(name, plugin, convert_struct(Item.of(settings, "", name), plugin.settings_type()))
