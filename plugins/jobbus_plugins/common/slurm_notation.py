"""Slurm's small languages: host lists, index ranges, GRES and TRES. Errors are ValueError."""

import re
from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

from jobbus.model import ArrayTasks, GpuGrant
from jobbus.model.ranges import merge_indexes

MAX_HOSTS = 100_000
MAX_HOST_LENGTH = 255
MAX_ARRAY_INDEX = 4_000_000
MAX_ARRAY_RUNS = 250_000
MAX_GPU_INDEX = 255
MIB = 1 << 20
REQUEST_FLAGS = {"memory": "--mem={}", "cpus": "--cpus-per-task={}", "time": "--time={}"}

_MAX_GPUS = 1 << 20
_CACHE_SIZE = 4096
_TOO_MANY_HOSTS = f"a host list names more than {MAX_HOSTS} nodes"
_HOST_ENTRY = re.compile(r"(?:[^,\[\]]++|\[[^\[\]]*+\])++")
_RANGE = re.compile(r"(\d{1,18})(?:-(\d{1,18})(?::(\d{1,18}))?)?")
_GRES_ENTRY = re.compile(r"(?:[^,(]++|\([^()]*+\))++")
_GPU = re.compile(r"(?:gres[:/])?gpu(?::([^=]*?))??(?:[:=](\d+)([KM]?))?")
_GPU_INDEXES = re.compile(r"\(IDX:([\d,-]+)\)")
_COUNTED = re.compile(r"\(CNT:(\d{1,18})\)")
"""How GPUs with no device files are granted."""
_SHARES = re.compile(r"(?:shard|mps)(?::([^(]*?))??(?::(\d{1,18})[KM]?)?(?:\((.*)\))?")
_UNITS = {"K": 1 << 10, "M": MIB, "G": 1 << 30, "T": 1 << 40, "P": 1 << 50}


def _ranges(text: str) -> list[range]:
    if text.count(",") >= MAX_ARRAY_RUNS:
        raise ValueError(f"a list has more than {MAX_ARRAY_RUNS} ranges")
    ranges = []
    for part in text.split(","):
        match = _RANGE.fullmatch(part)
        if not match or int(match[2] or match[1]) < int(match[1]) or int(match[3] or 1) == 0:
            raise ValueError(f"{part[:40]!r} is not a range")
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    return ranges


def expand_hosts(hostlist: str) -> list[str]:
    """Expand `gpu[01-02],r[1-2]n3`."""
    if hostlist.count(",") >= MAX_HOSTS:
        raise ValueError(_TOO_MANY_HOSTS)
    entries = _HOST_ENTRY.findall(hostlist)
    if ",".join(entries) != hostlist:
        raise ValueError(f"{hostlist[:40]!r} is not a host list")
    hosts: list[str] = []
    for entry in entries:
        pieces = re.split(r"[\[\]]", entry)  # literal text, then ranges, in turn
        if sum(map(len, pieces[::2])) + sum(map(_widest, pieces[1::2])) > MAX_HOST_LENGTH:
            raise ValueError(f"a host list has a name of over {MAX_HOST_LENGTH} characters")
        size = prod(sum(map(len, _ranges(numbers))) for numbers in pieces[1::2])
        if len(hosts) + size > MAX_HOSTS:
            raise ValueError(_TOO_MANY_HOSTS)
        choices = [_padded(piece) if index % 2 else [piece] for index, piece in enumerate(pieces)]
        hosts += map("".join, product(*choices))
    return hosts


def _widest(numbers: str) -> int:
    return max(map(len, re.split("[,:-]", numbers)))


def _padded(numbers: str) -> list[str]:
    widths = (len(part.partition("-")[0]) for part in numbers.split(","))
    pairs = zip(_ranges(numbers), widths, strict=True)
    return [str(number).zfill(width) for span, width in pairs for number in span]


