"""A collector that publishes only while it is the leader, if it has a Lease."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar, Protocol

from jobbus.model import Event, Standby
from jobbus.plugin import CallTimer, Collector, Deadline, PluginError
from jobbus_plugins.common.kubernetes.api import Endpoint
from jobbus_plugins.common.kubernetes.lease import Lease
from jobbus_plugins.common.kubernetes.logs import PodLogs
from jobbus_plugins.common.kubernetes.settings import KubernetesSettings
from jobbus_plugins.common.kubernetes.watch import watch_seconds


class Term(Protocol):
    """All that is followed for as long as this daemon is the one to publish."""

    def poll(self, deadline: Deadline) -> Iterator[Event]: ...
    def close(self) -> None: ...


class KubernetesCollector(Collector):
    """The base of the Kubernetes collectors, for leader election. `open` must call `prepare`."""

    scheduler: ClassVar[str]
    settings: KubernetesSettings

    @abstractmethod
    def begin_term(self, name: str) -> Term: ...

    def prepare(self, kubernetes: Endpoint | None, logs: PodLogs) -> None:
        settings = self.settings
        self.timer, self.logs = CallTimer(self.scheduler), logs
        self.context.offer_logs(logs)
        self._term: tuple[str, Term] | None = None
        self._lease = None
        if settings.lease and kubernetes:
            # It outlasts the poll that renews it, and one renewal that fails.
            seconds = 2 * settings.interval + settings.timeout
            self._lease = Lease(kubernetes, settings.lease, self.context.node, seconds)

    def close(self) -> None:
        self._end_term()
        self.logs.close()
        if self._lease:
            self._lease.close()

    def collect(self) -> Iterator[Event]:
        try:
            name = self._name_of_term()
        except PluginError:
            yield Standby(scheduler=self.scheduler)  # another daemon may have taken over
            raise
        if self._term and self._term[0] != name:
            self._end_term()
        if name is None:
            yield Standby(scheduler=self.scheduler)
            return
        self._term = self._term or (name, self.begin_term(name))
        yield from self._term[1].poll(self.context.deadline)
        yield self.timer.snapshot()

    def tell_of_watches(self, count: int) -> None:
        if count:
            seconds = watch_seconds(self.settings)
            self.context.found(
                f"{count * 60 / seconds:.3g} calls a minute for watches: {count}, "
                f"each renewed every {seconds}s"
            )

    def _name_of_term(self) -> str | None:
        if not self._lease:
            return ""
        if self.context.checking:
            holder = self._lease.holder(self.context.deadline) or "nobody"
            self.context.found(f"{holder} holds the Lease; holding it takes one more call a poll")
            return ""
        with self.timer.timing("lease"):
            return self._lease.hold(self.context.deadline)

    def _end_term(self) -> None:
        if self._term:
            self._term[1].close()
        self._term = None
