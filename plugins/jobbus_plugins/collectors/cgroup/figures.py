"""A cgroup's figures, each from the hierarchy that has its controller."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple, TypeVar

from jobbus_plugins.collectors.cgroup.files import Hierarchies, entry, read, whole

_NO_MEMORY_LIMIT = 1 << 62
"""v1 spells "none" as the largest multiple of the page size."""
_CPU_RANGE = re.compile(rb"(\d{1,9})(?:-(\d{1,9}))?")
_SOME_STALLED = re.compile(rb"some .*total=(\d{1,20})")
_DEVICE = re.compile(rb"\d+:\d+")
_V1_BYTES = re.compile(rb" Read (\d{1,20})"), re.compile(rb" Write (\d{1,20})")
_V2_BYTES = re.compile(rb" rbytes=(\d{1,20})"), re.compile(rb" wbytes=(\d{1,20})")

LimitT = TypeVar("LimitT", int, float)


class CpuTime(NamedTuple):
    used_seconds: float | None
    throttled_seconds: float | None


class Memory(NamedTuple):
    working_set_bytes: int | None
    anonymous_bytes: int | None
    unreclaimable_bytes: int | None
    limit_bytes: int | None
    peak_bytes: int | None


class GroupFigures:
    """Reads cgroups' figures.

    For one poll: it reads each ancestor's limits once. The path of the top cgroup is empty.
    """

    def __init__(
        self, hierarchies: Hierarchies, read_file: Callable[[str], bytes | None] = read
    ) -> None:
        self._at = hierarchies
        self._read_file = read_file
        self._quotas: dict[str, float | None] = {}
        self._memory_limits: dict[str, int | None] = {}

    def cpu_time(self, path: str) -> CpuTime:
        at = self._at
        used = _seconds(whole(self._read(at.cpuacct, path, "cpuacct.usage")), 1e9)
        throttled = _seconds(entry(self._read(at.cpu, path, "cpu.stat"), b"throttled_time"), 1e9)
        if used is None or not at.cpu:
            stat = self._read(at.unified, path, "cpu.stat")
            if used is None:
                used = _seconds(entry(stat, b"usage_usec"), 1e6)
            if not at.cpu:
                throttled = _seconds(entry(stat, b"throttled_usec"), 1e6)
        return CpuTime(used, throttled)

    def cpu_quota(self, path: str) -> float | None:
        return _least_up_the_tree(path, self._own_quota, self._quotas)

    def cpu_limit(self, path: str) -> float | None:
        return _least(self.cpu_quota(path), self._cpuset_size(path))

    def memory(self, path: str) -> Memory:
        if top := self._at.memory:
            stat = self._read(top, path, "memory.stat")
            charged = whole(self._read(top, path, "memory.usage_in_bytes"))
            peak = whole(self._read(top, path, "memory.max_usage_in_bytes"))
            limit = entry(stat, b"hierarchical_memory_limit") or whole(
                self._read(top, path, "memory.limit_in_bytes")
            )
            keys = b"total_inactive_file", b"total_rss", b"total_shmem"
        else:
            top = self._at.unified
            stat = self._read(top, path, "memory.stat")
            charged = whole(self._read(top, path, "memory.current"))
            peak = whole(self._read(top, path, "memory.peak"))
            limit = _least_up_the_tree(path, self._own_memory_limit, self._memory_limits)
            keys = b"inactive_file", b"anon", b"shmem"
        droppable, anonymous, shared = [entry(stat, key) for key in keys]
        return Memory(
            None if charged is None or droppable is None else max(0, charged - droppable),
            anonymous,
            None if anonymous is None or shared is None else _total([anonymous, shared]),
            limit if limit and limit < _NO_MEMORY_LIMIT else None,
            peak,
        )

    def io_bytes(self, path: str) -> tuple[int | None, int | None]:
        """Add up what it has read, and written, over all block devices."""
        if top := self._at.blkio:
            stat, rows = (
                self._read(top, path, "blkio.throttle.io_service_bytes_recursive"),
                _V1_BYTES,
            )
        else:
            stat, rows = self._read(self._at.unified, path, "io.stat"), _V2_BYTES
        if stat is None:
            return None, None
        read, written = (row.findall(stat) for row in rows)
        if not read and stat.strip() not in (b"", b"Total 0") and not _DEVICE.match(stat):
            return None, None
        return _total(map(int, read)), _total(map(int, written))

    def stall_seconds(self, path: str, resource: str) -> float | None:
        match = _SOME_STALLED.match(
            self._read(self._at.unified, path, f"{resource}.pressure") or b""
        )
        return int(match[1]) / 1e6 if match else None

    def v2_oom_kills(self, path: str) -> int | None:
        return entry(self._read(self._at.unified, path, "memory.events"), b"oom_kill")

    def v2_populated(self, path: str) -> bool | None:
        populated = entry(self._read(self._at.unified, path, "cgroup.events"), b"populated")
        return None if populated is None else bool(populated)

    def _read(self, top: str | None, path: str, name: str) -> bytes | None:
        return self._read_file(f"{top}/{path}/{name}") if top else None

    def _own_quota(self, path: str) -> float | None:
        if top := self._at.cpu:
            quota = whole(self._read(top, path, "cpu.cfs_quota_us"))
            period = quota and whole(self._read(top, path, "cpu.cfs_period_us"))
        else:
            first, _, second = (self._read(self._at.unified, path, "cpu.max") or b"").partition(
                b" "
            )
            quota, period = whole(first), whole(second)
        return quota / period if quota and period else None

    def _own_memory_limit(self, path: str) -> int | None:
        return whole(self._read(self._at.unified, path, "memory.max"))

    def _cpuset_size(self, path: str) -> int | None:
        if top := self._at.cpuset:
            cpus = self._read(top, path, "cpuset.effective_cpus") or self._read(
                top, path, "cpuset.cpus"
            )
        else:
            cpus = self._read(self._at.unified, path, "cpuset.cpus.effective")
        return _count_cpus(cpus) if cpus else None


@lru_cache(maxsize=256)
def _count_cpus(cpuset: bytes) -> int | None:
    ranges = _CPU_RANGE.findall(cpuset)
    return sum(len(range(int(low), int(high or low) + 1)) for low, high in ranges) or None


def _total(counts: Iterable[int]) -> int | None:
    """One that 64 bits cannot hold is no measurement, and could not be sent."""
    return total if (total := sum(counts)) < 1 << 64 else None


def _seconds(count: int | None, per_second: float) -> float | None:
    return None if count is None else count / per_second


def _least(one: LimitT | None, other: LimitT | None) -> LimitT | None:
    return min(one, other) if one and other else one or other


def _least_up_the_tree(
    path: str, own: Callable[[str], LimitT | None], known: dict[str, LimitT | None]
) -> LimitT | None:
    if path not in known:
        above = _least_up_the_tree(path.rpartition("/")[0], own, known) if path else None
        known[path] = _least(own(path), above)
    return known[path]
