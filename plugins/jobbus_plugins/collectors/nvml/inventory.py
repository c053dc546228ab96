"""What is remembered of the node's GPUs, across readings and across samplers."""

import logging
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from jobbus_plugins.collectors.nvml.child import Device


class Inventory:
    """Remembers the node's GPUs, so that a lost one is still reported."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._known: dict[str, Device] = {}
        self._totals: dict[str, tuple[float, float]] = {}
        """Observed and busy seconds by UUID, since the collector started."""
        self._counted: dict[str, tuple[float, float]] = {}
        """The same, as the present sampler last gave them."""
        self._clock = 0.0

    def expect_new_sampler(self) -> None:
        self._counted.clear()

    def update(self, reported: Sequence[Device], clock: float) -> list[Device]:
        """Return every GPU, with those that no longer answer as down."""
        named = {device.uuid: device for device in self._name(reported)}
        healthy = {uuid for uuid, device in named.items() if not device.fault}
        # A card that was replaced is forgotten, and so is an instance that was destroyed.
        taken = {named[uuid].bus for uuid in healthy} - {None}
        missing = {
            uuid: replace(device, fault="the driver no longer shows it")
            for uuid, device in self._known.items()
            if uuid not in named and device.bus not in taken and device.parent not in healthy
            if not (uuid == _placeholder(device) and named)
        }
        devices = [
            self._down(it) if it.fault else self._integrate(it, clock - self._clock)
            for it in (named | missing).values()
        ]
        self._known, self._clock = {it.uuid: it for it in devices}, clock
        self._totals = {uuid: it for uuid, it in self._totals.items() if uuid in self._known}
        return devices

    def _name(self, reported: Sequence[Device]) -> Iterator[Device]:
        """A lost card may not give its UUID to a new sampler."""
        answering = {device.uuid for device in reported}
        silent = {it.index: it for it in self._known.values() if it.uuid not in answering}
        for device in reported:
            if device.uuid:
                yield device
            elif known := silent.get(device.index):
                yield replace(known, fault=device.fault)
            else:
                yield replace(device, uuid=_placeholder(device))

    def _down(self, device: Device) -> Device:
        known = self._known.get(device.uuid)
        if not device.parent and (not known or known.up):
            self._log.error("GPU %s (%s) is down: %s", device.index, device.uuid, device.fault)
        kept = ("uuid", "name", "index", "parent", "minor", "bus", "instance_id")
        identity = {field: getattr(device, field) for field in kept}
        return Device(**identity, up=False, partitioned=bool(known and known.partitioned))

    def _integrate(self, device: Device, elapsed: float) -> Device:
        uuid, latest = device.uuid, device.utilization
        now = device.observed_seconds or 0.0, device.busy_seconds or 0.0
        before, self._counted[uuid] = self._counted.get(uuid, (0.0, 0.0)), now
        observed, busy = now[0] - before[0], now[1] - before[1]
        if device.parent and device.gpm_utilization is not None:  # already a mean
            observed, busy = elapsed, elapsed * device.gpm_utilization
        utilization = min(1.0, busy / observed) if observed else latest
        if utilization is None:
            return replace(device, observed_seconds=None, busy_seconds=None)
        earlier = self._totals.get(uuid, (0.0, 0.0))
        self._totals[uuid] = observed, busy = earlier[0] + observed, earlier[1] + busy
        return replace(
            device, utilization=utilization, observed_seconds=observed, busy_seconds=busy
        )


def _placeholder(device: Device) -> str:
    return f"unknown-{device.index}"
