"""Compare the `nvml` collector's figures with nvidia-smi's, while your own load runs.

Prints both means for each GPU and figure, and exits with 1 if they differ or nothing was busy.
"""

import argparse
import csv
import logging
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from statistics import fmean

from jobbus.plugin import CollectorContext, Deadline, PluginError, run_command
from jobbus.runtime.monitor import Monitor
from jobbus.storage.saved_state import SavedState
from jobbus_plugins.collectors.nvml import NvmlCollector
from jobbus_plugins.collectors.nvml.settings import NvmlSettings

Sample = tuple[str, str, float]
"""A UUID, nvidia-smi's name for a figure, and its value in nvidia-smi's unit."""

FIGURES = {  # our field, the factor to nvidia-smi's unit, and the least difference that counts
    "utilization.gpu": ("utilization", 100, 5),
    "memory.used": ("memory_used_bytes", 2**-20, 16),
    "memory.total": ("memory_total_bytes", 2**-20, 1),
    "temperature.gpu": ("temperature_celsius", 1, 2),
    "power.draw": ("power_watts", 1, 5),
    "enforced.power.limit": ("power_limit_watts", 1, 1),
}
RELATIVE_TOLERANCE = 0.05
BUSY_PERCENT = 10
TIMEOUT = 30


def from_jobbus(collector: NvmlCollector) -> Iterator[Sample]:
    collector.context.deadline = Deadline(TIMEOUT)
    for card in (gpu for usage in collector.collect() for gpu in usage.gpus if not gpu.parent):
        for name, (field, factor, _) in FIGURES.items():
            if (value := getattr(card, field)) is not None:
                yield card.uuid, name, value * factor


def from_nvidia_smi() -> Iterator[Sample]:
    query = ["nvidia-smi", f"--query-gpu=uuid,{','.join(FIGURES)}", "--format=csv,noheader,nounits"]
    lines = run_command(query, Deadline(TIMEOUT)).splitlines()
    for uuid, *values in filter(None, csv.reader(lines, skipinitialspace=True)):
        for name, value in zip(FIGURES, values, strict=False):
            if value[:1].isdigit():  # or it is `[N/A]`, or the like
                yield uuid, name, float(value)


def measure(samples: int) -> dict[tuple[str, str], list[float | None]]:
    """Return our mean and theirs, by UUID and figure."""
    context = CollectorContext(
        name="nvml",
        cluster="",
        node="",
        log=logging.getLogger("nvml"),
        dropped=lambda reason, count=1: None,
        publish=print,
        cgroup_layouts=(),
        latest=lambda kind: (),
        state=SavedState(lambda name: {}, Monitor("", "").context("collector", "nvml")),
    )
    seen: dict[tuple[str, str], tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    with closing(NvmlCollector(NvmlSettings(slurm_order="pci"), context)) as collector:
        collector.open()
        for number in range(samples):
            time.sleep(1 if number else 0)
            for side, source in enumerate([from_jobbus(collector), from_nvidia_smi()]):
                for uuid, name, value in source:
                    seen[uuid, name][side].append(value)
    return {key: [fmean(side) if side else None for side in both] for key, both in seen.items()}


def agree(name: str, ours: float | None, theirs: float | None) -> bool:
    if ours is None or theirs is None:
        return False
    return abs(ours - theirs) <= max(FIGURES[name][2], RELATIVE_TOLERANCE * theirs)


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=30, help="a second apart; default 30")
    try:
        means = measure(parser.parse_args().samples)
    except PluginError as error:
        return str(error)
    print(f"{'GPU':42}{'figure':22}{'jobbus':>12}{'nvidia-smi':>12}")
    for (uuid, name), both in sorted(means.items()):
        shown = "".join(f"{'absent':>12}" if mean is None else f"{mean:12.1f}" for mean in both)
        print(f"{uuid:42}{name:22}{shown}{'' if agree(name, *both) else '  differs'}")
    if not all(agree(name, *both) for (_, name), both in means.items()):
        return "Some figures differ."
    loads = (both[1] or 0 for (_, name), both in means.items() if name == "utilization.gpu")
    if max(loads, default=0) < BUSY_PERCENT:
        return "No GPU was busy, so this shows little. Start a load, and run it again."
    print("They agree.")
    return None


if __name__ == "__main__":
    sys.exit(main())
