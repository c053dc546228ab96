"""The `argo` collector."""

from collections.abc import Iterator

from jobbus.model import Event, Standby
from jobbus.plugin import CallTimer, Collector, Context, Deadline, PluginError, Register, hookimpl
from jobbus_plugins.collectors.argo.api import Endpoint
from jobbus_plugins.collectors.argo.kubeconfig import kubernetes_endpoint
from jobbus_plugins.collectors.argo.lease import Lease
from jobbus_plugins.collectors.argo.logs import PodLogs
from jobbus_plugins.collectors.argo.pods import Pods
from jobbus_plugins.collectors.argo.runs import Runs
from jobbus_plugins.collectors.argo.server import ArgoServer, server_endpoint
from jobbus_plugins.collectors.argo.settings import ArgoSettings
from jobbus_plugins.collectors.argo.snapshots import SCHEDULER, log_streams, snapshots
from jobbus_plugins.collectors.argo.watch import (
    PODS,
    WORKFLOWS,
    Resource,
    Store,
    Watch,
    watch_seconds,
)


class _Turn:
    """All that is followed for as long as this daemon is the one to publish."""

    def __init__(
        self,
        term: str,
        kubernetes: Endpoint | None,
        settings: ArgoSettings,
        context: Context,
        timer: CallTimer,
    ) -> None:
        def watches(resource: Resource, store: Store) -> list[Watch]:
            assert kubernetes
            scopes = settings.scopes
            return [Watch(kubernetes, resource, it, store, settings, timer) for it in scopes]

        self.term = term
        self._namespaces = tuple(filter(None, settings.scopes))
        self._runs, self._pods = Runs(context, settings.weight_parameter), Pods(context)
        self._workflow_sources: list[ArgoServer] | list[Watch] = (
            [ArgoServer(settings, self._runs, timer)]
            if settings.server
            else watches(WORKFLOWS, self._runs)
        )
        self._pod_watches = watches(PODS, self._pods) if settings.watches_pods else []
        if count := len(self._pod_watches) + (not settings.server) * len(settings.scopes):
            seconds = watch_seconds(settings)
            context.found(
                f"{count * 60 / seconds:.3g} calls a minute for watches: {count}, "
                f"each renewed every {seconds}s"
            )

    def close(self) -> None:
        for source in self._workflow_sources:
            source.close()
        for watch in self._pod_watches:
            watch.close()

    def poll(self, deadline: Deadline, logs: PodLogs, private: bool) -> Iterator[Event]:
        """Without pods there is still a queue to publish, though the poll fails."""
        for source in self._workflow_sources:
            source.check(deadline)
        pods = {}
        try:
            for watch in self._pod_watches:
                watch.check(deadline)
            pods = self._pods.by_workflow()
        except PluginError as error:
            problem = f"{error}. `pods: false` does without them"
        else:
            problem = ""
        runs = self._runs.publish()
        logs.by_job = {run.job.id: log_streams(run, pods) for run in runs if run.job.active}
        yield from snapshots(runs, pods, self._namespaces, self.term, private)
        if problem:
            raise PluginError(problem)


class ArgoCollector(Collector):
    """Argo workflows, their steps' progress and their pods: from Kubernetes or Argo Server."""

    settings: ArgoSettings

    def open(self) -> None:
        settings = self.settings
        self._timer = CallTimer(SCHEDULER)
        self._kubernetes = kubernetes_endpoint(settings) if settings.uses_kubernetes else None
        endpoint = server_endpoint(settings) if settings.server else self._kubernetes
        assert endpoint
        self._private = any(it and it.has_credentials for it in (endpoint, self._kubernetes))
        self._logs = PodLogs(endpoint, through_server=bool(settings.server))
        self.context.offer_logs(self._logs)
        self._turn: _Turn | None = None
        self._lease = None
        if settings.lease and self._kubernetes:
            # It outlasts the poll that renews it, and one renewal that fails.
            seconds = 2 * settings.interval + settings.timeout
            self._lease = Lease(self._kubernetes, settings.lease, self.context.node, seconds)

    def close(self) -> None:
        self._end_turn()
        self._logs.close()
        if self._lease:
            self._lease.close()

    def collect(self) -> Iterator[Event]:
        try:
            term = self._term()
        except PluginError:
            yield Standby(scheduler=SCHEDULER)  # another daemon may have taken over
            raise
        if self._turn and self._turn.term != term:
            self._end_turn()
        if term is None:
            yield Standby(scheduler=SCHEDULER)
            return
        if not self._turn:
            self._turn = _Turn(term, self._kubernetes, self.settings, self.context, self._timer)
        yield from self._turn.poll(self.context.deadline, self._logs, self._private)
        yield self._timer.snapshot()

    def _term(self) -> str | None:
        if not self._lease:
            return ""
        if self.context.checking:
            holder = self._lease.holder(self.context.deadline) or "nobody"
            self.context.found(f"{holder} holds the Lease; holding it takes one more call a poll")
            return ""
        with self._timer.timing("lease"):
            return self._lease.hold(self.context.deadline)

    def _end_turn(self) -> None:
        if self._turn:
            self._turn.close()
        self._turn = None


@hookimpl
def register_plugins(register: Register) -> None:
    register("argo", ArgoCollector)
