"""Giving each GPU the number by which Slurm grants it."""

import contextlib
import logging
import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from jobbus.plugin import Context, PluginError
from jobbus.plugin.deadline_thread import DeadlineThread
from jobbus_plugins.collectors.nvml.child import Device
from jobbus_plugins.collectors.nvml.gres import Minors, find_gres_conf, read_order
from jobbus_plugins.collectors.nvml.settings import NvmlSettings

Order = Literal["pci", "minor"] | Minors | tuple[str, ...]

_REREAD_SECONDS = 60
_READ_TIMEOUT = 2.0
_NAMES = {"pci": "PCI order", "minor": "device minors"}
_EXCLUDED = re.compile(rb"(?:GPU Excluded|Blacklisted):\s*Yes")
_ADVICE = "so jobs' idle GPUs are unknown; set `slurm_order`"


class Numbering:
    """Works out each GPU's `scheduler_index`."""

    def __init__(self, settings: NvmlSettings, context: Context) -> None:
        self._settings = settings
        self._context = context
        self._reader = DeadlineThread("gres.conf")  # which is often on a network file system
        self._order: Order = ()
        self._next_read = 0.0
        self._said: set[str] = set()

    def close(self) -> None:
        self._reader.close()

    def indexes(self, devices: Sequence[Device]) -> Mapping[str, int | None]:
        if time.monotonic() >= self._next_read:
            self._next_read = time.monotonic() + _REREAD_SECONDS
            try:
                self._order, why = self._reader.call(self._choose, _READ_TIMEOUT)
                self._say(logging.INFO, f"Slurm's GPU indexes follow {why}")
            except (OSError, ValueError, PluginError) as error:
                outcome = "so the order read earlier stands" if self._order else _ADVICE
                self._say(logging.WARNING, f"cannot use gres.conf ({error}), {outcome}")
        cards = [device for device in devices if not device.parent]
        if self._order == "pci":
            return self._in_pci_order(cards, devices)
        if self._order == "minor":
            return {card.uuid: card.minor for card in cards}
        places: dict[object, int] = {key: place for place, key in enumerate(self._order)}
        places.pop(None, None)
        return {it.uuid: places.get(it.uuid, places.get(it.minor)) for it in devices}

    def _choose(self) -> tuple[Order, str]:
        settings, node = self._settings, self._context.node
        if (chosen := settings.slurm_order) != "auto":
            return chosen, f"{_NAMES.get(str(chosen), 'the UUIDs')}, as `slurm_order` says"
        if not (path := settings.gres_conf or find_gres_conf()):
            return "pci", "PCI order, since there is no gres.conf"
        names = {node, node.partition(".")[0], os.environ.get("SLURMD_NODENAME", node)}
        order = read_order(path, names)
        if isinstance(order, str):
            return order, f"{_NAMES[order]}, since {path} has AutoDetect"
        if not order:
            raise ValueError(f"{path} has neither AutoDetect nor GPU files for node {node}")
        listed = ", ".join("-" if minor is None else str(minor) for minor in order)
        return order, f"device minors {listed}, from the File= lines of {path}"

    def _in_pci_order(
        self, cards: Sequence[Device], devices: Sequence[Device]
    ) -> Mapping[str, int | None]:
        buses = {card.bus for card in cards if card.bus}
        # NVML counts from 0 inside a device cgroup, but this folder lists all of the node's cards.
        with contextlib.suppress(OSError):
            listed = (self._settings.proc_root / "driver/nvidia/gpus").iterdir()
            buses.update(it.name for it in listed if not _is_excluded(it))
        ranks = {bus: rank for rank, bus in enumerate(sorted(buses))}
        complete = len(ranks) >= len(cards)
        places = {it.uuid: ranks.get(it.bus or "") if complete else it.index for it in cards}
        if not any(card.partitioned for card in cards):
            return places
        if len(ranks) > len(cards) or any(card.minor is None for card in cards):
            self._say(logging.WARNING, f"some cards may have MIG on, but are hidden, {_ADVICE}")
            return {}
        # Slurm puts whole cards first, and then instances in the order of their device files.
        whole = sorted(
            (it for it in cards if not it.partitioned), key=lambda it: places[it.uuid] or 0
        )
        minors = {card.uuid: card.minor for card in cards}
        instances = sorted(
            (it for it in devices if it.parent),
            key=lambda it: (minors[it.parent], it.instance_id or 0),
        )
        return {device.uuid: place for place, device in enumerate([*whole, *instances])}

    def _say(self, level: int, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self._context.log.log(level, "%s", message)


def _is_excluded(card: Path) -> bool:
    """NVML does not list a card that the driver has been told to leave alone."""
    try:
        return bool(_EXCLUDED.search((card / "information").read_bytes()))
    except OSError:
        return False
