"""The `utilization` processor."""

from collections.abc import Iterator

from jobbus.model import (
    AttemptEnded,
    Capacity,
    Fact,
    GpuFault,
    GpuUsage,
    JobUsage,
    NodeUsage,
    Queue,
    Table,
)
from jobbus.plugin import Processor, Register, Tick, hookimpl
from jobbus_plugins.processors.utilization import accounts, capacity, tables
from jobbus_plugins.processors.utilization.join import Join
from jobbus_plugins.processors.utilization.settings import UtilizationSettings


class Utilization(Processor):
    """What is allocated against what there is, and what jobs use against what they hold."""

    inputs = (Capacity, Queue, NodeUsage, GpuUsage, AttemptEnded, GpuFault)
    families = (capacity.ALLOCATION, *tables.FAMILIES, *accounts.FAMILIES)
    order = 300
    always_on = True
    settings: UtilizationSettings

    def open(self) -> None:
        self._join: Join | None = None

    def process(self, tick: Tick) -> Iterator[Table | Fact | JobUsage]:
        yield from map(capacity.tabulate, tick.changed(Capacity))
        if not self._join:
            self._accounts = accounts.Accounts(tick.state, by_user="user" in self.settings.by)
            self._join = Join(self.settings, tick.state, self._accounts)
        yield from self._join.advance(tick)
        for queue in tick.changed(Queue):
            self._accounts.count(queue, tick.uptime)
            yield from self._accounts.tables(queue)


@hookimpl
def register_plugins(register: Register) -> None:
    register("utilization", Utilization)
