"""Reading only what can have changed, of a history that gflow never shortens."""

from collections.abc import Callable

from jobbus.plugin import PluginError
from jobbus_gflow.api import JobRecord
from jobbus_gflow.convert import OUTCOMES

PAGE_SIZE = 200
ENDED_LISTED_SECONDS = 3600


class History:
    def __init__(self, read_page: Callable[[int, int], list[JobRecord]]) -> None:
        self._read_page = read_page
        self._records: dict[int, JobRecord] = {}
        """By offset: those that are listed, and the newest, where reading goes on."""

    def listed(self, now: float) -> list[JobRecord]:
        """Return every job that has not ended or has lately, or raise: never a part of them.

        A listed job that jobbus does not know counts as new. So which are listed must depend on
        the records alone, or a restart would count old jobs again.
        """
        offset = self._next_to_read(0)
        while self._read(offset, now) == PAGE_SIZE:
            offset = self._next_to_read(offset + PAGE_SIZE)
        return [record for record in self._records.values() if _is_listed(record, now)]

    def _next_to_read(self, start: int) -> int:
        """Skip the jobs that have ended, since they stay as they are."""
        unended = (at for at, record in self._records.items() if record.state not in OUTCOMES)
        return min((at for at in unended if at >= start), default=max(self._records, default=0))

    def _read(self, offset: int, now: float) -> int:
        """What is read stays if the poll then fails, so a long history can take several."""
        page = self._read_page(offset, PAGE_SIZE)
        if not self._fits(page, offset):
            self._records.clear()
            raise PluginError("gflow's history has been replaced, and will be read anew")
        records = self._records | dict(enumerate(page, offset))
        newest = max(records, default=0)
        self._records = {
            at: it for at, it in records.items() if at == newest or _is_listed(it, now)
        }
        return len(page)

    def _fits(self, page: list[JobRecord], offset: int) -> bool:
        """Whether the jobs known in its range are still there. Every page overlaps one."""
        found = {at: (it.id, it.submitted_at) for at, it in enumerate(page, offset)}
        return all(
            found.get(at) == (known.id, known.submitted_at)
            for at, known in self._records.items()
            if offset <= at and (at in found or len(page) < PAGE_SIZE)
        )


def _is_listed(record: JobRecord, now: float) -> bool:
    if record.state not in OUTCOMES:
        return True
    return bool(record.finished_at and now - record.finished_at.seconds < ENDED_LISTED_SECONDS)
