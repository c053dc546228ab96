"""The daemon's metrics about itself. They come after every other processor, so none hides them."""

from collections.abc import Iterator
from operator import attrgetter

from jobbus.model import NODE_LABELS, Envelope, Family, Health, Origin, Table
from jobbus.plugin import Processor, Tick

UP = {
    role: Family(
        f"jobbus_{role}_up",
        f"1 if the {role}'s last {call} succeeded, else 0.",
        (*NODE_LABELS, role),
        scope="node",
    )
    for role, call in [
        ("collector", "poll"),
        ("processor", "run"),
        ("sink", "write"),
        ("link", "delivery"),
    ]
}
DURATION = Family(
    "jobbus_collector_duration_seconds",
    "How long the collector's last poll took.",
    (*NODE_LABELS, "collector"),
    scope="node",
)
LAST_SUCCESS = Family(
    "jobbus_collector_last_success_timestamp_seconds",
    "When the collector's last successful poll ended.",
    (*NODE_LABELS, "collector"),
    scope="node",
)
DROPPED = Family(
    "jobbus_events_dropped_total",
    "Events, records or rows that a component left out.",
    (*NODE_LABELS, "component", "reason"),
    type="counter",
    summable=True,
    scope="node",
)
JOURNAL_UP = Family(
    "jobbus_journal_up",
    "1 if the last tick was saved. While it is 0, facts and lifecycle counters wait.",
    NODE_LABELS,
    scope="node",
)
CONFIG_UP = Family(
    "jobbus_config_up",
    "0 if the last reload was refused, so that the daemon is not running its file.",
    NODE_LABELS,
    scope="node",
)
BUILD = Family("jobbus_build_info", "Always 1.", (*NODE_LABELS, "version"), scope="node")

_outcome_of = attrgetter("role", "name", "cluster", "error")


class SelfMetrics(Processor):
    """Tabulates each daemon's `Health`."""

    inputs = (Health,)
    families = (*UP.values(), JOURNAL_UP, CONFIG_UP, DURATION, LAST_SUCCESS, DROPPED, BUILD)

    def open(self) -> None:
        self._outcomes: dict[str, object] = {}
        """What each daemon last said, but for the times of its polls. It seldom changes."""

    def process(self, tick: Tick) -> Iterator[Table]:
        for report in tick.gone(Health):
            self._outcomes.pop(report.key, None)
            yield from (Table(family, _lasting(report), [], []) for family in self.families)
        for report in tick.changed(Health):
            health, origin = report.event, report.origin
            outcomes = health.version, health.drops, list(map(_outcome_of, health.plugins))
            if outcomes != self._outcomes.get(report.key):
                self._outcomes[report.key] = outcomes
                yield from self._tabulate_outcomes(report)
            durations, successes = {}, {}
            for it in health.plugins:
                if it.role == "collector":
                    row = it.cluster, report.node, it.name
                    durations[row], successes[row] = it.duration, it.last_success
            yield DURATION.table(durations.items(), origin)
            yield LAST_SUCCESS.table(successes.items(), origin)

    def _tabulate_outcomes(self, report: Envelope[Health]) -> Iterator[Table]:
        health, origin, here = report.event, _lasting(report), (report.cluster, report.node)
        for role, family in UP.items():
            ups = {
                (it.cluster, report.node, it.name): int(not it.error)
                for it in health.plugins
                if it.role == role and it.name != self.context.name
            }
            yield family.table(ups, origin)
        failing = {status.role for status in health.plugins if status.error}
        yield JOURNAL_UP.table({here: int("journal" not in failing)}, origin)
        yield CONFIG_UP.table({here: int("config" not in failing)}, origin)
        drops = {(*here, each.component, each.reason): each.count for each in health.drops}
        yield DROPPED.table(drops, origin)
        yield BUILD.table({(*here, health.version): 1}, origin)


def _lasting(report: Envelope[Health]) -> Origin:
    """For tables that last until they are replaced, and not only until the next report."""
    return Origin(report.cluster, f"of {report.key}")
