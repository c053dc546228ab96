"""Jobs as people look at them: on the web page, through its JSON API, and in the commands."""

from jobbus.jobs.api_types import (
    DaemonHealth,
    EventPage,
    EventView,
    GpuView,
    HealthView,
    JobDetail,
    JobList,
    JobView,
    NodeView,
    TrendPoint,
)
from jobbus.jobs.live import AmbiguousJobError, LiveJobs, LiveJobsSink, UnknownFlagError
from jobbus.jobs.query import JobQuery, Sort

__all__ = [
    "AmbiguousJobError",
    "DaemonHealth",
    "EventPage",
    "EventView",
    "GpuView",
    "HealthView",
    "JobDetail",
    "JobList",
    "JobQuery",
    "JobView",
    "LiveJobs",
    "LiveJobsSink",
    "NodeView",
    "Sort",
    "TrendPoint",
    "UnknownFlagError",
]
