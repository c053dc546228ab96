"""The `kubernetes_jobs` collector."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

from jobbus.model import Capacity, Event, JobMeters, Progress, Queue
from jobbus.plugin import Deadline, LogStream, PluginError, Register, doc, hookimpl
from jobbus_plugins.collectors.kubernetes_jobs import schema
from jobbus_plugins.collectors.kubernetes_jobs.jobs import REASON_TEXTS, Run, Seen, ending_of
from jobbus_plugins.collectors.kubernetes_jobs.nodes import PlacedPod, placed_pod, read_nodes
from jobbus_plugins.collectors.kubernetes_jobs.pods import JobPod, job_pod
from jobbus_plugins.common.kubernetes.collector import KubernetesCollector
from jobbus_plugins.common.kubernetes.kubeconfig import kubernetes_endpoint
from jobbus_plugins.common.kubernetes.logs import PodLogs
from jobbus_plugins.common.kubernetes.schema import Pod
from jobbus_plugins.common.kubernetes.settings import KubernetesSettings
from jobbus_plugins.common.kubernetes.store import Objects
from jobbus_plugins.common.kubernetes.watch import Resource, Store, Watch

SCHEDULER = "kubernetes_jobs"
JOBS = Resource("/apis/batch/v1", "jobs")
PODS_OF_JOBS = Resource("/api/v1", "pods", {"labelSelector": "job-name"})
NODES = Resource("/api/v1", "nodes")
PLACED_PODS = Resource(
    "/api/v1",
    "pods",
    {"fieldSelector": "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"},
)
_MOST_DELETED = 100_000
"""Between two polls that succeed."""
_POLLS_WHILE_DELETED = 2.5
_MOST_STREAMS = 8


class KubernetesJobsSettings(KubernetesSettings, frozen=True, kw_only=True):
    nodes: Annotated[
        bool | None,
        doc("Watch all nodes, and the pods on them. Default: yes, if its role allows that."),
    ] = None


class KubernetesJobsCollector(KubernetesCollector):
    """Kubernetes Jobs with their pods, and the cluster's nodes."""

    scheduler = SCHEDULER
    settings: KubernetesJobsSettings

    def open(self) -> None:
        self.kubernetes = kubernetes_endpoint(self.settings)
        self.prepare(self.kubernetes, PodLogs(self.kubernetes))

    def begin_term(self, name: str) -> "_Term":
        return _Term(name, self)


