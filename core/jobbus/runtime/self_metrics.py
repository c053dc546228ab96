"""The daemon's metrics about itself. They come after every other processor, so none hides them."""

from collections import defaultdict
from collections.abc import Iterator

from jobbus.model import NODE_LABELS, Family, Health, PluginStatus, Row, Table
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


class SelfMetrics(Processor):
    inputs = (Health,)
    families = (*UP.values(), JOURNAL_UP, CONFIG_UP, DURATION, LAST_SUCCESS, DROPPED, BUILD)

    def process(self, tick: Tick) -> Iterator[Table]:
        for report in tick.changed(Health):
            health, origin, here = report.event, report.origin, (report.cluster, report.node)
            by_role: defaultdict[str, dict[Row, PluginStatus]] = defaultdict(dict)
            for status in health.plugins:
                if status.role in UP and status.name != self.context.name:
                    by_role[status.role][status.cluster, report.node, status.name] = status
            for role, statuses in by_role.items():
                ups = {row: int(not status.error) for row, status in statuses.items()}
                yield UP[role].table(ups, origin)
            failing = {status.role for status in health.plugins if status.error}
            yield Table(JOURNAL_UP, origin, [here], [int("journal" not in failing)])
            yield Table(CONFIG_UP, origin, [here], [int("config" not in failing)])
            polls = by_role["collector"].items()
            yield DURATION.table({row: poll.duration for row, poll in polls}, origin)
            yield LAST_SUCCESS.table({row: poll.last_success for row, poll in polls}, origin)
            drops = {(*here, each.component, each.reason): each.count for each in health.drops}
            yield DROPPED.table(drops, origin)
            yield Table(BUILD, origin, [(*here, health.version)], [1])
