"""The `cgroup` collector."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from msgspec import Meta, field

from jobbus.model import NodeUsage
from jobbus.plugin import CgroupLayout, Collector, CollectorSettings, Register, doc, hookimpl
from jobbus_plugins.collectors.cgroup.files import Hierarchies, read
from jobbus_plugins.collectors.cgroup.reader import CGROUP_ROOT, MAX_GROUPS, PROC_ROOT, UsageReader

_REMEDIES = {
    "too_many_groups": "more cgroups match than `max_groups`; the newest are left out",
    "too_many_folders": "gave up a search of too many folders; narrow the `patterns`",
    "unknown_cgroup": "a cgroup among the jobs' has processes, but a name that fits no layout",
}


class CgroupSettings(CollectorSettings, frozen=True, kw_only=True):
    root: Annotated[Path, doc("The cgroup mount, or any folder laid out like it.")] = CGROUP_ROOT
    proc_root: Annotated[Path, doc("Where the node's processes are read.")] = PROC_ROOT
    patterns: Annotated[
        dict[str, str | tuple[str, ...]],
        doc(
            "Other cgroups to treat as jobs: for each `scheduler` label, one or more paths "
            "such as `system.slice/docker-{id}.scope`."
        ),
    ] = field(default_factory=dict)
    max_groups: Annotated[int, Meta(ge=1), doc("The most cgroups that a poll reads.")] = MAX_GROUPS

    def __post_init__(self) -> None:
        super().__post_init__()
        self.layouts()

    def layouts(self) -> list[CgroupLayout]:
        layouts: list[CgroupLayout] = []
        for name, patterns in self.patterns.items():
            if not re.fullmatch(r"[A-Za-z][\w-]*", name):
                raise ValueError(
                    f"a name in `patterns` must be a word such as docker, not {name!r}"
                )
            listed = [patterns] if isinstance(patterns, str) else patterns
            layouts += (CgroupLayout.of_pattern(name, pattern) for pattern in listed)
        return layouts


class CgroupCollector(Collector):
    """CPU, memory, OOM kills, I/O and pressure of each job on this node, from its cgroups."""

    reports_rates = True
    measures = "cgroups"
    settings: CgroupSettings

    @classmethod
    def detect(cls) -> str | None:
        tops = Hierarchies.below(CGROUP_ROOT).accounting
        mounted = any(read(f"{top}/cgroup.procs") is not None for top in tops)
        return f"cgroups are mounted at {CGROUP_ROOT}" if mounted else None

    def open(self) -> None:
        settings, layouts = self.settings, [*self.context.cgroup_layouts, *self.settings.layouts()]
        self._warned_of: set[str] = set()
        self._reader = UsageReader(
            layouts, settings.root, settings.proc_root, settings.max_groups, self._drop
        )

    def close(self) -> None:
        self._reader.close()

    def collect(self) -> Iterator[NodeUsage]:
        usage = self._reader.read()
        for figure, controller in [("cpu_seconds", "CPU"), ("memory_working_set_bytes", "memory")]:
            lacking = {
                it.path for it in usage.groups if it.populated and getattr(it, figure) is None
            }
            if lacking and controller not in self._warned_of:
                self._warned_of.add(controller)
                self.context.log.warning(
                    "%s has no %s figures: is that controller enabled for jobs?",
                    min(lacking),
                    controller,
                )
        yield usage

    def _drop(self, reason: str, count: int, where: str) -> None:
        self.context.log.warning("%s (%s)", _REMEDIES[reason], where)
        self.context.dropped(reason, count)


@hookimpl
def register_plugins(register: Register) -> None:
    register("cgroup", CgroupCollector)
