"""XID errors: counted, and published as they come, while their job is still there to be named."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from jobbus.model import Gpu, GpuFault, Owner, make_key
from jobbus.plugin import CollectorContext
from jobbus_plugins.collectors.nvml.child import Xid
from jobbus_plugins.collectors.nvml.pids import GpuProcessOwners


class Faults:
    """Counts XID errors, and publishes a fact for each."""

    def __init__(self, context: CollectorContext, proc: Path) -> None:
        self._context = context
        self._proc = proc
        self._lock = threading.Lock()
        self._counts: defaultdict[str, Counter[int]] = defaultdict(Counter)
        self._published: set[tuple[str, int]] = set()
        self._last_owners: dict[int, Owner | None] = {}

    def counts(self, uuid: str) -> dict[int, int]:
        with self._lock:
            return dict(self._counts.get(uuid, {}))

    def start_interval(self, gpus: Iterable[Gpu]) -> None:
        """Remember whose the processes are, since a fault often ends them."""
        self._last_owners = {it.pid: it.owner for gpu in gpus for it in gpu.processes or ()}
        with self._lock:
            self._published.clear()

    def take(self, xid: Xid) -> None:
        """A sick card can repeat itself thousands of times, so a code is one fact an interval."""
        context, now = self._context, time.time()
        with self._lock:
            self._counts[xid.uuid][xid.code] += 1
            repeated = (xid.uuid, xid.code) in self._published
            self._published.add((xid.uuid, xid.code))
        if repeated:
            context.dropped("repeated_xid")
            return
        owners = GpuProcessOwners(context, self._proc)
        found = (owners.of(pid) or self._last_owners.get(pid) for pid in xid.pids)
        context.publish(
            GpuFault(
                id=make_key(context.cluster, context.node, GpuFault.kind, xid.uuid, xid.code, now),
                cluster=context.cluster,
                time=now,
                node=context.node,
                uuid=xid.uuid,
                code=xid.code,
                description=f"XID {xid.code}",
                owners=tuple(sorted({owner for owner in found if owner})),
            )
        )
