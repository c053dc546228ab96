"""The `argo` collector."""

from collections.abc import Iterator

from jobbus.model import Event
from jobbus.plugin import Deadline, PluginError, Register, hookimpl
from jobbus_plugins.collectors.argo.pods import Pods
from jobbus_plugins.collectors.argo.runs import Runs
from jobbus_plugins.collectors.argo.schema import ARGO
from jobbus_plugins.collectors.argo.server import ArgoServer, server_endpoint
from jobbus_plugins.collectors.argo.server_logs import ServerLogs
from jobbus_plugins.collectors.argo.settings import ArgoSettings
from jobbus_plugins.collectors.argo.snapshots import SCHEDULER, log_streams, snapshots
from jobbus_plugins.common.kubernetes.collector import KubernetesCollector
from jobbus_plugins.common.kubernetes.kubeconfig import kubernetes_endpoint
from jobbus_plugins.common.kubernetes.logs import PodLogs
from jobbus_plugins.common.kubernetes.watch import Resource, Store, Watch

# No selector: a workflow that stops matching one arrives as deleted, without its outcome.
WORKFLOWS = Resource("/apis/argoproj.io/v1alpha1", "workflows")
PODS = Resource(
    "/api/v1", "pods", {"labelSelector": f"{ARGO}workflow", "fieldSelector": "status.phase=Running"}
)


class ArgoCollector(KubernetesCollector):
    """Argo workflows, their steps' progress and their pods: from Kubernetes or Argo Server."""

    scheduler = SCHEDULER
    settings: ArgoSettings

    def open(self) -> None:
        settings = self.settings
        self.kubernetes = kubernetes_endpoint(settings) if settings.uses_kubernetes else None
        endpoint = server_endpoint(settings) if settings.server else self.kubernetes
        assert endpoint
        self.private = any(it and it.has_credentials for it in (endpoint, self.kubernetes))
        self.prepare(self.kubernetes, (ServerLogs if settings.server else PodLogs)(endpoint))

    def begin_term(self, name: str) -> "_Term":
        return _Term(name, self)


class _Term:
    def __init__(self, name: str, collector: ArgoCollector) -> None:
        settings, context, timer = collector.settings, collector.context, collector.timer

        def watches(resource: Resource, store: Store) -> list[Watch]:
            kubernetes = collector.kubernetes
            assert kubernetes
            return [
                Watch(kubernetes, resource, it, store, settings, timer) for it in settings.scopes
            ]

        self._name, self._collector = name, collector
        self._runs, self._pods = Runs(context, settings.weight_parameter), Pods(context)
        self._workflow_sources: list[ArgoServer] | list[Watch] = (
            [ArgoServer(settings, self._runs, timer)]
            if settings.server
            else watches(WORKFLOWS, self._runs)
        )
        self._pod_watches = watches(PODS, self._pods) if settings.watches_pods else []
        collector.tell_of_watches(
            len(self._pod_watches) + (not settings.server) * len(settings.scopes)
        )

    def close(self) -> None:
        for source in self._workflow_sources:
            source.close()
        for watch in self._pod_watches:
            watch.close()

    def poll(self, deadline: Deadline) -> Iterator[Event]:
        """Without pods there is still a queue to publish, though the poll fails."""
        for source in self._workflow_sources:
            source.check(deadline)
        pods, collector = {}, self._collector
        try:
            for watch in self._pod_watches:
                watch.check(deadline)
            pods = self._pods.by_workflow()
        except PluginError as error:
            problem = f"{error}. `pods: false` does without them"
        else:
            problem = ""
        runs = self._runs.publish()
        collector.logs.by_job = {it.job.id: log_streams(it, pods) for it in runs if it.job.active}
        namespaces = tuple(filter(None, collector.settings.scopes))
        yield from snapshots(runs, pods, namespaces, self._name, collector.private)
        if problem:
            raise PluginError(problem)


@hookimpl
def register_plugins(register: Register) -> None:
    register("argo", ArgoCollector)
