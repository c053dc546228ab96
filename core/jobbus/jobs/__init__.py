"""Jobs as people look at them: on the web page, through its JSON API, and in the commands."""

from jobbus.jobs.api_types import (
    DaemonHealth,
    EventPage,
    EventView,
    GpuView,
    HealthView,
    HistoryPage,
    JobDetail,
    JobList,
    JobView,
    NodeList,
    NodeRow,
    NodeView,
    Report,
    RunView,
    Stale,
    TrendPoint,
)
from jobbus.jobs.events import EventFilter
from jobbus.jobs.history_sink import HistorySink
from jobbus.jobs.live import AmbiguousJobError, LiveJobs, LiveJobsSink, UnknownFlagError
from jobbus.jobs.nodes import NodeQuery
from jobbus.jobs.periods import parse_moment
from jobbus.jobs.query import JobQuery, Sort
from jobbus.storage.history import HistoryError
from jobbus.storage.history.reading import Filters
from jobbus.storage.history.report import ReportKey

__all__ = [
    "AmbiguousJobError",
    "DaemonHealth",
    "EventFilter",
    "EventPage",
    "EventView",
    "Filters",
    "GpuView",
    "HealthView",
    "HistoryError",
    "HistoryPage",
    "HistorySink",
    "JobDetail",
    "JobList",
    "JobQuery",
    "JobView",
    "LiveJobs",
    "LiveJobsSink",
    "NodeList",
    "NodeQuery",
    "NodeRow",
    "NodeView",
    "Report",
    "ReportKey",
    "RunView",
    "Sort",
    "Stale",
    "TrendPoint",
    "UnknownFlagError",
    "parse_moment",
]
