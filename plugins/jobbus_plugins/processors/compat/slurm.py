"""The names of prometheus-slurm-exporter and its forks."""

from collections.abc import Iterator

from jobbus.model import Capacity, FairShare, Family, Queue, SchedulerStats, Table
from jobbus_plugins.processors.compat import slurm_jobs, slurm_nodes
from jobbus_plugins.processors.compat.profile import Profile, View

_MICROSECONDS = 1_000_000

_STATISTICS = {
    Family(f"slurm_scheduler_{name}", f"{help}, from sdiag."): (field, scale)
    for name, field, scale, help in [
        ("threads", "threads", 1, "Server threads"),
        ("queue_size", "agent_queue_size", 1, "The agent queue's length"),
        ("dbd_queue_size", "accounting_queue_size", 1, "The DBD agent queue's length"),
        ("last_cycle", "last_cycle", _MICROSECONDS, "The last cycle in microseconds"),
        ("mean_cycle", "mean_cycle", _MICROSECONDS, "The mean cycle in microseconds"),
        ("cycle_per_minute", "cycles_per_minute", 1, "Cycles a minute"),
        ("backfill_last_cycle", "backfill_last_cycle", _MICROSECONDS, "The last backfill cycle"),
        ("backfill_mean_cycle", "backfill_mean_cycle", _MICROSECONDS, "The mean backfill cycle"),
        ("backfill_depth_mean", "backfill_mean_depth", 1, "Backfill's mean depth"),
        ("backfilled_jobs_since_start_total", "backfilled_since_start", 1, "Backfilled jobs"),
        ("backfilled_jobs_since_cycle_total", "backfilled_since_reset", 1, "Those since a reset"),
        ("backfilled_heterogeneous_total", "backfilled_heterogeneous", 1, "Heterogeneous ones"),
    ]
}
FAIR_SHARE = Family(
    "slurm_account_fairshare", "An account's fair-share factor.", ("account",), reveals="fair_share"
)


class SlurmExporter(Profile):
    scheduler = "slurm"
    families = (*slurm_jobs.FAMILIES, *slurm_nodes.FAMILIES, *_STATISTICS, FAIR_SHARE)
    _last: tuple[Queue, Table] | None = None

    def tables(self, view: View) -> Iterator[Table]:
        for queue in view.changed(Queue):
            self._last = queue.event, slurm_jobs.tabulate_records(queue, self._last)
            yield self._last[1]
            yield from slurm_jobs.tabulate_totals(queue)
        for capacity in view.changed(Capacity):
            yield from slurm_nodes.tabulate(capacity)
        for statistics in view.changed(SchedulerStats):
            for family, (field, scale) in _STATISTICS.items():
                figure = getattr(statistics.event, field)
                value = None if figure is None else round(figure * scale)
                yield family.table({(): value}, statistics.origin)
        for shares in view.changed(FairShare):
            factors = {(it.account,): it.factor for it in shares.event.shares if not it.user}
            yield FAIR_SHARE.table(factors, shares.origin)
