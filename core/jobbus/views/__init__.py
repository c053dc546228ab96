"""Jobs as people look at them: on the web page, through its JSON API, and in the commands."""

from jobbus.views.board import AmbiguousJobError, Board, BoardSink
from jobbus.views.query import JobQuery, Sort
from jobbus.views.shapes import (
    DaemonHealth,
    EventPage,
    EventView,
    Flag,
    GpuView,
    HealthView,
    JobDetail,
    JobList,
    JobView,
    MeterView,
    NodeView,
    TrendPoint,
)

__all__ = [
    "AmbiguousJobError",
    "Board",
    "BoardSink",
    "DaemonHealth",
    "EventPage",
    "EventView",
    "Flag",
    "GpuView",
    "HealthView",
    "JobDetail",
    "JobList",
    "JobQuery",
    "JobView",
    "MeterView",
    "NodeView",
    "Sort",
    "TrendPoint",
]
