"""The `nodes` processor."""

from jobbus.model import GpuUsage, HostUsage, NodeUsage, Table
from jobbus.plugin import Processor, Register, Tick, hookimpl
from jobbus_plugins.processors.nodes import cgroups, gpus, host


class Nodes(Processor):
    """Tabulates what nodes measure of themselves: the host, its GPUs and its cgroups."""

    inputs = (HostUsage, NodeUsage, GpuUsage)
    families = (*host.FAMILIES, *gpus.FAMILIES, *cgroups.FAMILIES)
    order = 410
    always_on = True

    def open(self) -> None:
        self._gpus: dict[str, gpus.GpuTables] = {}

    def process(self, tick: Tick) -> list[Table]:
        tables: list[Table] = []
        for machine in tick.changed(HostUsage):
            tables += host.tabulate(machine)
        for groups in tick.changed(NodeUsage):
            tables += cgroups.tabulate(groups)
        for usage in tick.gone(GpuUsage):
            if usage.key in self._gpus:
                tables += self._gpus.pop(usage.key).update(())
        for usage in tick.changed(GpuUsage):
            if usage.key not in self._gpus:
                self._gpus[usage.key] = gpus.GpuTables(usage)
            tables += self._gpus[usage.key].update(usage.event.gpus)
        return tables


@hookimpl
def register_plugins(register: Register) -> None:
    register("nodes", Nodes)
