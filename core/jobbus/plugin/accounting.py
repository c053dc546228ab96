"""What `jobbus import`, and `jobbus job` with no daemon, need of the `slurm` collector."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple, Protocol, TextIO

from jobbus.model.history import Run


class ListingProblem(NamedTuple):
    line: int
    what: str
    is_skipped: bool = True


OnProblem = Callable[[ListingProblem], None]


class ReadsThePast(Protocol):
    """The runs that it gives have their scheduler's own name for their cluster, if any."""

    @staticmethod
    def read_listing(
        file: TextIO, date_order: Literal["dmy", "mdy"] | None, on_problem: OnProblem
    ) -> Iterator[Run]: ...

    def past_runs(self, since: float, until: float) -> Iterator[Run]: ...

    def runs_of(self, job_id: str) -> Iterator[Run]: ...
