"""The `logs` collector."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator
from operator import attrgetter

from msgspec.structs import replace

from jobbus.model import MAX_METERS, Envelope, Event, JobMeters, Progress, Queue
from jobbus.plugin import Collector, LogProblem, LogUnreadableError, Register, hookimpl
from jobbus.plugin.mounts import list_mounts
from jobbus_plugins.collectors.logs.followed import FollowedJobs
from jobbus_plugins.collectors.logs.runs import Followed, Run
from jobbus_plugins.collectors.logs.server_pools import FileServers, PerServerPools
from jobbus_plugins.collectors.logs.settings import LogsSettings

_READ_SHARE = 0.25
"""Of `timeout`: what one call to a scheduler may take."""
_TURNS_LOST_BY_HANGING = 6
_LANE_CHANGES = 3
_QUEUE_CHECK_SECONDS = 0.05

_WITHOUT_RIGHTS = ". Let this account read it, or have the job run under `jobbus exec`"


class LogsCollector(Collector):
    """Progress from running jobs' output, and from their progress files."""

    settings: LogsSettings

    def open(self) -> None:
        self._rosters: defaultdict[str, FollowedJobs] = defaultdict(
            lambda: FollowedJobs(self.settings, self.context, self._on_one_server)
        )
        self._pools = PerServerPools(self._read)
        self._polled = False

    def collect(self) -> Iterator[Event]:
        if not self._polled:
            self._polled = True
            self._await_a_queue()
        self._servers = FileServers(list_mounts())
        runs: list[Run] = []
        for queue in self._queues():
            reader = self.context.log_reader(queue.source)
            for run in self._rosters[queue.source].runs(queue, reader):
                runs.append(run)
                for stream, each in run.followed.items():
                    if not each.pool:
                        by_api = f"API of {queue.source}"
                        each.pool = self._servers.by_name(stream.path) if stream.path else by_api
        followed = [each for run in runs for each in run.followed.values()]
        self._read_all(followed)
        self._count_problems(followed)
        if self.context.checking:
            self._say_what_is_readable(runs)
        reports = (self._bounded(run.report()) for run in runs)
        yield Progress(
            tuple(
                it
                for it in reports
                if it.meters or it.problem or it.resumable or it.loss_not_finite
            )
        )

    def _queues(self) -> list[Envelope[Queue]]:
        live = self.context.latest(Queue)
        return [it for it in live if not it.relayed and it.cluster == self.context.cluster]

    def _await_a_queue(self) -> None:
        """Collectors start together, and `jobbus once` gives no second chance."""
        deadline = self.context.deadline
        while not self._queues() and deadline.remaining() > deadline.seconds / 2:
            time.sleep(_QUEUE_CHECK_SECONDS)
        if not self._queues():
            self.context.log.warning(
                "no scheduler's collector of this daemon has given a queue of cluster `%s` yet",
                self.context.cluster,
            )

    def _read_all(self, followed: list[Followed]) -> None:
        for each in followed:
            each.problem, each.detail = "timeout", "the poll's time ran out"
        due = _in_fair_order([each for each in followed if not each.busy])
        for _ in range(_LANE_CHANGES):
            pools = [each.pool for each in due]
            work: defaultdict[str, deque[Followed]] = defaultdict(deque)
            for each in due:
                work[each.pool].append(each)
            self._pools.run(work, self.context.deadline)
            due = [each for each, pool in zip(due, pools, strict=True) if each.pool != pool]

    def _read(self, followed: Followed) -> None:
        """Runs in a pool's thread, and may never return."""
        if not self.context.deadline.remaining():
            return
        run, source, seconds = followed.run, followed.source, self.settings.timeout * _READ_SHARE
        followed.busy = True
        followed.turn = began = time.monotonic()
        try:
            if source.stream.path and not followed.located and self._change_pool(followed):
                return
            chunk = source.read(run.job, self.settings.tail_bytes, seconds)
            if source.cursor is not None and not chunk.continues:
                self.context.dropped("output_skipped")
            run.take(followed, chunk)
            followed.problem = None
        except Exception as error:
            problem: LogProblem = "timeout" if time.monotonic() - began >= seconds else "failed"
            followed.problem = error.problem if isinstance(error, LogUnreadableError) else problem
            followed.detail = str(error) or type(error).__name__
            if followed.problem == "timeout":
                followed.turn += _TURNS_LOST_BY_HANGING * self.settings.interval
        finally:
            followed.busy, followed.cost = False, time.monotonic() - began

    def _change_pool(self, followed: Followed) -> bool:
        """A link may lead to another file server, whose pool this one must not wait for."""
        pool = followed.pool
        path = followed.route or followed.source.stream.path
        followed.route = self._servers.follow_links(path, pool)
        followed.pool = self._servers.by_name(followed.route)
        followed.located = followed.pool == pool
        return not followed.located

    def _on_one_server(self, known: str, path: str) -> bool:
        """Whether a thread that may read the one can read the other, and hold nobody else up."""
        return self._servers.stays_on_server(known, path)

    def _count_problems(self, followed: list[Followed]) -> None:
        """Count a problem when it begins, and log one example of each kind."""
        examples: dict[str, Followed] = {}
        for each in followed:
            problem = each.problem
            if problem and problem != each.counted:
                self.context.dropped(problem)
                examples.setdefault(problem, each)
            each.counted = problem
        for kind, each in examples.items():
            remedy = _WITHOUT_RIGHTS if kind == "permission_denied" and each.route else ""
            self.context.log.warning(
                "cannot follow job %s (%s): %s%s", each.run.job.id, kind, each.detail, remedy
            )

    def _say_what_is_readable(self, runs: list[Run]) -> None:
        readable = sum(not any(it.problem for it in run.followed.values()) for run in runs)
        running = sum(job.active for queue in self._queues() for job in queue.event.jobs)
        self.context.found(
            f"running jobs: {running:,}; chosen, and with output: {len(runs):,}; "
            f"readable: {readable:,}"
        )

    def _bounded(self, report: JobMeters) -> JobMeters:
        if len(report.meters) <= MAX_METERS:
            return report
        self.context.dropped("too_many_meters", len(report.meters) - MAX_METERS)
        whole_first = sorted(report.meters, key=lambda meter: not meter.whole)
        return replace(report, meters=tuple(whole_first[:MAX_METERS]))


def _in_fair_order(followed: list[Followed]) -> list[Followed]:
    """Give each user an equal share of the poll's time, so that a slow log costs only its owner."""
    spent: defaultdict[str, float] = defaultdict(float)
    finish: dict[Followed, float] = {}
    for each in sorted(followed, key=attrgetter("turn")):
        job = each.run.job
        owner = job.user or job.queue  # where jobs have no user, a namespace is the nearest thing
        finish[each] = spent[owner] = spent[owner] + each.cost
    return sorted(finish, key=finish.__getitem__)


@hookimpl
def register_plugins(register: Register) -> None:
    register("logs", LogsCollector)
