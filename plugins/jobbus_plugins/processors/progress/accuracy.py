"""How far the finish times that were predicted turned out to be from the real ones."""

from collections.abc import Iterator

from jobbus.model import SCHEDULER_LABELS, Distribution, Family, JobEnded, Table
from jobbus.plugin import State
from jobbus_plugins.processors.progress.estimates import Estimate
from jobbus_plugins.processors.progress.state import Prediction

ERROR = Family(
    "jobbus_finish_prediction_error_ratio",
    "For completed jobs: the error in the time left, over the true time left, as predicted at a "
    "`progress` of 0.25, 0.5 and 0.75.",
    (*SCHEDULER_LABELS, "source", "progress"),
    type="histogram",
    summable=True,
    buckets=(0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0),
)
_MARKS = (0.25, 0.5, 0.75)
_LATEST_AFTER_A_MARK = 0.125


def with_prediction(
    earlier: tuple[Prediction, ...], estimate: Estimate, now: float
) -> tuple[Prediction, ...]:
    """Keep the first estimate at or just after each mark, even of a meter that is dropped later."""
    if estimate.ratio is not None and estimate.remaining is not None:
        for mark in _MARKS:
            is_due = 0 <= estimate.ratio - mark < _LATEST_AFTER_A_MARK
            if is_due and all(it.mark != mark for it in earlier):
                return (*earlier, Prediction(mark, estimate.source, now, estimate.remaining))
    return earlier


class Accuracy:
    """Adds up the errors, in saved state."""

    def __init__(self, state: State) -> None:
        self._errors = state.rows("prediction errors", Distribution)

    def score(self, ending: JobEnded, predictions: tuple[Prediction, ...]) -> None:
        for it in predictions if ending.outcome == "completed" else ():
            if (true := ending.time - it.made_at) > 0:
                row = ending.cluster, ending.scheduler, it.source, str(it.mark)
                error = Distribution.of(abs(it.remaining - true) / true, ERROR.buckets)
                self._errors[row] = self._errors.get(row, Distribution.empty(ERROR.buckets)) + error

    def tables(self) -> Iterator[Table]:
        if self._errors:
            yield ERROR.table(self._errors)
