"""What the amdgpu driver and its compute interface, kfd, show in sysfs."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_MICRO, _MILLI = 1e6, 1e3


def text(path: Path) -> str:
    """A file may be missing, or fail when read, as while its card is asleep or being reset."""
    with suppress(OSError):
        return path.read_text(errors="replace").strip()
    return ""


def number(path: Path) -> int | None:
    return int(found) if (found := text(path)).isdecimal() else None


@dataclass(frozen=True, order=True)
class Card:
    bus: str
    device: Path
    render_minor: int | None

    def busy(self) -> float | None:
        percent = number(self.device / "gpu_busy_percent")
        return None if percent is None or percent > 100 else percent / 100

    def power_watts(self) -> float | None:
        return self._sensor(_MICRO, "power1_average", "power1_input")

    def power_limit_watts(self) -> float | None:
        return self._sensor(_MICRO, "power1_cap") or None

    def temperature_celsius(self) -> float | None:
        """That of its edge, or on cards that lack that sensor, of its hottest spot."""
        return self._sensor(_MILLI, "temp1_input", "temp2_input")

    def _sensor(self, per_unit: float, *names: str) -> float | None:
        paths = (path for name in names for path in self.device.glob(f"hwmon/hwmon*/{name}"))
        return next((it / per_unit for it in map(number, paths) if it is not None), None)


def find_cards(sys_root: Path) -> list[Card]:
    """In PCI order. Connectors, and the partitions of a card, have folders too, but no bus."""
    cards = []
    for folder in (sys_root / "class/drm").glob("card*"):
        device, about = folder / "device", text(folder / "device/uevent")
        bus = re.search(r"^PCI_SLOT_NAME=(\S+)", about, re.MULTILINE)
        if folder.name[4:].isdecimal() and bus and "DRIVER=amdgpu" in about.split():
            minors = (it.name.removeprefix("renderD") for it in device.glob("drm/renderD*"))
            cards.append(
                Card(bus[1], device, next((int(it) for it in minors if it.isdecimal()), None))
            )
    return sorted(cards)


def compute_ids(sys_root: Path, cards: list[Card]) -> dict[Card, list[int]]:
    """Give kfd's ids of each card: several if it is partitioned, and none if we may not see it."""
    ids = defaultdict(list)
    for node in (sys_root / "class/kfd/kfd/topology/nodes").glob("*"):
        figures = {
            name: int(it) for name, it in re.findall(r"(\w+) (\d+)", text(node / "properties"))
        }
        place = figures.get("location_id", 0)
        # A partition's number is where the PCI function would be.
        slot = f"{figures.get('domain', 0):04x}:{place >> 8:02x}:{place >> 3 & 31:02x}."
        minor = figures.get("drm_render_minor", -1)
        its = [it for it in cards if it.render_minor == minor] or [
            it for it in cards if it.bus.startswith(slot)
        ]
        if figures and len(its) == 1 and (gpu_id := number(node / "gpu_id")):
            ids[its[0]].append(gpu_id)
    return ids


def compute_processes(sys_root: Path) -> dict[int, dict[int, int | None]] | None:
    """By kfd's id of a GPU and then by pid, give the memory of each process that uses it.

    Merely to open /dev/kfd lists a process on every GPU, so it must have memory or a queue there.
    """
    found: defaultdict[int, dict[int, int | None]] = defaultdict(dict)
    try:
        folders = [it for it in (sys_root / "class/kfd/kfd/proc").iterdir() if it.name.isdecimal()]
    except OSError:
        return None
    for folder in folders:
        with suppress(OSError):  # it has ended
            for gpu_id in filter(None, map(number, folder.glob("queues/*/gpuid"))):
                found[gpu_id][int(folder.name)] = number(folder / f"vram_{gpu_id}")
            for path in folder.glob("vram_*"):
                if path.name[5:].isdecimal() and (memory := number(path)):
                    found[int(path.name[5:])][int(folder.name)] = memory
    return found
