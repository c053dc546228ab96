"""One job's meters, and how reports change them."""

from collections.abc import Callable
from http import HTTPStatus

from msgspec.structs import asdict, replace

from jobbus.model import MAX_METERS, Meter
from jobbus.model.names import WHOLE_JOB_METER
from jobbus_plugins.collectors.reports.bodies import (
    RelayedMeters,
    Report,
    bad_report,
    check_fraction,
)
from jobbus_plugins.collectors.reports.saved_counts import SavedCount
from jobbus_plugins.common.http_server import RequestError

# So that ten increments of 0.1 make exactly 1.
_DECIMALS = 9


class Meters:
    """One job's meters."""

    def __init__(self) -> None:
        self.by_name: dict[str, Meter] = {}
        self.resumable = self.loss_not_finite = False
        self._relayed_by: dict[str, int] = {}
        self._bad_loss_from: int | None = None

    def take_report(self, report: Report, now: float, saved: SavedCount | None) -> None:
        """A report that is refused changes nothing. `saved` is its meter before a restart."""
        if report.counts or report.message is not None:
            if not self._put(self._changed_by(report, now, saved)):
                problem = f"the job has {MAX_METERS} unfinished meters, and may have no more"
                raise RequestError(HTTPStatus.CONFLICT, problem, "too_many_meters")
            self._relayed_by.pop(report.meter, None)
        if report.resumable is not None:
            self.resumable = report.resumable

    def take_relay(
        self, relay: RelayedMeters, pid: int | None, is_running: Callable[[int], bool], now: float
    ) -> int:
        """Replace what the same process sent before. Return how many meters found no room."""
        names = {reading.name for reading in relay.meters}
        for name, reporter in list(self._relayed_by.items()):
            if reporter == pid and name not in names:
                self._remove(name)
        left_out = 0
        for reading in relay.meters:
            # Ranks print the same bar. To take each in turn would look like a count that restarts.
            rival = self._relayed_by.get(reading.name)
            behind = rival and rival != pid and reading.done <= self.by_name[reading.name].done
            if rival and behind and is_running(rival):
                continue
            if not self._put(Meter(**asdict(reading), time=now)):
                left_out += 1
            elif pid:
                self._relayed_by[reading.name] = pid
        # A relay that has seen no such marker says false, which must not undo another's word.
        self.resumable |= relay.resumable
        if relay.loss_not_finite or pid == self._bad_loss_from:
            self.loss_not_finite, self._bad_loss_from = relay.loss_not_finite, pid
        return left_out

    def _changed_by(self, report: Report, now: float, saved: SavedCount | None) -> Meter:
        old = self.by_name.get(report.meter)
        if not old or old.source != "report":
            if not report.counts:
                raise bad_report("a meter's first report needs a count, such as progress=0/100")
            done, total = (saved.done, saved.total) if saved else (0.0, None)
            old = Meter(name=report.meter, source="report", done=done, total=total, time=now)
        done = old.done if report.done is None else report.done
        if report.increment:
            done = round(done + report.increment, _DECIMALS)
        total = old.total if report.total is None else report.total
        check_fraction(done, total)
        return Meter(
            name=report.meter,
            source="report",
            done=done,
            total=total,
            whole=report.meter == WHOLE_JOB_METER,
            time=now,
            message=old.message if report.message is None else report.message,
        )

    def _put(self, meter: Meter) -> bool:
        old = self.by_name.get(meter.name)
        if not old and len(self.by_name) >= MAX_METERS:
            spare = [it for it in self.by_name.values() if _can_give_way(it, meter)]
            if not spare:
                return False
            self._remove(min(spare, key=lambda it: (it.whole, it.time)).name)
        unmoved = old and old.done == meter.done
        self.by_name[meter.name] = replace(meter, time=old.time) if old and unmoved else meter
        return True

    def _remove(self, name: str) -> None:
        del self.by_name[name]
        self._relayed_by.pop(name, None)


def _can_give_way(meter: Meter, newcomer: Meter) -> bool:
    finished_stage = meter.done == meter.total and not meter.whole
    return finished_stage or (meter.source == "bar" and (newcomer.whole or not meter.whole))
