"""The latest facts, numbered so that a reader can go on from where it was."""

from collections import deque

import msgspec

from jobbus.jobs.access import OTHERS_PROGRESS, PRIVATE_JOBS, Rights
from jobbus.jobs.api_types import EventPage, EventView
from jobbus.model import Envelope, Fact, ForeignFact, ProgressFact

MAX_EVENTS = 10_000


class Events:
    """Keeps the latest facts, and pages through them."""

    def __init__(self) -> None:
        self._kept: deque[tuple[int, str, Fact]] = deque(maxlen=MAX_EVENTS)

    @property
    def last(self) -> int:
        return self._kept[-1][0] if self._kept else 0

    def add(self, number: int, fact: Envelope[Fact]) -> None:
        self._kept.append((number, fact.kind, fact.event))

    def page(self, after: int, limit: int, rights: Rights) -> EventPage:
        if after > self.last:  # the reader's number is from another journal
            after = 0
        newer = [it for it in self._kept if it[0] > after]
        fitting = [it for it in newer if rights.sees_fact(it[2])]
        hidden = [it for _, _, it in newer if not rights.sees_fact(it)]
        withheld = OTHERS_PROGRESS if hidden else ""
        if not all(isinstance(it, ProgressFact) for it in hidden):
            withheld = PRIVATE_JOBS
        if after < 0:
            fitting = fitting[after:]
        shown = fitting[:limit]
        # How many events other users have had is none of this one's business.
        gap = self._kept[0][0] - after - 1 if after > 0 and not rights.viewer.only_own else 0
        return EventPage(
            last=fitting[limit][0] - 1 if len(fitting) > limit else self.last,
            events=tuple(_view(*it) for it in shown),
            missed=max(0, gap),
            withheld=rights.hidden_jobs or ("" if rights.viewer.only_own else withheld),
        )


def _view(number: int, kind: str, fact: Fact) -> EventView:
    fields = msgspec.structs.asdict(fact)
    if isinstance(fact, ForeignFact):
        fields = fields.pop("fields") | fields
    known = {name: it for name, it in fields.items() if it is not None and name != "time"}
    return EventView(number=number, type=kind, time=fact.time, fields=msgspec.to_builtins(known))
