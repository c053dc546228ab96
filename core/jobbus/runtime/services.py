"""What every part of a running configuration needs."""

from dataclasses import dataclass
from typing import Self

from jobbus.plugin import CgroupLayout
from jobbus.plugin.discovery import Registry
from jobbus.runtime.monitor import Monitor
from jobbus.storage.journal import Journal
from jobbus.transport.codec import Codec, EnvelopeFactory


@dataclass(frozen=True)
class Services:
    journal: Journal
    codec: Codec
    envelopes: EnvelopeFactory
    monitor: Monitor
    cgroup_layouts: tuple[CgroupLayout, ...] = ()

    @classmethod
    def of(cls, journal: Journal, registry: Registry, monitor: Monitor) -> Self:
        return cls(
            journal,
            Codec(registry.events),
            EnvelopeFactory(monitor.node),
            monitor,
            registry.cgroup_layouts,
        )
