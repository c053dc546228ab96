"""Diagnostics on standard error: a line each, with repeats held back."""

import logging
from collections import OrderedDict

from jobbus.plugin.secrets import redact
from jobbus.wording import printable

_REPEAT_SECONDS = 300
_REMEMBERED_MESSAGES = 1000


class _OneLineFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return printable(super().formatMessage(record))


class _HoldBackRepeats(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._last_shown: dict[str, OrderedDict[str, float]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        shown = self._last_shown.setdefault(record.name, OrderedDict())
        if record.levelno < logging.WARNING:
            shown.clear()  # after "working again", the same failure is news
            return True
        message = record.getMessage()
        if 0 <= record.created - shown.get(message, -_REPEAT_SECONDS) < _REPEAT_SECONDS:
            return False
        shown[message] = record.created
        if len(shown) > _REMEMBERED_MESSAGES:
            shown.popitem(last=False)
        return True


def start_logging() -> None:
    handler = logging.StreamHandler()
    layout = "%(asctime)s %(levelname)s %(name)s: %(message)s"
    handler.setFormatter(_OneLineFormatter(layout, datefmt="%Y-%m-%d %H:%M:%S"))
    handler.addFilter(_HoldBackRepeats())
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
