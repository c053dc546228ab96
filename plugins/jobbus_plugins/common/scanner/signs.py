"""What output says of a job besides its counts."""

import re
from collections.abc import Container
from itertools import islice

from jobbus_plugins.common.scanner.search import expression

_ANY_LOSS = r"(?i)loss(?:_\w+| is)?\W{1,8}(?:tensor\()?(?:\d|nan|inf)"
_BAD_LOSS = r"(?i)loss(?:_\w+| is)?\W{1,8}(?:tensor\()?(?:nan|inf)\b"
_TRAINERS_LINE = r"\{'(?P<kind>loss|train_runtime)': .*'epoch': "
REGEXES = (_BAD_LOSS, _TRAINERS_LINE)

_LOSS = re.compile(
    rb"""loss(?:_(?!scale|thresh|weight|max|clip|limit)\w+|[ ]is)?
    ['"]?[ ]*[:=]?[ ]*['"]?(?:tensor\()?[-+]?
    (?:\d|(?P<bad>nan|inf)\b(?!:|[ ](?:check|count|detect|filter|guard)))""",
    re.VERBOSE,
)
_NOT_THE_CURRENT = re.compile(
    rb"(?<![a-z])(?:best|min|max|lowest|init|initial|prev|last|target|stop|clip)(?![a-z])"
    rb"[a-z_/. ()-]{0,20}\Z"
)
_LINES_TRIED = 8

_BLOCK_BYTES = 4096
_BLOCK_SLACK_BYTES = 200
"""Python lets its buffer go at the end of the line that fills it."""
_LARGEST_READ_BYTES = 1 << 16


def is_loss_bad(lines: bytes, occurring: Container[str], was_bad: bool) -> bool:
    """Whether the last loss is NaN or infinite. A best loss often starts as infinite."""
    if was_bad or _BAD_LOSS in occurring:
        for _, line in islice(expression(_ANY_LOSS).last_lines(lines), _LINES_TRIED):
            losses = _LOSS.finditer(line := line.lower())
            if current := [
                it
                for it in losses
                if not _NOT_THE_CURRENT.search(line, max(0, it.start() - 30), it.start())
            ]:
                return any(it["bad"] for it in current)
    return was_bad


def is_trainer_running(lines: bytes, occurring: Container[str]) -> bool:
    """Whether Hugging Face's Trainer is training. Then its untitled bar covers the whole run."""
    found = expression(_TRAINERS_LINE).last_matches(lines) if _TRAINERS_LINE in occurring else ()
    return any(groups["kind"] == b"loss" for _, groups in islice(found, 1))


def is_whole_blocks(size: int) -> bool:
    """Whether a read is of the size that a full buffer writes."""
    near_a_block = (size + _BLOCK_SLACK_BYTES) % _BLOCK_BYTES <= 2 * _BLOCK_SLACK_BYTES
    return near_a_block and _BLOCK_BYTES / 2 < size < _LARGEST_READ_BYTES
