"""The `slurm` collector."""

import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import cached_property

from msgspec.structs import replace

from jobbus.model import Capacity, Event, FairShare, Job, Queue
from jobbus.model.history import Run
from jobbus.plugin import CallTimer, Collector, PluginError, Register, hookimpl
from jobbus_plugins.collectors.slurm.accounting import Accounting
from jobbus_plugins.collectors.slurm.accounting.listing import read_listing
from jobbus_plugins.collectors.slurm.accounting.rows import COLUMNS, RowReader
from jobbus_plugins.collectors.slurm.commands import Commands
from jobbus_plugins.collectors.slurm.jobs import JobReader
from jobbus_plugins.collectors.slurm.listing import TextReader
from jobbus_plugins.collectors.slurm.nodes import read_nodes
from jobbus_plugins.collectors.slurm.output import OutputFiles
from jobbus_plugins.collectors.slurm.requeues import Requeues
from jobbus_plugins.collectors.slurm.rest import Rest
from jobbus_plugins.collectors.slurm.schema import SCHEDULER
from jobbus_plugins.collectors.slurm.settings import DEFAULT_PARTS, Part, SlurmSettings
from jobbus_plugins.collectors.slurm.steps import step_usage
from jobbus_plugins.collectors.slurm.visibility import Visibility
from jobbus_plugins.collectors.slurm.waiting import reason_texts
from jobbus_plugins.common.slurm_notation import REQUEST_FLAGS


