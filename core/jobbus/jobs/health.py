"""How each daemon is doing."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from jobbus.jobs.api_types import DaemonHealth
from jobbus.jobs.staleness import Collector
from jobbus.model import Envelope, Health, PluginStatus
from jobbus.model.results import SilentNodes

_RECENT_SECONDS = 900


class Daemons:
    """Keeps each daemon's last report, and the nodes that should report and do not."""

    def __init__(self) -> None:
        self.reports: dict[str, Envelope[Health]] = {}
        self._silent: dict[str, SilentNodes] = {}
        self._dropped_at: dict[str, dict[tuple[str, str], float]] = {}
        """By the key of a report: when each of its counts last rose."""

    def see(self, report: Envelope[Health], now: float) -> None:
        before, self.reports[report.key] = self.reports.get(report.key), report
        if risen := set(report.event.drops).difference(before.event.drops if before else ()):
            times = self._dropped_at.setdefault(report.key, {})
            times.update({(it.component, it.reason): now for it in risen})

    def see_silent(self, nodes: SilentNodes) -> None:
        self._silent[nodes.cluster] = nodes

    def withdraw(self, key: str) -> None:
        self.reports.pop(key, None)
        self._dropped_at.pop(key, None)

    def views(self, now: float, overdue: Mapping[Collector, object]) -> list[DaemonHealth]:
        """Those in trouble come first. `overdue` are the collectors whose queue is stale."""
        nodes = {
            (cluster, node): DaemonHealth(cluster=cluster, node=node, up=False, time=time)
            for cluster, silent in self._silent.items()
            for node, time in silent.nodes
        }
        for key, it in self.reports.items():
            times = self._dropped_at.get(key, {})
            nodes[it.cluster, it.node] = DaemonHealth(
                cluster=it.cluster,
                node=it.node,
                up=True,
                time=it.time,
                version=it.event.version,
                plugins=tuple(_worth_showing(it, overdue)),
                drops=it.event.drops,
                recent_drops=tuple(
                    drops
                    for drops in it.event.drops
                    if now - times[drops.component, drops.reason] < _RECENT_SECONDS
                ),
            )
        return sorted(nodes.values(), key=_trouble_first)


def _worth_showing(
    report: Envelope[Health], overdue: Mapping[Collector, object]
) -> Iterator[PluginStatus]:
    for it in report.event.plugins:
        if it.role == "collector" and (report.node, it.name) in overdue:
            yield replace(it, error=it.error or "its poll is overdue")
        elif it.role == "collector" or it.error:
            yield it


def _trouble_first(node: DaemonHealth) -> tuple[bool, bool, str, str]:
    return node.up, not any(plugin.error for plugin in node.plugins), node.cluster, node.node
