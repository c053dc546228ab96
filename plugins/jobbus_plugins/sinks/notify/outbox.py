"""The messages that wait for one target. It is saved, so a restart loses and repeats nothing."""

from collections.abc import Callable, Iterator, MutableMapping
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from jobbus.model import JobKey, Row
from jobbus.plugin import State
from jobbus_plugins.sinks.notify.notices import Notice

ValueT = TypeVar("ValueT")

MAX_NOTICES = 500
"""In one message. Past that, endings are mostly just counted."""


class Draft(Struct, frozen=True, kw_only=True):
    """Saved state: add fields only with defaults."""

    began: float
    notices: tuple[Notice, ...] = ()
    left_out: int = 0
    not_before: float = 0.0


class Unsaved:
    """The state of a sink that has no daemon, as under `jobbus exec`."""

    def mapping(self, name: str, value_type: type[ValueT]) -> MutableMapping[Any, ValueT]:
        return {}

    rows = mapping


class Outbox:
    """Has a draft for each recipient and person. Those two are its key."""

    def __init__(self, state: State) -> None:
        self.drafts = state.rows("drafts", Draft)
        self.marks = state.mapping("marks", float)
        """The number of the last fact that was taken, and the week of the last digest."""
        self._sent_at = state.rows("sent at", float)

    def add(self, key: Row, notice: Notice, now: float) -> None:
        draft = self.drafts.get(key) or Draft(began=now)
        notices, count = draft.notices, len(draft.notices)
        if count < MAX_NOTICES:
            self.drafts[key] = replace(draft, notices=(*notices, notice))
        elif notice.array and (like := _find(notices, notice)) is not None:
            ids = notices[like].more_ids + (notice.job_id,) * (notice.topic != "job_ended")
            grown = replace(notices[like], tasks=notices[like].tasks + notice.tasks, more_ids=ids)
            self.drafts[key] = replace(
                draft, notices=(*notices[:like], grown, *notices[like + 1 :])
            )
        elif count < 2 * MAX_NOTICES and (notice.array or notice.topic != "job_ended"):
            self.drafts[key] = replace(draft, notices=(*notices, notice))
        else:
            self.drafts[key] = replace(draft, left_out=draft.left_out + notice.tasks)

    def change(
        self, user: str, job: JobKey, topic: str, to: Callable[[Notice], Notice | None]
    ) -> None:
        """Change or withdraw what has not been sent yet."""
        for key, draft in [it for it in self.drafts.items() if it[0][1] == user]:
            changed = (
                to(it)
                if (it.job_id == job.id or job.id in it.more_ids)
                and (it.topic, it.cluster) == (topic, job.cluster)
                else it
                for it in draft.notices
            )
            if not (notices := tuple(filter(None, changed))):
                del self.drafts[key]
            elif notices != draft.notices:
                self.drafts[key] = replace(draft, notices=notices)

    def withdraw(self, user: str, job: JobKey, topic: str) -> None:
        def without(notice: Notice) -> Notice | None:
            if not (ids := [it for it in (notice.job_id, *notice.more_ids) if it != job.id]):
                return None
            first, *rest = ids
            own = notice if first == notice.job_id else replace(notice, details=(), event=b"")
            return replace(own, job_id=first, more_ids=tuple(rest), tasks=1 + len(rest))

        self.change(user, job, topic, without)

    def due(self, now: float, wait: float, interval: float) -> Iterator[tuple[Row, Draft]]:
        for key in [key for key, time in self._sent_at.items() if abs(now - time) >= interval]:
            del self._sent_at[key]
        for key, draft in sorted(self.drafts.items(), key=lambda it: it[1].began):
            is_ripe = abs(now - draft.began) >= wait and now >= draft.not_before
            if is_ripe and key not in self._sent_at:
                yield key, draft

    def sent(self, key: Row, now: float, rest: tuple[Notice, ...]) -> None:
        self._sent_at[key] = now
        if rest:
            self.drafts[key] = Draft(began=self.drafts[key].began, notices=rest)
        else:
            del self.drafts[key]


def _find(notices: tuple[Notice, ...], like: Notice) -> int | None:
    kind = like.headline, like.cluster, like.array
    places = range(len(notices) - 1, -1, -1)
    return next(
        (at for at in places if ((it := notices[at]).headline, it.cluster, it.array) == kind), None
    )
