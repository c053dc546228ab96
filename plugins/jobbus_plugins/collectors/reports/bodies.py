"""What a request says, checked and cut to size."""

from http import HTTPStatus
from typing import Any, Literal
from urllib.parse import parse_qsl

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from jobbus.model import MAX_MESSAGE_LENGTH, MAX_METERS
from jobbus.model.names import WHOLE_JOB_METER
from jobbus_plugins.common.http_server import Request, RequestError

_LARGEST_COUNT = 1e18


class Report(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A change to one meter, as a person types it. What it leaves out stays as it was."""

    meter: str = ""
    progress: str | None = None
    done: float | None = None
    increment: float | None = None
    total: float | None = None
    message: str | None = None
    resumable: bool | None = None
    key: str | int = ""

    @property
    def counts(self) -> bool:
        return (self.done, self.increment, self.total) != (None, None, None)


class RelayedMeter(Struct, frozen=True, kw_only=True):
    """A `Meter`, less the time by the client's clock."""

    name: str
    source: Literal["report", "bar"] = "report"
    done: float
    total: float | None = None
    whole: bool = False
    elapsed: float | None = None
    message: str = ""
    assumed: bool = False
    caveat: Literal["", "buffered", "uneven", "last", "unsure"] = ""


class RelayedMeters(Struct, frozen=True, kw_only=True):
    """Every meter that one program, such as `jobbus exec`, is following."""

    meters: tuple[RelayedMeter, ...]
    resumable: bool = False
    loss_not_finite: bool = False


def bad_report(problem: str) -> RequestError:
    return RequestError(HTTPStatus.BAD_REQUEST, problem[:MAX_MESSAGE_LENGTH], "bad_report")


def check_fraction(done: float, total: float | None) -> None:
    if total == 0:
        raise bad_report("the total must be above 0; leave it out if it is not known")
    if total is not None and done > total:
        raise bad_report(f"{done:.15g} done would be more than the total of {total:.15g}")


def parse(request: Request) -> Report | RelayedMeters:
    try:
        fields = request.query | _fields(request.body.decode(errors="replace").strip())
        if "meters" in fields:
            return _checked_relay(msgspec.convert(fields, RelayedMeters))
        report = msgspec.convert(fields, Report, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise bad_report(f"cannot read the report: {error}") from None
    key = str(report.key) or request.headers.get("Idempotency-Key", "").strip('" ')
    return _checked_report(replace(report, key=key))


def _fields(text: str) -> dict[str, Any]:
    # The content type says nothing: `curl -d` calls whatever it is given a form.
    if text.startswith(("{", "[")):
        return msgspec.json.decode(text, type=dict[str, Any])
    return dict(parse_qsl(text, keep_blank_values=True))


def _checked_report(report: Report) -> Report:
    if sum(it is not None for it in (report.progress, report.done, report.increment)) > 1:
        raise bad_report("give only one of `progress`, `done` and `increment`")
    if report.progress is not None:
        if report.total is not None:
            raise bad_report("`progress` holds the total, so leave `total` out")
        try:
            done, total = map(float, report.progress.split("/"))
        except ValueError:
            raise bad_report(f"`progress` must be like 25/100, not {report.progress!r}") from None
        report = replace(report, done=done, total=total)
    if not report.counts and report.message is None and report.resumable is None:
        raise bad_report("the report is empty: try progress=25/100")
    _check_numbers(done=report.done, increment=report.increment, total=report.total)
    message = report.message and _one_line(report.message)
    return replace(report, meter=_one_line(report.meter) or WHOLE_JOB_METER, message=message)


def _checked_relay(relay: RelayedMeters) -> RelayedMeters:
    if len(relay.meters) > MAX_METERS:
        raise bad_report(f"a job may have at most {MAX_METERS} meters")
    return replace(relay, meters=tuple(map(_checked_reading, relay.meters)))


def _checked_reading(reading: RelayedMeter) -> RelayedMeter:
    _check_numbers(done=reading.done, total=reading.total, elapsed=reading.elapsed)
    if reading.source == "report":  # a bar may overrun its total, and still shows signs of life
        check_fraction(reading.done, reading.total)
    name = _one_line(reading.name) or WHOLE_JOB_METER
    return replace(reading, name=name, message=_one_line(reading.message))


def _check_numbers(**numbers: float | None) -> None:
    for name, number in numbers.items():
        if number is not None and not 0 <= number <= _LARGEST_COUNT:
            raise bad_report(f"`{name}` must be from 0 to {_LARGEST_COUNT:g}, not {number:g}")


def _one_line(text: str) -> str:
    return "".join(it if it.isprintable() else " " for it in text[:MAX_MESSAGE_LENGTH]).strip()
