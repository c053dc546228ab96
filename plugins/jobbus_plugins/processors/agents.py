"""The `agents` processor."""

from collections.abc import Iterator

from jobbus.model import (
    NODE_LABELS,
    Capacity,
    Family,
    GpuUsage,
    Health,
    NodeUsage,
    Origin,
    Row,
    Snapshot,
    Table,
)
from jobbus.model.names import NodeNames
from jobbus.model.results import SilentNodes
from jobbus.plugin import Processor, Register, Tick, hookimpl

UP = Family(
    "jobbus_agent_up",
    "On a hub: 1 if the node's daemon is reporting. A node that the scheduler lists, or that has "
    "reported in the last week, is 0 otherwise.",
    NODE_LABELS,
    summable=True,
    scope="node",
)
UNMATCHED = Family(
    "jobbus_agent_unmatched",
    "1 for a daemon that measures jobs, under a name that fits none of the scheduler's nodes.",
    NODE_LABELS,
    summable=True,
    scope="node",
)

_DAY = 86400
_REMEMBERED_DAYS = 7


class Agents(Processor):
    """Which nodes are reporting to this hub, and which are missing."""

    inputs = (Health, Capacity, NodeUsage, GpuUsage)
    families = (UP, UNMATCHED)
    order = 380
    always_on = True

    def open(self) -> None:
        self._reporting: set[Row] = set()
        self._measuring: set[Row] = set()
        self._clusters: set[str] = set()
        self._day = 0

    def process(self, tick: Tick) -> Iterator[Table | SilentNodes]:
        day = int(tick.now // _DAY)
        reporting = {(it.cluster, it.node) for it in tick.changed(Health)}
        measuring = {
            (it.cluster, it.node) for it in (*tick.changed(NodeUsage), *tick.changed(GpuUsage))
        }
        news = not (reporting <= self._reporting and measuring <= self._measuring)
        if news or day != self._day or tick.gone(Snapshot) or tick.changed(Capacity):
            self._day = day
            yield from self._survey(tick)

    def _survey(self, tick: Tick) -> Iterator[Table | SilentNodes]:
        usage = [*tick.latest(NodeUsage), *tick.latest(GpuUsage)]
        self._measuring = {(it.cluster, it.node) for it in usage}
        self._reporting = {(it.cluster, it.node) for it in tick.latest(Health)}
        # With the day on which each last reported, and whether it measures jobs.
        known = tick.state.rows("agents", tuple[int, bool])
        for it in tick.latest(Health):
            if it.relayed:
                row = (it.cluster, it.node)
                known[row] = self._day, row in self._measuring or known.get(row, (0, False))[1]
        heard = tick.state.rows("last heard", float)  # only of those that have fallen silent
        heard.update(
            {(it.cluster, it.node): tick.now - it.ttl for it in tick.gone(Health) if it.relayed}
        )
        for daemon, time in list(heard.items()):
            if daemon in self._reporting or time < tick.now - _REMEMBERED_DAYS * _DAY:
                del heard[daemon]
        last_listed = tick.state.mapping("listed", tuple[str, ...])
        for gone in [key for key, (day, _) in known.items() if day < self._day - _REMEMBERED_DAYS]:
            del known[gone]

        before, self._clusters = self._clusters, {cluster for cluster, _ in (*known, *heard)}
        for cluster in sorted(before | self._clusters):
            agents = {
                node: measures for (its, node), (_, measures) in known.items() if its == cluster
            }
            capacities = [it.event for it in tick.latest(Capacity) if it.cluster == cluster]
            names, daemons = NodeNames(capacities), {self.context.node, *agents}
            listed = {names.among(daemons, node.name) for it in capacities for node in it.nodes}
            if capacities and agents:
                last_listed[cluster] = tuple(sorted(listed))
            listed = listed or set(last_listed.get(cluster, ()))  # while its scheduler is down
            for node in [it for it, measures in agents.items() if measures and it not in listed]:
                if capacities and (cluster, node) not in self._reporting:  # misnamed, or retired
                    del known[cluster, node], agents[node]
            # A cluster with no poller, beside one that has one, is likely a misspelling.
            comparable = capacities or (all(agents.values()) and tick.latest(Capacity))
            # Where only a poller reports, the scheduler's nodes are not expected to.
            nodes = sorted({*agents, *(listed if any(agents.values()) else ())})
            ups = {(cluster, node): int((cluster, node) in self._reporting) for node in nodes}
            strangers = [
                node
                for node in sorted(agents)
                if comparable and (cluster, node) in self._measuring and node not in listed
            ]
            for node in strangers:
                self.context.log.warning(
                    "no node of %s is called %s, so what it measures joins no job: "
                    "check its `cluster`, and set its `node` to the scheduler's name for it",
                    cluster,
                    node,
                )
            origin = Origin(cluster, "agents")
            yield UP.table(ups, origin)
            silent = {row for row, up in ups.items() if not up} | {
                it for it in heard if it[0] == cluster
            }
            yield SilentNodes(
                of_cluster=cluster, nodes=tuple((row[1], heard.get(row)) for row in sorted(silent))
            )
            yield UNMATCHED.table({(cluster, node): 1 for node in strangers}, origin)


@hookimpl
def register_plugins(register: Register) -> None:
    register("agents", Agents)
