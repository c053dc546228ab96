"""The full screen of `top`. A thread asks for the jobs, so a silent daemon holds up no key."""

import dataclasses
import os
import signal
import threading

from msgspec.structs import replace
from rich.console import Console
from rich.live import Live
from rich.text import Text

from jobbus.cli.screens.overview import Overview, draw, look
from jobbus.cli.screens.terminal import quit_pressed_within, single_keys
from jobbus.cli.sources.finding import Source
from jobbus.jobs import JobQuery
from jobbus.plugin import PluginError

_KEY_SECONDS = 0.1
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGTSTP)
"""Only noted when they come: an exception at the wrong moment would leave the terminal changed."""


class LiveTable:
    """Draws the table of jobs again and again, until the user quits."""

    def __init__(
        self,
        console: Console,
        source: Source,
        query: JobQuery,
        interval: float,
        hints: tuple[str, ...] = (),
    ) -> None:
        self._console = console
        self._source = source
        self._query = query
        self._interval = interval
        self._hints = hints
        self._signals: set[int] = set()
        self._closing = threading.Event()
        self._latest = self._look()

    def run(self) -> None:
        """Return at q, Ctrl-C or SIGTERM."""
        asking = threading.Thread(target=self._keep_asking, daemon=True)
        asking.start()
        before = {it: signal.signal(it, self._note_signal) for it in _SIGNALS}
        try:
            self._show(asking)
            while self._signals == {signal.SIGTSTP}:
                self._signals.discard(signal.SIGTSTP)
                os.kill(os.getpid(), signal.SIGSTOP)
                self._show(asking)
        finally:
            self._closing.set()
            for number, handler in before.items():
                signal.signal(number, handler)

    def _note_signal(self, number: int, frame: object) -> None:
        self._signals.add(number)

    def _show(self, asking: threading.Thread) -> None:
        shown = None
        screen = Live(console=self._console, screen=True, auto_refresh=False, redirect_stderr=False)
        with single_keys(), screen:
            while asking.is_alive():
                overview, size = self._latest, self._console.size
                if shown != (overview, size):
                    shown = overview, size
                    lines = draw(self._console, overview, size.height)
                    screen.update(Text("\n", no_wrap=True).join(lines), refresh=True)
                if quit_pressed_within(_KEY_SECONDS) or self._signals:
                    return
        raise PluginError("the table could not be updated")

    def _keep_asking(self) -> None:
        while not self._closing.wait(self._interval):
            try:
                self._latest = self._look()
            except PluginError as error:
                self._latest = dataclasses.replace(self._latest, problem=str(error))

    def _look(self) -> Overview:
        limit = min(self._console.height, self._query.limit or self._console.height)
        found = look(self._source, replace(self._query, limit=limit))
        return Overview(found.listing, (*found.notes, *self._hints))