class SlurmCollector(Collector):
    """Jobs, nodes, accounting, scheduler statistics and fair share from Slurm 21.08 to 26.05."""

    settings: SlurmSettings

    @classmethod
    def detect(cls) -> str | None:
        path = shutil.which("squeue")
        return path and f"found {path}"

    @classmethod
    def settings_for_user(cls, user: str) -> dict[str, object]:
        return {"collect": ["jobs", "steps", "accounting"], "env": {"SQUEUE_USERS": user}}

    def open(self) -> None:
        settings = self.settings
        self._source = (
            Rest(self.context, settings.url, settings)
            if settings.url
            else Commands(self.context, settings.bin_dir, settings.env)
        )
        self._reader = JobReader()
        self._timer = CallTimer(SCHEDULER)
        self._partitions: set[str] = set()
        self._running: list[Job] = []
        commands = self._source if isinstance(self._source, Commands) else None
        self._visibility = Visibility(commands, self.context.log)
        self._requeues = commands and Requeues(commands, self.context.log)
        self._accounting = Accounting(self._source, self.context)
        self._output = OutputFiles()
        self.context.offer_logs(self._output)

    def close(self) -> None:
        self._source.close()

    def collect(self) -> Iterator[Event]:
        try:
            yield from self._queue_and_capacity()
            yield from self._extras()
        finally:
            yield self._timer.snapshot()

    def _queue_and_capacity(self) -> Iterator[Event]:
        queue = None
        try:
            # If the queue cannot be had, the controller is in trouble and is spared the rest.
            queue = self._queue() if "jobs" in self.settings.collect else None
            if queue and "steps" in self.settings.collect:
                self._running = [it for it in queue.jobs if it.state == "running"]
            if "nodes" in self.settings.collect:
                for capacity in self._capacity_unless_private():
                    if queue and not queue.unreadable:
                        self._visibility.look_for_hidden_jobs(queue.jobs, capacity.nodes)
                    yield capacity
        finally:
            if queue:  # last, since the nodes tell of partitions that have no jobs
                partitions = tuple(sorted(self._partitions))
                yield replace(queue, queues=partitions, restricted=self._visibility.restricted)

    def _extras(self) -> Iterator[Event]:
        """These fail the poll only if it has nothing else to show."""
        extras: dict[Part, Callable[[], Iterable[Event]]] = {
            "scheduler": lambda: [self._source.statistics()],
            "fairshare": lambda: [self._shares()],
            "steps": self._steps,
            "accounting": self._accounted,
        }
        failures = {}
        for part in filter(self.settings.collect.__contains__, extras):
            try:
                with nullcontext() if part == "accounting" else self._timer.timing(part):
                    yield from extras[part]()
            except PluginError as error:
                failures[part] = f"cannot collect `{part}`: {error}"
        if failures.keys() == set(self.settings.collect):
            raise PluginError("; ".join(failures.values()))
        for part, failure in failures.items():
            self.context.log.warning("%s (to do without it, take it out of `collect`)", failure)
            self.context.dropped(f"{part}_failed")

    def _steps(self) -> Iterator[Event]:
        if not isinstance(self._source, Commands):
            raise PluginError("it needs Slurm's commands, so no `url`")
        yield step_usage(self._source, self._running)

    def _accounted(self) -> Iterator[Event]:
        is_for_a_user = "steps" in self.settings.collect
        is_asked_for = self.settings.collect != DEFAULT_PARTS and not is_for_a_user
        self._visibility.is_private()  # which reads Slurm's configuration
        if self._source.has_accounting():
            is_all = self.settings.collect == ("accounting",)
            yield from self._accounting.poll(
                at_once=is_all or is_for_a_user or self.context.checking
            )
        elif is_asked_for:
            raise PluginError(
                "it needs slurmdbd; and with `url`, the slurmdb routes of Slurm 23.11"
            )

    def past_runs(self, since: float, until: float) -> Iterator[Run]:
        """For `jobbus import --since`."""
        self._visibility.is_private()
        if not self._source.has_accounting():
            raise PluginError("Slurm does not answer here, or has no accounting that can be read")
        return self._accounting.past(since, until)

    def runs_of(self, job_id: str) -> Iterator[Run]:
        """For `jobbus job` with no daemon."""
        self._visibility.is_private()
        if isinstance(self._source, Commands) and self._source.has_accounting():
            reader = RowReader(COLUMNS, lambda doubt: None)
            rows = self._source.runs_of(job_id) if re.fullmatch(r"\d+([_+]\d+)?", job_id) else ()
            yield from filter(None, map(reader.read, rows))

    read_listing = staticmethod(read_listing)

    def _shares(self) -> FairShare:
        shares = self._source.shares(lambda error: self._skip("a share", error))
        return replace(shares, private=self._visibility.is_private("users", "usage"))

    def _queue(self) -> Queue:
        unreadable: list[str] = []

        def on_malformed(ids: list[str], error: Exception) -> None:
            self._skip(f"job {max(ids, key=int)}" if ids else "a job", error)
            unreadable.extend(ids or [""])

        with self._timer.timing("jobs"):
            if listing := self._listing:
                jobs, not_found = listing.read(on_malformed)
            else:
                jobs = self._source.jobs(lambda reply: self._reader.read(reply, on_malformed))
                not_found = []
        if unreadable and not jobs:
            raise PluginError("no job record could be read; is this a release that jobbus knows?")
        for job in jobs:
            if job.array and job.array.omitted:
                self.context.dropped("scattered_array")
                self.context.log.warning(
                    "the arrays of %s have too many gaps in their indexes: the waiting tasks of "
                    "some count as pending, but as submitted only once they start or end",
                    job.user,
                )
            elif job.array and job.array.truncated:
                self.context.dropped("truncated_array")
                self.context.log.warning(
                    "Slurm cut short the task list of array %s, so its count is too low: "
                    "SLURM_BITSTR_LEN=0 must reach the program that prints the JSON",
                    job.array.id,
                )
        self._partitions.update(job.queue for job in jobs if "," not in job.queue)
        return Queue(
            scheduler=SCHEDULER,
            jobs=tuple(self._requeues.explain(jobs) if self._requeues else jobs),
            reason_texts=reason_texts({job.reason for job in jobs}),
            unreadable=tuple(dict.fromkeys([*unreadable, *not_found])),
            private=self._visibility.is_private("jobs"),
            request_flags=REQUEST_FLAGS,
        )

    @cached_property
    def _listing(self) -> TextReader | None:
        source, form = self._source, self.settings.format
        if isinstance(source, Commands) and (
            form == "text" or (form == "auto" and source.filters_json())
        ):
            return TextReader(source)
        return None

    def _capacity_unless_private(self) -> Iterator[Capacity]:
        try:
            yield self._capacity()
        except PluginError as error:
            if "permission denied" not in str(error).lower() or self.settings.collect == ("nodes",):
                raise
            self.context.dropped("nodes_private")
            self.context.log.warning(
                "Slurm's PrivateData keeps the nodes from this user, who needs the Operator role "
                "(or take `nodes` out of `collect`): %s",
                error,
            )

    def _capacity(self) -> Capacity:
        with self._timer.timing("nodes"):
            nodes = self._source.nodes(
                lambda reply: read_nodes(reply, lambda error: self._skip("a node", error))
            )
        self._partitions.update(name for node in nodes for name in node.queues)
        self._output.hosts = {node.name: node.host for node in nodes if node.host}
        private = self._visibility.is_private("nodes", "partitions")
        return Capacity(scheduler=SCHEDULER, private=private, nodes=tuple(nodes))

    def _skip(self, what: str, error: Exception) -> None:
        self.context.log.warning("skipped the malformed record of %s: %s", what, error)
        self.context.dropped("malformed_record")


@hookimpl
def register_plugins(register: Register) -> None:
    register("slurm", SlurmCollector)
