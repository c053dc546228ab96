"""The ends of a period, as people type them."""

import re
from contextlib import suppress
from datetime import datetime

from jobbus.jobs.history_sink import Retention

FORMS = (
    "2026-12-01, 2026-12, 2026-12-01T09:30 (local unless it has a zone), or 30d for that long ago"
)
_LATEST_TIME = 1e11


def parse_moment(text: str, now: float) -> float:
    """Also take Unix seconds. Raise ValueError for anything else."""
    text = text.strip()
    with suppress(ValueError, OverflowError):
        if re.fullmatch(r"\d{9,11}(\.\d+)?|0(\.0)?", text):
            return min(float(text), _LATEST_TIME)
        if text == "now":
            return now
        if re.fullmatch(r"-?\d.*[smhd]", text):
            return max(0.0, now - Retention.parse(text.removeprefix("-")))
        moment = datetime.fromisoformat(f"{text}-01" if re.fullmatch(r"\d{4}-\d\d", text) else text)
        return max(0.0, min(moment.timestamp(), _LATEST_TIME))
    raise ValueError(f"expected {FORMS}; got {text!r}")
