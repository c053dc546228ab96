"""overbrainer's gauges of the machine that a run is on. Every running job is a run."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath

from jobbus.model import Capacity, Disk, Envelope, Family, GpuUsage, HostUsage, Job, Queue, Table
from jobbus.model.names import NodeNames
from jobbus_plugins.processors.compat.profile import CompatSettings, Profile, View


def _family(name: str, help: str, *labels: str) -> Family:
    return Family(f"overbrainer_{name}", help, ("run_id", *labels), transient=True)


_HOST_FIGURES = {
    "cpu_utilization": _family("target_cpu_usage_ratio", "Busy share of the machine's CPUs."),
    "load1": _family("target_cpu_load1", "Its load average over a minute."),
    "cpus": _family("target_cpus", "Its CPUs."),
    "memory_used_bytes": _family("target_memory_used_bytes", "Its memory in use."),
    "memory_limit_bytes": _family("target_memory_limit_bytes", "Its memory limit."),
}
SAMPLE_TIME = _family("target_sample_timestamp_seconds", "When it was sampled, in Unix time.")
DISK_USED = _family("target_disk_used_bytes", "Used space of `/` or the run's disk.", "mount")
DISK_SIZE = _family("target_disk_size_bytes", "Size of `/` or the run's disk.", "mount")
_GPU_FIGURES = {
    "utilization": _family("gpu_utilization_ratio", "Busy share of a GPU of the machine.", "gpu"),
    "memory_used_bytes": _family("gpu_memory_used_bytes", "Its memory in use.", "gpu"),
    "memory_total_bytes": _family("gpu_memory_total_bytes", "Its memory.", "gpu"),
    "temperature_celsius": _family("gpu_temperature_celsius", "Its temperature.", "gpu"),
    "power_watts": _family("gpu_power_watts", "What it draws.", "gpu"),
    "power_limit_watts": _family("gpu_power_limit_watts", "Its power limit.", "gpu"),
}
GPU_INFO = _family("gpu_info", "Always 1, for each GPU of the machine.", "gpu", "name")


class Overbrainer(Profile):
    families = (
        *_HOST_FIGURES.values(),
        SAMPLE_TIME,
        DISK_USED,
        DISK_SIZE,
        *_GPU_FIGURES.values(),
        GPU_INFO,
    )

    def __init__(self, settings: CompatSettings) -> None:
        super().__init__(settings)
        self._reporting: set[str] = set()
        self._runs: defaultdict[str, list[Job]] = defaultdict(list)

    def tables(self, view: View) -> Iterator[Table]:
        hosts, gpus = view.changed(HostUsage), view.changed(GpuUsage)
        if view.touched(Queue, Capacity) or not _nodes(hosts, gpus) <= self._reporting:
            hosts, gpus = view.latest(HostUsage), view.latest(GpuUsage)
            self._reporting = _nodes(hosts, gpus)
            self._find_runs(view)
        for host in hosts:
            yield from _host_tables(host, self._runs[host.node])
        for usage in gpus:
            yield from _gpu_tables(usage, self._runs[usage.node])

    def _find_runs(self, view: View) -> None:
        names = NodeNames(each.event for each in view.latest(Capacity))
        self._runs.clear()
        for queue in view.latest(Queue):
            for job in queue.event.jobs:
                if job.state == "running" and job.placements:
                    self._runs[names.among(self._reporting, job.placements[0].node)].append(job)


def _nodes(hosts: list[Envelope[HostUsage]], gpus: list[Envelope[GpuUsage]]) -> set[str]:
    return {each.node for each in hosts} | {each.node for each in gpus}


def _gpu_tables(snapshot: Envelope[GpuUsage], runs: list[Job]) -> Iterator[Table]:
    cards = [gpu for gpu in snapshot.event.gpus if gpu.up and gpu.index is not None]
    rows = {(run.id, str(card.index)): card for run in runs for card in cards}.items()
    for field, family in _GPU_FIGURES.items():
        yield family.table({row: getattr(card, field) for row, card in rows}, snapshot.origin)
    yield GPU_INFO.table({(*row, card.name): 1 for row, card in rows}, snapshot.origin)


def _host_tables(snapshot: Envelope[HostUsage], runs: list[Job]) -> Iterator[Table]:
    host, origin = snapshot.event, snapshot.origin
    for field, family in _HOST_FIGURES.items():
        yield family.table({(run.id,): getattr(host, field) for run in runs}, origin)
    yield SAMPLE_TIME.table({(run.id,): snapshot.time for run in runs}, origin)
    disks = {(run.id, disk.mount): disk for run in runs for disk in _disks_of(run, host.disks)}
    yield DISK_USED.table({row: disk.used_bytes for row, disk in disks.items()}, origin)
    yield DISK_SIZE.table({row: disk.size_bytes for row, disk in disks.items()}, origin)


def _disks_of(run: Job, disks: tuple[Disk, ...]) -> list[Disk]:
    folder = PurePosixPath(run.work_dir or "/")
    above = [disk for disk in disks if folder.is_relative_to(disk.mount)]
    nearest = max(above, key=lambda disk: len(disk.mount), default=None)
    return [disk for disk in above if disk is nearest or disk.mount == "/"]