class _Term:
    def __init__(self, name: str, collector: KubernetesJobsCollector) -> None:
        settings, context = collector.settings, collector.context

        def watch(resource: Resource, store: Store, scope: str = "") -> Watch:
            return Watch(collector.kubernetes, resource, scope, store, settings, collector.timer)

        self._name, self._collector = name, collector
        self._runs: dict[str, Run] = {}
        self._saved = context.state.mapping("jobs", Seen)
        self._too_late: set[str] = set()
        """Jobs that had ended and lost their pods before we looked: when they ran is unknown."""
        self._is_first_poll = True
        self._deleted_jobs = deque[schema.Job](maxlen=_MOST_DELETED)
        self._deleted: dict[str, tuple[schema.Job, float]] = {}
        """Those that are still listed, and until when."""
        self._deleted_pods = deque[JobPod](maxlen=_MOST_DELETED)
        self._jobs = Objects[schema.Job, schema.Job](
            context, schema.Job, lambda it, _: it, self._deleted_jobs.append
        )
        self._pods = Objects[Pod, JobPod](
            context, Pod, lambda it, _: job_pod(it), self._deleted_pods.append
        )
        self._nodes = Objects[schema.Node, schema.Node](context, schema.Node, lambda it, _: it)
        self._placed = Objects[Pod, PlacedPod](context, Pod, lambda it, _: placed_pod(it))
        self._job_watches = [watch(JOBS, self._jobs, it) for it in settings.scopes]
        self._job_watches += [watch(PODS_OF_JOBS, self._pods, it) for it in settings.scopes]
        self._node_watches = []
        if settings.nodes is not False:
            self._node_watches = [watch(NODES, self._nodes), watch(PLACED_PODS, self._placed)]
        collector.tell_of_watches(len(self._job_watches) + len(self._node_watches))

    def close(self) -> None:
        for watch in (*self._job_watches, *self._node_watches):
            watch.close()

    def poll(self, deadline: Deadline) -> Iterator[Event]:
        for watch in self._job_watches:
            watch.check(deadline)
        yield from self._queue(time.time())
        yield from self._capacity(deadline)

    def _queue(self, now: float) -> Iterator[Event]:
        records, pods = self._records(), self._pods_by_job()
        runs, jobs, meters, streams = {}, [], [], {}
        for record, is_deleted in records:
            uid = record.metadata.uid
            if self._is_first_poll and ending_of(record) and not (pods[uid] or uid in self._saved):
                self._too_late.add(uid)
            if uid in self._too_late:
                continue
            run = runs[uid] = self._runs.get(uid) or Run(self._saved.get(uid) or Seen())
            jobs.append(job := run.advance(record, pods[uid], now, is_deleted))
            if run.seen != self._saved.get(uid):
                self._saved[uid] = run.seen
            if job.active:
                is_one_pod = not run.steps and record.spec.parallelism == 1
                streams[job.id] = _streams(pods[uid], is_one_pod)
                if run.steps:
                    meters.append(
                        JobMeters(scheduler=SCHEDULER, job_id=job.id, meters=(run.steps,))
                    )
        for uid in self._saved.keys() - runs.keys() - set(self._jobs.unreadable.values()):
            del self._saved[uid]
        self._too_late &= {record.metadata.uid for record, _ in records}
        self._runs, self._collector.logs.by_job, self._is_first_poll = runs, streams, False
        yield Queue(
            scheduler=SCHEDULER,
            private=self._collector.kubernetes.has_credentials,
            runs_in="kubernetes",
            jobs=tuple(jobs),
            queues=tuple(filter(None, self._collector.settings.scopes)),
            unreadable=tuple(self._jobs.unreadable.values()),
            term=self._name,
            attempts_guessed=True,
            reason_texts=REASON_TEXTS,
        )
        yield Progress(jobs=tuple(meters))

    def _records(self) -> list[tuple[schema.Job, bool]]:
        """Give each Job, and whether it has been deleted.

        A deleted one stays for a while, ahead of a new one of its name, so that its end is seen.
        """
        present, now = self._jobs.all(), time.monotonic()
        self._deleted = {key: it for key, it in self._deleted.items() if it[1] > now}
        for _ in range(len(self._deleted_jobs)):
            if (record := self._deleted_jobs.popleft()).metadata.key in self._deleted:
                self._deleted_jobs.append(record)
            else:
                until = now + _POLLS_WHILE_DELETED * max(1, self._collector.settings.interval)
                self._deleted[record.metadata.key] = record, until
        deleted = [(record, True) for record, _ in self._deleted.values()]
        return [(it, False) for it in present if it.metadata.key not in self._deleted] + deleted

    def _pods_by_job(self) -> defaultdict[str, list[JobPod]]:
        """One that has been deleted still tells when it started, and how it failed."""
        deleted = (self._deleted_pods.popleft() for _ in range(len(self._deleted_pods)))
        pods = defaultdict(list)
        for pod in (*(replace(it, phase="Deleted") for it in deleted), *self._pods.all()):
            pods[pod.job_uid].append(pod)
        return pods

    def _capacity(self, deadline: Deadline) -> Iterator[Capacity]:
        collector = self._collector
        for watch in self._node_watches:
            try:
                watch.check(deadline)
            except PluginError as error:
                if collector.settings.nodes or not watch.is_forbidden:
                    raise PluginError(f"{error}. `nodes: false` does without them") from None
                collector.context.log.warning("going on without nodes until a restart: %s", error)
                for each in self._node_watches:
                    each.close()
                self._node_watches = []
                return
        if self._node_watches:
            nodes = read_nodes(self._nodes.all(), self._placed.all())
            yield Capacity(
                scheduler=SCHEDULER, private=collector.kubernetes.has_credentials, nodes=nodes
            )


def _streams(pods: list[JobPod], is_one_pod: bool) -> list[LogStream]:
    """Only a Job's one container speaks for the whole of it."""
    streams = []
    for pod in (it for it in pods if it.phase == "Running"):
        for container in pod.containers:
            parts = [] if is_one_pod else [pod.index or pod.name[-5:]]
            if len(pod.containers) > 1:
                parts.append(container)
            streams.append(LogStream(f"{pod.name}/{container}", ".".join(parts), not parts))
    return streams[:_MOST_STREAMS]


@hookimpl
def register_plugins(register: Register) -> None:
    register("kubernetes_jobs", KubernetesJobsCollector)
