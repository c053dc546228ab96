"""The `amdgpu` collector."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from msgspec.structs import replace

from jobbus.model import Gpu, GpuProcess, GpuUsage
from jobbus.plugin import (
    Collector,
    CollectorSettings,
    Duration,
    ProcessOwners,
    Register,
    doc,
    hookimpl,
)
from jobbus_plugins.collectors.amdgpu import sysfs
from jobbus_plugins.collectors.amdgpu.sysfs import Card, number, text

_LEAST_MEMORY = 4 << 30
"""A card with less is most likely the graphics of a CPU."""
_LONGEST_GAP_SAMPLES = 5


class AmdGpuSettings(CollectorSettings, frozen=True, kw_only=True):
    sys_root: Annotated[Path, doc("The host's `/sys`.")] = Path("/sys")
    proc_root: Annotated[Path, doc("The host's `/proc`, where processes are traced to jobs.")] = (
        Path("/proc")
    )
    sample_interval: Annotated[Duration, doc("Time between samples of use and power.")] = Duration(
        1
    )
    integrated: Annotated[
        bool, doc("Include cards with under 4 GiB, such as a CPU's own graphics.")
    ] = False
    slurm_order: Annotated[
        Literal["auto", "pci", "minor"], doc("[How Slurm numbers the cards](gpus.md#amd).")
    ] = "auto"

    def claims(self) -> tuple[str, ...]:
        return ("this node's GPUs",)


@dataclass
class _Totals:
    """The driver gives only the present use and power, so they are added up here."""

    sampled_at: float
    observed_seconds: float = 0.0
    busy_seconds: float = 0.0
    joules: float | None = None
    busy: float | None = None
    watts: float | None = None
    at_last_poll: tuple[float, float] = 0.0, 0.0

    def take_mean(self) -> float | None:
        """Give the mean use since the last call."""
        observed, busy = self.at_last_poll
        self.at_last_poll = self.observed_seconds, self.busy_seconds
        if self.busy is None or self.observed_seconds == observed:
            return self.busy
        return (self.busy_seconds - busy) / (self.observed_seconds - observed)


class AmdGpuCollector(Collector):
    """AMD GPUs, from sysfs: their use, power and temperature, and whose processes are on them."""

    reports_rates = True
    measures = "gpus"
    settings: AmdGpuSettings

    @classmethod
    def detect(cls) -> str | None:
        cards = sysfs.find_cards(AmdGpuSettings().sys_root)
        return next((f"found a card at {it.bus}" for it in cards if _is_discrete(it)), None)

    def open(self) -> None:
        self._totals: dict[Card, _Totals] = {}
        self._known: dict[str, Gpu] = {}
        """What names each card, by bus. One that has gone is shown as lost."""
        self._lock, self._closing = threading.Lock(), threading.Event()
        threading.Thread(target=self._keep_sampling, name="amdgpu", daemon=True).start()

    def close(self) -> None:
        self._closing.set()

    def collect(self) -> Iterator[GpuUsage]:
        root = self.settings.sys_root
        found, known = sysfs.find_cards(root), self._known
        cards = [
            it for it in found if self.settings.integrated or it.bus in known or _is_discrete(it)
        ]
        with self._lock:
            self._totals = {it: self._totals.get(it) or _Totals(time.monotonic()) for it in cards}
        self._sample()
        ids, processes = sysfs.compute_ids(root, found), sysfs.compute_processes(root)
        owners = ProcessOwners(self.context, self.settings.proc_root)
        indexes = self._indexes(found, ids) if cards else {}
        gpus = {bus: replace(it, up=False) for bus, it in known.items()}
        has_lost_one = not known.keys() <= {it.bus for it in cards}
        for card in cards:
            if card.bus not in known:
                known[card.bus] = self._identity(card)
            if not has_lost_one:  # or the rest would move up
                places = {"index": found.index(card), "scheduler_index": indexes.get(card)}
                known[card.bus] = replace(known[card.bus], **places)
            its = None
            if card in ids and processes is not None:
                its = _on_card(ids[card], processes, owners)
            gpus[card.bus] = self._measured(known[card.bus], card, its)
        if not gpus:
            self.context.found(f"no GPUs: no card under {root}/class/drm has the driver amdgpu")
            return
        yield GpuUsage(clock=time.monotonic(), gpus=tuple(gpus[it] for it in sorted(gpus)))

    def _identity(self, card: Card) -> Gpu:
        return Gpu(
            uuid=f"GPU-{text(card.device / 'unique_id') or f'{self.context.node}-{card.bus}'}",
            name=text(card.device / "product_name"),
            vendor="amd",
        )

    def _measured(self, gpu: Gpu, card: Card, processes: tuple[GpuProcess, ...] | None) -> Gpu:
        with self._lock:
            totals = self._totals[card]
            mean, observed, busy = totals.take_mean(), totals.observed_seconds, totals.busy_seconds
        return replace(
            gpu,
            utilization=mean,
            observed_seconds=observed,
            busy_seconds=busy,
            memory_used_bytes=number(card.device / "mem_info_vram_used"),
            memory_total_bytes=number(card.device / "mem_info_vram_total"),
            temperature_celsius=card.temperature_celsius(),
            power_watts=totals.watts,
            power_limit_watts=card.power_limit_watts(),
            energy_joules=totals.joules,
            processes=processes,
        )

    def _indexes(self, cards: list[Card], ids: dict[Card, list[int]]) -> dict[Card, int]:
        """A wrong number would blame one job for another's idle GPU."""
        by_minor, order = (
            sorted(cards, key=lambda it: it.render_minor or 0),
            self.settings.slurm_order,
        )
        are_alike = len({text(it.device / "device") for it in cards}) <= 1
        is_plain = are_alike and by_minor == cards and all(len(it) == 1 for it in ids.values())
        if order == "auto" and not is_plain:
            self.context.log.warning(
                "cannot tell how Slurm numbers these cards, so its jobs' idle GPUs are unknown: "
                "set `slurm_order`"
            )
            return {}
        return {card: at for at, card in enumerate(by_minor if order == "minor" else cards)}

    def _keep_sampling(self) -> None:
        while not self._closing.wait(self.settings.sample_interval):
            self._sample()

    def _sample(self) -> None:
        for card, totals in list(self._totals.items()):
            busy, watts = card.busy(), card.power_watts()
            with self._lock:
                seconds = (now := time.monotonic()) - totals.sampled_at
                if seconds > _LONGEST_GAP_SAMPLES * self.settings.sample_interval:
                    seconds = 0.0  # the driver hung, and what it did meanwhile is not known
                totals.sampled_at, totals.busy, totals.watts = now, busy, watts
                if busy is not None:
                    totals.observed_seconds += seconds
                    totals.busy_seconds += busy * seconds
                if watts is not None:
                    totals.joules = (totals.joules or 0.0) + watts * seconds


def _is_discrete(card: Card) -> bool:
    return (number(card.device / "mem_info_vram_total") or 0) >= _LEAST_MEMORY


def _on_card(
    ids: list[int], processes: dict[int, dict[int, int | None]], owners: ProcessOwners
) -> tuple[GpuProcess, ...]:
    """There is no sound figure for one process's use."""
    memory = Counter[int]()
    for gpu_id in ids:
        memory.update({pid: it or 0 for pid, it in processes.get(gpu_id, {}).items()})
    return tuple(GpuProcess(pid, owners.of(pid), it) for pid, it in sorted(memory.items()))


@hookimpl
def register_plugins(register: Register) -> None:
    register("amdgpu", AmdGpuCollector)
