"""What a fuzz target is, and what the targets share."""

import os
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

DATA = Path(__file__).parents[1] / "data"


@dataclass(frozen=True)
class Target:
    check: Callable[[bytes], None]
    """Feeds any bytes to a parser, and raises if the parser breaks a promise."""
    seeds: Callable[[], list[bytes]]
    words: tuple[bytes, ...]
    """Of the parser's language. Coverage cannot guide a fuzzer through a regular expression."""


def target(seeds, words=b""):
    """`seeds` is a list, or a function that makes one. `words` are separated by spaces."""
    make_seeds = seeds if callable(seeds) else lambda: seeds
    return lambda check: Target(check, make_seeds, tuple(words.split(b" ")))


def recorded(pattern):
    paths = sorted(DATA.glob(pattern))
    assert paths, pattern
    return [path.read_bytes() for path in paths]


def as_text(data):
    return data.decode(errors="replace")


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def assert_survives_the_bus(value, its_type):
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(value), type=its_type) == value


@contextmanager
def as_file(content):
    with os.fdopen(os.memfd_create("input"), "wb") as file:
        file.write(content)
        file.flush()
        yield Path(f"/proc/self/fd/{file.fileno()}")
