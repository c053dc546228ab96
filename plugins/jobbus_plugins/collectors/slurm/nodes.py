"""From Slurm's node records to capacity."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import islice
from math import ceil

from jobbus.model import Node, Supply
from jobbus_plugins.collectors.slurm.reply import ReplyReader
from jobbus_plugins.collectors.slurm.schema import NodeRecord, number, words
from jobbus_plugins.common.slurm_notation import MIB, parse_gpus, parse_shares

_TAKES_NO_JOBS = frozenset(
    {"DOWN", "DRAIN", "ERROR", "FAIL", "FUTURE", "INVALID_REG", "MAINTENANCE", "NOT_RESPONDING"}
    | {"POWER_DOWN", "POWERING_DOWN"}  # but one that is off is woken for a job
    | {"REBOOT_ISSUED"}
)
_DOWN = frozenset({"DOWN", "ERROR", "INVALID_REG", "NOT_RESPONDING"})
_OFF_ON_PURPOSE = frozenset({"REBOOT_ISSUED", "POWERING_DOWN"})
_KEPT_FOR_SOME = frozenset({"RESERVED", "BLOCKED"})
"""A node is blocked while an exclusive job has its topology block."""


def read_nodes(blocks: Iterable[bytes], on_malformed: Callable[[Exception], None]) -> list[Node]:
    nodes = []
    for record in ReplyReader("nodes", NodeRecord, lambda _, error: on_malformed(error)).read(
        blocks
    ):
        try:
            nodes.append(_node(record))
        except ValueError as error:
            on_malformed(error)
    return nodes


def _node(record: NodeRecord) -> Node:
    flags = [flag.upper() for flag in [*words(record.state), *(record.state_flags or ())]]
    # A node that is being started does not answer yet, and jobs are given to it all the same.
    signs = set(flags) - ({"NOT_RESPONDING"} if "POWERING_UP" in flags else set())
    cpus = number(record.effective_cpus) or number(record.cpus) or 0
    memory = [(number(each) or 0) * MIB for each in (record.real_memory, record.alloc_memory)]
    return Node(
        name=record.name,
        host="" if record.hostname == record.name else record.hostname or "",
        available=(available := _TAKES_NO_JOBS.isdisjoint(signs)),
        down=not _DOWN.isdisjoint(signs) and _OFF_ON_PURPOSE.isdisjoint(signs),
        reason="" if available else record.reason or "",
        since=None if available else number(record.reason_changed_at) or None,
        reserved=not _KEPT_FOR_SOME.isdisjoint(flags),
        cpus=Supply(cpus, number(record.alloc_cpus) or 0),
        memory_bytes=Supply(*memory),
        gpus=_gpus(record.gres or "", record.gres_used or ""),
        queues=tuple(record.partitions or ()),
        native_state="+".join(flags),
    )


@lru_cache(1024)
def _gpus(gres: str, gres_used: str) -> dict[str, Supply]:
    total, used = _by_type(gres), _by_type(gres_used)
    offered = sum(it.amount for it in parse_shares(gres))
    for shares in parse_shares(gres_used) if total else ():
        # A card with any share taken cannot be given whole.
        at_least = ceil(shares.amount * total.total() / max(offered, shares.amount))
        if shares.type in total:
            used[shares.type] += len(shares.cards) or at_least
        elif shares.cards:
            used.update(it for index, it in enumerate(total.elements()) if index in shares.cards)
        else:
            used.update(list(islice((total - used).elements(), at_least)))
    if len(total) == 1:  # one of the two strings may name the type where the other does not
        used = Counter(dict.fromkeys(total, used.total()))
    return {
        gpu_type: Supply(count, min(count, used[gpu_type])) for gpu_type, count in total.items()
    }


def _by_type(gres: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for grant in parse_gpus(gres):
        counts[grant.type] += grant.count
    return +counts
