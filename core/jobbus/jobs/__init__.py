"""Jobs as people look at them: on the web page, through its JSON API, and in the commands."""

from jobbus.jobs.api_types import (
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
from jobbus.jobs.live import AmbiguousJobError, LiveJobs, LiveJobsSink
from jobbus.jobs.query import JobQuery, Sort

__all__ = [
    "AmbiguousJobError",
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
    "LiveJobs",
    "LiveJobsSink",
    "MeterView",
    "NodeView",
    "Sort",
    "TrendPoint",
]
