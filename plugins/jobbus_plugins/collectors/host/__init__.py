"""The `host` collector."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import psutil

from jobbus.model import HostUsage
from jobbus.plugin import Collector, CollectorSettings, Register, doc, hookimpl
from jobbus.plugin.mounts import list_mounts
from jobbus_plugins.collectors.host import container
from jobbus_plugins.collectors.host.disks import DiskReader, local_disks


class HostSettings(CollectorSettings, frozen=True, kw_only=True):
    cgroup_root: Annotated[Path, doc("Where a container's limits are read.")] = Path(
        "/sys/fs/cgroup"
    )


@dataclass(frozen=True)
class _CpuSample:
    cpus: float
    busy_seconds: float | None
    offered_seconds: float
    """CPU time that was there to be used, from the same arbitrary start as `busy_seconds`."""

    def utilization_since(self, earlier: "_CpuSample | None") -> float | None:
        if not earlier or earlier.cpus != self.cpus:
            return None
        if self.busy_seconds is None or earlier.busy_seconds is None:
            return None
        busy = self.busy_seconds - earlier.busy_seconds
        offered = self.offered_seconds - earlier.offered_seconds
        return min(1.0, busy / offered) if busy >= 0 and offered > 0 else None


class HostCollector(Collector):
    """CPUs, load, memory and local disks of this machine or container."""

    reports_rates = True
    measures = "host"
    settings: HostSettings

    @classmethod
    def detect(cls) -> str:
        return "always there"

    def open(self) -> None:
        self._disks = DiskReader(self.context.log)
        self._last_cpu: _CpuSample | None = None

    def close(self) -> None:
        self._disks.close()

    def collect(self) -> Iterator[HostUsage]:
        earlier, cpu = self._last_cpu, self._cpu()
        self._last_cpu = cpu
        used, limit = self._memory()
        yield HostUsage(
            cpus=cpu.cpus,
            cpu_utilization=cpu.utilization_since(earlier),
            load1=psutil.getloadavg()[0],
            memory_used_bytes=used,
            memory_limit_bytes=limit,
            disks=self._disks.read(local_disks(list_mounts())),
        )

    def _cpu(self) -> _CpuSample:
        machine_cpus = psutil.cpu_count() or 1
        if quota := container.cpu_quota(self.settings.cgroup_root):
            cpus = min(quota.cpus, machine_cpus)
            return _CpuSample(cpus, quota.used_seconds, time.monotonic() * cpus)
        times = psutil.cpu_times()._asdict()
        # The kernel counts guests' time in `user` and `nice` as well.
        busy = sum(times[mode] for mode in times.keys() - {"idle", "iowait", "guest", "guest_nice"})
        return _CpuSample(machine_cpus, busy, busy + times["idle"] + times.get("iowait", 0))

    def _memory(self) -> tuple[int | None, int]:
        machine = psutil.virtual_memory()
        if limit := container.memory_limit(self.settings.cgroup_root):
            return limit.used_bytes, min(limit.limit_bytes, machine.total)
        return machine.total - machine.available, machine.total


@hookimpl
def register_plugins(register: Register) -> None:
    register("host", HostCollector)
