"""What a cluster and a machine have, and how much of it is taken."""

from typing import ClassVar

from msgspec import Struct

from jobbus.model.events import SchedulerSnapshot, Snapshot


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
    reserved: bool = False
    """Whether what is free on it is kept for certain jobs."""
    cpus: Supply
    memory_bytes: Supply
    gpus: dict[str, Supply] = {}
    """By type; the type is empty where the scheduler names none."""
    queues: tuple[str, ...] = ()
    native_state: str = ""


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
