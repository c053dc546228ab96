"""The limits of the container that we are in: those at the top of its cgroup mount.

On a plain machine the top of the mount has none, and every answer here is None.
"""

from dataclasses import dataclass
from pathlib import Path

_NO_LIMIT = 1 << 62


@dataclass(frozen=True)
class CpuQuota:
    cpus: float
    used_seconds: float | None


@dataclass(frozen=True)
class MemoryLimit:
    limit_bytes: int
    used_bytes: int | None


def cpu_quota(root: Path) -> CpuQuota | None:
    if fields := _fields(root / "cpu.max"):
        quota, period = _whole(fields[0]), _whole(fields[-1])
        used, per_second = _entry(root / "cpu.stat", "usage_usec"), 1e6
    else:
        quota, period = (
            _value(root / "cpu/cpu.cfs_quota_us"),
            _value(root / "cpu/cpu.cfs_period_us"),
        )
        used, per_second = _value(root / "cpuacct/cpuacct.usage"), 1e9
    if not quota or not period:
        return None
    return CpuQuota(quota / period, None if used is None else used / per_second)


def memory_limit(root: Path) -> MemoryLimit | None:
    if limit := _value(root / "memory.max"):
        charged = _value(root / "memory.current")
        droppable = _entry(root / "memory.stat", "inactive_file")
    else:
        limit = _value(root / "memory/memory.limit_in_bytes")
        charged = _value(root / "memory/memory.usage_in_bytes")
        droppable = _entry(root / "memory/memory.stat", "total_inactive_file")
    if not limit or limit >= _NO_LIMIT:
        return None
    if charged is None or droppable is None:
        return MemoryLimit(limit, None)
    return MemoryLimit(limit, max(0, charged - droppable))


def _fields(path: Path) -> list[str]:
    try:
        return path.read_text(errors="replace").split()
    except OSError:
        return []


def _whole(text: str) -> int | None:
    """`max` and `-1` both mean that there is no limit."""
    return int(text) if text.isdecimal() else None


def _value(path: Path) -> int | None:
    return _whole("".join(_fields(path)))


def _entry(path: Path, key: str) -> int | None:
    fields = _fields(path)
    return _whole(dict(zip(fields[::2], fields[1::2], strict=False)).get(key, ""))
