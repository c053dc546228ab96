"""Remembering what collectors have said is private, through outages and restarts."""

from functools import partial

from jobbus.model import AllocationSummary, Capacity, FairShare, Health, Queue, SchedulerSnapshot
from jobbus.model.metrics import Subject
from jobbus.model.privacy import Privacy, Statement
from jobbus.plugin import Context
from jobbus.plugin.context import ReadLatest
from jobbus.plugin.tick import ByType
from jobbus.storage.journal import Journal
from jobbus.storage.saved_state import SavedState

STATE_OWNER = "jobbus privacy"

_SUBJECTS: dict[type[SchedulerSnapshot], Subject] = {
    Queue: "jobs",
    AllocationSummary: "jobs",
    FairShare: "fair_share",
    Capacity: "nodes",
}


class PrivacyTracker:
    """Saves what each collector says is private, since counters and ended jobs outlast a queue."""

    def __init__(self, journal: Journal, context: Context, latest: ReadLatest) -> None:
        self.state = SavedState(partial(journal.load, STATE_OWNER), context)
        self._statements = self.state.mapping("statements", Statement)
        self._latest = latest

    def see(self, changed: ByType) -> None:
        for kind, subject in _SUBJECTS.items():
            for snapshot in changed.of(kind):
                event = snapshot.event
                schedulers = tuple(filter(None, [event.scheduler, getattr(event, "runs_in", "")]))
                statement = Statement(subject, snapshot.cluster, schedulers, event.private)
                self._statements[snapshot.key] = statement

    def has_secrets(self) -> bool:
        """Whether anything is private, counting what has come since the last tick."""
        live = (it.event.private for it in self._latest(SchedulerSnapshot))
        return any(it.private for it in self._statements.values()) or any(live)

    def current(self) -> Privacy:
        has_agents = any(it.relayed for it in self._latest(Health))
        return Privacy(list(self._statements.values()), self._latest(Queue), has_agents)
