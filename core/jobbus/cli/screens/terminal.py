"""Standard output, whether it is a terminal or a pipe."""

import io
import json
import os
import select
import signal
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import click
import msgspec
from rich.console import Console


def open_console() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a job's name may not fit the locale
    return Console(markup=False, emoji=False, highlight=False)


def is_a_screen(console: Console) -> bool:
    return console.file.isatty() and not console.is_dumb_terminal


def print_json(shape: msgspec.Struct) -> None:
    """On one line and in ASCII, which a terminal cannot take for an escape."""
    click.echo(json.dumps(msgspec.to_builtins(shape)))


@contextmanager
def until_interrupted() -> Iterator[None]:
    """Ctrl-C and SIGTERM are the usual ways to end what never ends by itself."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGTERM, before)


def reader_left_within(seconds: float | None) -> bool:
    """Sleep. A write would find a closed pipe too, but the next may be hours away."""
    poller = select.poll()
    poller.register(sys.stdout, 0)
    return bool(poller.poll(seconds and seconds * 1000))


@contextmanager
def single_keys() -> Iterator[None]:
    with ExitStack() as stack:
        if os.isatty(0):
            stack.callback(_restore, termios.tcgetattr(0))
            tty.setcbreak(0, termios.TCSANOW)
        yield


def quit_pressed_within(seconds: float) -> bool:
    ready, _, _ = select.select([0] if os.isatty(0) else [], [], [], seconds)
    if not ready:
        return False
    keys = os.read(0, 64)
    return not keys or b"q" in keys  # not Q, which ends the sequence of F2


def _restore(attributes: "termios._Attr") -> None:
    with suppress(termios.error):  # the terminal may have gone
        termios.tcsetattr(0, termios.TCSAFLUSH, attributes)