def parse_array_tasks(array_id: str, text: str, max_runs: int = MAX_ARRAY_RUNS) -> ArrayTasks:
    """Read `3-99%3` or `1-19:3`. Tasks in more than `max_runs` runs are only counted."""
    listed = text.partition("%")[0]
    truncated = listed.endswith("...")
    if truncated:
        listed = listed.rpartition(",")[0]  # the last number may have lost digits
    spans = _ranges(listed) if listed else []
    too_high = any(span[-1] > MAX_ARRAY_INDEX for span in spans)
    if too_high or sum(map(len, spans)) > MAX_ARRAY_INDEX + 1:
        raise ValueError(f"an array goes past Slurm's highest index, {MAX_ARRAY_INDEX}")
    if sum(1 if span.step == 1 else len(span) for span in spans) > max_runs:
        return ArrayTasks(array_id, (), grouped=True, truncated=True, omitted=sum(map(len, spans)))
    pairs: list[tuple[int, int]] = []
    for span in spans:
        pairs += [(span[0], span[-1])] if span.step == 1 else zip(span, span, strict=True)
    return ArrayTasks(array_id, merge_indexes(pairs), grouped=True, truncated=truncated)


@lru_cache(_CACHE_SIZE)
def parse_gpus(gres: str) -> tuple[GpuGrant, ...]:
    """Pick the GPUs out of `gpu:a100:2(IDX:0,3),shard:4`, `gres/gpu:1` or `cpu=1,gres/gpu=2`."""
    grants, total, listed = [], 0, 0
    for entry in _GRES_ENTRY.findall(gres):
        plain = entry.replace(":(null)", "").partition("(")[0].replace(":no_consume", "")
        if counted := _COUNTED.search(entry):
            plain += f":{counted[1]}"
        if match := _GPU.fullmatch(plain):
            count = int(match[2] or 1) * _UNITS.get(match[3] or "", 1)
            indexes = _gpu_indexes(entry)
            total, listed = total + count, listed + len(indexes)
            if total > _MAX_GPUS:
                raise ValueError(f"{gres[:40]!r} is more than {_MAX_GPUS} GPUs")
            if listed > MAX_GPU_INDEX + 1:
                raise ValueError(f"{gres[:40]!r} lists more than {MAX_GPU_INDEX + 1} indexes")
            grants.append(GpuGrant(count, match[1] or "", indexes))
    return tuple(grants)


class Shares(NamedTuple):
    """Shards or MPS percentages of one type of GPU."""

    type: str
    amount: int
    cards: tuple[int, ...]
    """The indexes of the cards that they are on, where Slurm says."""


@lru_cache(_CACHE_SIZE)
def parse_shares(gres: str) -> tuple[Shares, ...]:
    """Pick them out of `shard:l40:5(3/4,2/4)`, `mps:50(IDX:0)` or `shard:8`."""
    found = []
    for entry in _GRES_ENTRY.findall(gres):
        if match := _SHARES.fullmatch(entry.replace(":(null)", "")):
            counted = _COUNTED.search(entry)
            on_cards = re.findall(r"(\d+)/\d+", match[3] or "")
            cards = tuple(index for index, it in enumerate(on_cards) if it.strip("0"))
            amount = int(counted[1] if counted else match[2] or 1)
            found.append(Shares(match[1] or "", amount, cards or _gpu_indexes(entry)))
    return tuple(it for it in found if it.amount)


def _gpu_indexes(entry: str) -> tuple[int, ...]:
    match = _GPU_INDEXES.search(entry)
    spans = _ranges(match[1]) if match else []
    if any(span[-1] > MAX_GPU_INDEX for span in spans) or sum(map(len, spans)) > MAX_GPU_INDEX + 1:
        raise ValueError(f"GPU indexes must be from 0 to {MAX_GPU_INDEX}, each once")
    return tuple(sorted({index for span in spans for index in span}))


@lru_cache(_CACHE_SIZE)
def count_gpus(gres: str) -> int:
    return sum(grant.count for grant in parse_gpus(gres))


@lru_cache(_CACHE_SIZE)
def parse_tres(tres: str) -> tuple[int | None, int | None, int | None]:
    """Return the CPUs, bytes of memory and GPUs of `cpu=4,mem=62.50G,gres/gpu=2`."""
    amounts = dict(entry.partition("=")[::2] for entry in tres.split(","))
    # Typed GPUs are also in the untyped total, where the site tracks one.
    gpus = _amount(amounts.get("gres/gpu"), 1) or count_gpus(tres) or None
    return _amount(amounts.get("cpu"), 1), _amount(amounts.get("mem"), MIB), gpus


def _amount(text: str | None, default_unit: int) -> int | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d{1,12}(?:\.\d+)?)([KMGTP]?)", text)):
        raise ValueError(f"{text[:40]!r} is not an amount")
    amount = round(float(match[1]) * _UNITS.get(match[2], default_unit))
    if amount >= 1 << 63:
        raise ValueError(f"{text!r} is too large an amount")
    return amount
