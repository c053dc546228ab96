"""What a cluster and a machine have, and how much of it is taken."""

from typing import ClassVar, Literal

from msgspec import Struct

from jobbus.model.events import SchedulerSnapshot, Snapshot

NodeState = Literal["idle", "mixed", "allocated", "reserved", "draining", "drained", "down"]
"""`mixed` has some CPUs free. A node that takes no jobs is `draining` while it still has some."""


class Supply(Struct, frozen=True, array_like=True, gc=False):
    """How much of one resource a node offers to jobs, and how much they hold."""

    total: int | float = 0
    allocated: int | float = 0


class Node(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One node, as its scheduler sees it."""

    name: str
    host: str = ""
    """Its host name, where that differs."""
    available: bool
    """Whether it takes new jobs."""
    down: bool = False
    """It is unavailable since it has failed or does not answer, and not by an operator's choice."""
    reason: str = ""
    """Like `since`: of its being unavailable."""
    since: float | None = None
    reserved: bool = False
    """Whether what is free on it is kept for certain jobs."""
    busy: bool | None = None
    """Whether it has jobs. By default, whether any CPUs or memory are allocated."""
    cpus: Supply
    memory_bytes: Supply
    gpus: dict[str, Supply] = {}
    """By type; the type is empty where the scheduler names none."""
    queues: tuple[str, ...] = ()
    native_state: str = ""

    @property
    def state(self) -> NodeState:
        """Give it in one plain word."""
        holds_any = self.cpus.allocated or self.memory_bytes.allocated
        is_busy = holds_any if self.busy is None else self.busy
        if not self.available:
            return "down" if self.down else "draining" if is_busy else "drained"
        if not is_busy:
            return "reserved" if self.reserved else "idle"
        return "allocated" if self.cpus.allocated >= self.cpus.total else "mixed"

    def split(self, supply: Supply) -> dict[str, float]:
        """Divide one of its resources into `allocated`, `idle`, `reserved` and `unavailable`."""
        free = "unavailable" if not self.available else "reserved" if self.reserved else "idle"
        parts: dict[str, float] = {
            "allocated": supply.allocated,
            "idle": 0,
            "reserved": 0,
            "unavailable": 0,
        }
        parts[free] = max(0, round(supply.total - supply.allocated, 6))
        return parts

    @property
    def is_full(self) -> bool:
        """Whether it has no CPU or no memory left, so that its idle GPUs are stranded."""
        return any(0 < it.total <= it.allocated for it in (self.cpus, self.memory_bytes))


class Capacity(SchedulerSnapshot, frozen=True, kw_only=True):
    """Every node of a scheduler."""

    kind: ClassVar[str] = "capacity"

    nodes: tuple[Node, ...] = ()


class Disk(Struct, frozen=True):
    """One local file system."""

    mount: str
    used_bytes: int
    size_bytes: int


class HostUsage(Snapshot, frozen=True, kw_only=True):
    """The machine that a collector runs on, or its container where that sets limits."""

    kind: ClassVar[str] = "host"

    cpus: int | float | None = None
    cpu_utilization: float | None = None
    load1: float | None = None
    memory_used_bytes: int | None = None
    memory_limit_bytes: int | None = None
    disks: tuple[Disk, ...] = ()
