"""The `lifecycle` processor."""

from collections.abc import Iterator
from typing import Annotated, Literal

from jobbus.model import (
    AttemptEnded,
    Fact,
    JobFact,
    JobStarted,
    JobSubmitted,
    Queue,
    Standby,
    Table,
)
from jobbus.plugin import Processor, ProcessorSettings, Register, Tick, doc, hookimpl
from jobbus_plugins.processors.lifecycle.counters import FAMILIES, Counters
from jobbus_plugins.processors.lifecycle.tracker import Tracker


class LifecycleSettings(ProcessorSettings, frozen=True, kw_only=True):
    by: Annotated[
        tuple[Literal["user", "account"], ...], doc("Extra labels for its counters and histogram.")
    ] = ()


class Lifecycle(Processor):
    """Facts and counters of submissions, starts, requeues and endings, and the wait histograms."""

    inputs = (Queue, Standby, JobSubmitted, JobStarted, AttemptEnded)
    families = FAMILIES
    order = 100
    always_on = True
    beside_collectors = True
    settings: LifecycleSettings

    def open(self) -> None:
        self._last: dict[str, Queue] = {}

    def process(self, tick: Tick) -> Iterator[Table | Fact]:
        counters = Counters(tick.state, self.settings.by)
        facts: list[JobFact] = []
        for snapshot in tick.gone(Queue):
            self._last.pop(snapshot.key, None)
        for snapshot in tick.changed(Queue):
            if not snapshot.relayed:  # its poller sees every queue, and sends the facts
                tracker = Tracker(snapshot, tick.state, self._last.get(snapshot.key))
                facts += tick.unseen(tracker.advance())
                self._last[snapshot.key] = snapshot.event
                if tracker.returned:
                    self.context.log.warning(
                        "%d jobs that had left the queue are back; their outcome stays unknown",
                        tracker.returned,
                    )
                    self.context.dropped("listed_after_ending", tracker.returned)
            for queue in snapshot.event.queues:
                counters.include_queue(snapshot.cluster, snapshot.event.scheduler, queue)
        counters.count([*tick.facts(JobFact), *facts])
        yield from facts
        resting = {(each.cluster, each.event.scheduler) for each in tick.latest(Standby)}
        resting -= {(each.cluster, each.event.scheduler) for each in tick.latest(Queue)}
        for table in counters.tables():
            yield table.emptied() if table.rows[0][:2] in resting else table


@hookimpl
def register_plugins(register: Register) -> None:
    register("lifecycle", Lifecycle)
