"""The saved totals of all jobs, from a job's first sample to its summary."""

from collections import defaultdict
from itertools import filterfalse

from jobbus.model import JobKey, RunKey
from jobbus.plugin import State
from jobbus_plugins.processors.utilization.allocations import NodeAllocation, NodeKey
from jobbus_plugins.processors.utilization.totals import Granted, UsageTotals

_KEPT_UNSEEN_SECONDS = 7 * 86400
_SWEEP_SECONDS = 3600


class UsageStore:
    """Saves each job's totals, by node, until it ends."""

    def __init__(self, state: State) -> None:
        self._totals = state.rows("tallies", UsageTotals)
        self._granted = state.rows("granted", Granted)
        self._nodes_of: defaultdict[JobKey, set[str]] = defaultdict(set)
        self._jobs_on: defaultdict[NodeKey, set[JobKey]] = defaultdict(set)
        for row in self._totals:
            self._index(JobKey(*row[:3]), row[3])
        self._swept = 0.0

    def get(self, allocation: NodeAllocation, check_run: bool) -> UsageTotals | None:
        """With `check_run`, the totals of another attempt are not returned."""
        totals, key, job = self._totals.get(allocation.row), allocation.key, allocation.job
        if check_run and totals and job:
            return totals if RunKey.of(key, job).is_same_run(RunKey(key, totals.attempt)) else None
        return totals

    def enter(self, allocation: NodeAllocation) -> None:
        """Call this before an attempt's first `put` on a node, and when its allocation changes."""
        self._index(allocation.key, allocation.row[3])
        if job := allocation.job:
            granted = Granted(
                allocation.nodes,
                job.cpus,
                job.memory_bytes,
                job.gpus,
                job.time_limit,
                job.ranks,
                job.node_memory_bytes,
            )
            self._granted[allocation.key] = granted

    def put(self, allocation: NodeAllocation, totals: UsageTotals) -> None:
        self._totals[allocation.row] = totals

    def is_of(self, key: JobKey, attempt: int) -> bool:
        """Whether the job's newest totals are of that attempt."""
        return attempt == max(
            (self._totals[*key, it].attempt for it in self.nodes_of(key)), default=None
        )

    def granted(self, key: JobKey) -> Granted | None:
        return self._granted.get(key)

    def unlisted_on(self, node: NodeKey) -> list[JobKey]:
        """Name the jobs that no queue has listed, and so will never say have ended."""
        return sorted(filterfalse(self._granted.__contains__, self._jobs_on.get(node, ())))

    def nodes_of(self, key: JobKey) -> list[str]:
        return sorted(self._nodes_of.get(key, ()))

    def last_seen(self, key: JobKey) -> float:
        return max(self._totals[*key, node].last_seen for node in self._nodes_of[key])

    def close(self, key: JobKey) -> dict[str, UsageTotals]:
        """Forget a job, and return its totals on each node."""
        self._granted.pop(key, None)
        nodes = sorted(self._nodes_of.pop(key, ()))
        for node in nodes:
            self._jobs_on[key.cluster, node].discard(key)
            if not self._jobs_on[key.cluster, node]:
                del self._jobs_on[key.cluster, node]
        return {node: self._totals.pop((*key, node)) for node in nodes}

    def sweep(self, now: float) -> None:
        """Forget the jobs whose ending we have evidently missed."""
        if abs(now - self._swept) > _SWEEP_SECONDS:
            self._swept = now
            for key in list(self._nodes_of):
                if self.last_seen(key) < now - _KEPT_UNSEEN_SECONDS:
                    self.close(key)

    def _index(self, key: JobKey, node: str) -> None:
        self._nodes_of[key].add(node)
        self._jobs_on[key.cluster, node].add(key)
