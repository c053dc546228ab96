"""How a job's counts nest, and so which of them covers the whole run."""

from collections.abc import Collection, Iterable
from math import inf

from msgspec.structs import replace

from jobbus.model import Meter
from jobbus_plugins.common.scanner.announcements import Announcements
from jobbus_plugins.common.scanner.counts import Count
from jobbus_plugins.common.scanner.loop import EPOCHS, FOLDS, Loop
from jobbus_plugins.common.scanner.printed import ANY_STEP, Statement, last_statements
from jobbus_plugins.common.scanner.printed_counts import PrintedCounts

_ASIDES = ("evaluation", "load", "download", "inner-")
STOPPED_EARLY = r"(?i)early.?stop(?:ped|ping(?:\W*$| at| after| triggered))|(?:^|[^t] )converged\b"
_LINES_TO_JUDGE_BY = 6
_FEW_ROUNDS = 50
"""An outer bar with more is fine enough without its inner one."""


class Loops:
    """Folds around epochs around steps, as far as one job's output shows any of them."""

    def __init__(self, is_array_task: bool) -> None:
        self._epochs, self._folds = Loop(EPOCHS), Loop(FOLDS)
        self._printed = PrintedCounts()
        self.announced = Announcements()
        self._first_fold = 0.0
        self._guessed_fold: tuple[bytes, float | None] | None = None
        """The word and total of a count such as `Config 1/5`, which may be around the others."""
        self._is_array_task = is_array_task
        self._stopped_at: float | None = None
        self._is_idle = True
        """Nothing has been printed that could be a loop, as in most logs with a bar."""

    def read(self, lines: bytes, occurring: set[str], only_headings: bool, now: float) -> bool:
        """Take a read's printed lines. Return whether any had a count."""
        self.announced.read(lines, occurring)
        if not self.announced.total("step"):
            occurring = occurring - {ANY_STEP}
        wanted = 0 if only_headings else self._printed.settled() or _LINES_TO_JUDGE_BY
        found = last_statements(lines, occurring, wanted)
        for line in found:
            if not (len(line) == 1 and self._is_taken_for_a_fold(line[0])):
                self._take_statements(line, now)
        if STOPPED_EARLY in occurring:
            self._stopped_at = now
        return bool(found)

    def _is_taken_for_a_fold(self, it: Statement) -> bool:
        """A count at its start is taken for a fold, until it rises with nothing inside it."""
        folds, key = self._folds, (it.word, it.total)
        if key == self._guessed_fold and it.number > self._first_fold and not folds.has_inner:
            self._folds, self._guessed_fold = Loop(FOLDS), None
            return False
        could_be = it.kind in ("step", "bare", "unknown") and (it.total or inf) <= _FEW_ROUNDS
        comes_first = not (folds.round or self._epochs.round or self._printed.have_risen())
        if could_be and it.number <= 1 and comes_first:
            self._guessed_fold = key
        if key == self._guessed_fold:
            self.take_heading(replace(it, kind="fold"))
        return key == self._guessed_fold and folds.has_inner

    def _take_statements(self, statements: Iterable[Statement], now: float) -> None:
        for it in statements:
            self._is_idle = False
            if it.kind in ("fold", "epoch"):
                self.take_heading(it)
            elif (whole := self._with_total(it)).total:
                epoch = self._epochs.round
                count = self._printed.see(whole, epoch.number if epoch else None, now)
                if count and it.kind != "part":
                    self._epochs.step(count, in_order=True)

    def take_heading(self, it: Statement) -> None:
        self._is_idle = False
        if it.kind == "epoch":
            self._epochs.enter(self._with_total(it))
        elif it.kind == "fold":
            if not (self._folds.round and self._folds.round.total):
                self._first_fold = it.number
            self._folds.enter(self._with_total(it))

    def take_outer_bar(self, done: float, total: float) -> None:
        """Take a bar with another inside it. Its steps are epochs, unless those are printed."""
        epoch = self._epochs.round
        printed_total = epoch.total if epoch and epoch.word else None
        if total <= _FEW_ROUNDS and total != printed_total:
            number, finished = min(done + 1, total), done == total
            self.take_heading(
                Statement("fold" if printed_total else "epoch", number, total, finished=finished)
            )

    def take_counts(self, stated: Iterable[Count], now: float) -> None:
        """Take the bars and programs' counts that a read has stated, after its headings."""
        if self._epochs.round:
            for count in stated:
                if not count.reading.name.startswith(_ASIDES):
                    self._epochs.step(count, in_order=False)
            self._epochs.update(now)

    def meters(
        self, bars: list[Count], programs: list[Count], outermost: Collection[Count], now: float
    ) -> list[Meter]:
        """Judge all the counts. The `outermost` are never an epoch's, and replace our own."""
        if self._is_idle and not self.announced:
            return [it.meter() for it in (*bars, *programs)]
        epochs = None if outermost else self._epochs.count
        # A known program's lines often look like printed counts too.
        latest = max((it.time for it in programs), default=-1.0)
        printed = [it for it in self._printed.believed() if it.time > latest and not outermost]
        meters: dict[Count, Meter] = {}
        candidates = []
        for count in filter(None, (*bars, *programs, *printed, epochs)):
            count.wait(now)
            meter = meters[count] = count.meter()
            if count is self._epochs.spanning:
                meters[count] = replace(meter, whole=True, assumed=False)
            elif (
                count is not epochs
                and count not in outermost
                and self._is_an_epochs(count, printed)
            ):
                meters[count] = replace(meter, whole=False)
                continue
            if count.reading.whole or meters[count].whole:
                candidates.append(count)
        found = self._within_folds(meters, candidates, now)
        if (stopped_at := self._stopped_at) is not None:
            own = (*(it.reading.name for it in printed), EPOCHS, "keras")
            return [
                replace(it, whole=False, caveat="last")
                if it.name in own and it.time <= stopped_at
                else it
                for it in found
            ]
        return found

    def _with_total(self, it: Statement) -> Statement:
        total = None if it.total else self.announced.total(it.kind)
        if not total or it.number > total:
            return it
        return replace(it, total=total, exact=True, word=b"step" if it.kind == "step" else it.word)

    def _is_an_epochs(self, count: Count, printed: list[Count]) -> bool:
        epochs = self._epochs
        if not epochs.round:  # some scripts name an epoch only once it has ended
            is_announced = self.announced.total("epoch") and not self.announced.total("step")
            return bool(is_announced) and (count in printed or count.is_assumed())
        if not epochs.encloses:
            return False
        if not epochs.round.word:  # the rounds are an outer bar's own steps
            return bool(epochs.count)
        return bool(epochs.round.total) or count.is_assumed() or count in printed

    def _within_folds(
        self, meters: dict[Count, Meter], candidates: list[Count], now: float
    ) -> list[Meter]:
        folds, joined = self._folds, []
        if folds.round and folds.round.total:
            if candidates:
                folds.step(max(candidates, key=lambda it: it.time), in_order=False)
            folds.update(now)
            # A job that begins with `Fold 3/5` may be one of five, each with its own fold.
            has_all_folds = self._first_fold <= 1 and not (
                self._is_array_task or self._guessed_fold
            )
            if folds.count and (has_all_folds or folds.rises):
                meter = folds.count.meter()
                # Even the first may be its only one, so there is no finish time or alarm yet.
                joined.append(meter if folds.rises else replace(meter, caveat="unsure"))
            for count, meter in meters.items() if folds.encloses else ():
                meters[count] = replace(meter, whole=meter.whole and count is folds.spanning)
        elif self.announced.total("fold"):
            return [replace(it, whole=False) for it in meters.values()]
        elif folds.round:
            return [replace(it, assumed=True) for it in meters.values()]
        return [*meters.values(), *joined]
