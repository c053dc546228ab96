"""Jobs as people look at them: on the web page, through its JSON API, and in the commands."""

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
    "DaemonHealth",
    "EventPage",
    "EventView",
    "Flag",
    "GpuView",
    "HealthView",
    "JobDetail",
    "JobList",
    "JobView",
    "MeterView",
    "NodeView",
    "TrendPoint",
]
