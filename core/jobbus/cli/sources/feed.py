"""A sink for a `LiveJobs` that the command itself holds."""

from jobbus.config import Entry
from jobbus.jobs import LiveJobs, LiveJobsSink
from jobbus.plugin import SinkSettings


def feeding(live: LiveJobs) -> Entry:
    class Feed(LiveJobsSink):
        def open(self) -> None:
            self.live = live

    return Entry("jobs", Feed, SinkSettings())
