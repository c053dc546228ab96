"""Keras, whose steps have to be told from those of its evaluations and of other ranks."""

import re
from collections.abc import Iterator

from jobbus_plugins.common.scanner.counts import Reading
from jobbus_plugins.common.scanner.text import Text, plain

_LABEL = rb"(?: *\d{1,6}: )? *"
_HEADING = re.compile(rb"Epoch (\d{1,9})/(\d{1,9})\r?\n")
_KERAS_STEP = re.compile(
    _LABEL + rb"(\d{1,12})/(\d{1,12}) (?:(?:\xe2\x94\x81){20}|\[[=>.]+\] -|-) [^/]{1,40}/step"
)
_STEP = b"/step"


class Keras:
    """Follows Keras's output in one stream. It counts the steps of all the epochs."""

    def __init__(self) -> None:
        self._heading = self._epoch = (0, 0)
        self._copies = self._ranks = 0
        self._steps = 0
        """In this epoch, once a frame has said. A bar of another length is an evaluation's."""

    def read(self, text: Text) -> list[Reading]:
        # A search for one byte is the quickest, and most output has no heading.
        return list(self._read(text)) if self._epoch[0] or b"E" in text.data else []

    def _read(self, text: Text) -> Iterator[Reading]:
        data, start = text.data, max(0, text.start - 1)
        at = data.find(b"E", max(0, start - 30))
        while at >= 0 and (at := data.find(b"Epoch ", at)) >= 0:
            if (heading := _HEADING.match(data, at)) and heading.end() > text.start:
                yield from self._read_steps(text, start, at)
                self._enter((int(heading[1]), int(heading[2])))
                start = heading.end()
            at += 1
        yield from self._read_steps(text, start, len(data))

    def _enter(self, heading: tuple[int, int]) -> None:
        if heading != self._heading:
            follows = heading == (self._heading[0] + 1, self._heading[1])
            self._heading, self._ranks, self._copies = heading, self._copies * follows, 0
        self._copies += 1
        # Until every rank has begun this epoch, a frame may still be of the last.
        if self._copies >= self._ranks and self._epoch != heading:
            self._epoch, self._steps = heading, 0

    def _read_steps(self, text: Text, start: int, end: int) -> Iterator[Reading]:
        epoch, epochs = self._epoch
        if not 0 < epoch <= epochs:
            return
        at = start
        while not self._steps and (at := text.data.find(_STEP, at, end) + 1):
            begins = text.line_start(at) or at
            if step := _keras_step(plain(text.data[begins : at + len(_STEP)])):
                self._steps = step[1]
                yield self._reading(step[0], opens=epoch == 1)
        for line in text.lines_with(_STEP, start, end) if self._steps else ():
            if (step := _keras_step(line)) and step[1] == self._steps:
                yield self._reading(step[0])
                return

    def _reading(self, step: int, opens: bool = False) -> Reading:
        epoch, epochs = self._epoch
        done = (epoch - 1) * self._steps + step
        return Reading("keras", float(done), float(epochs * self._steps), True, opens=opens)


def _keras_step(line: bytes) -> tuple[int, int] | None:
    match = _KERAS_STEP.match(line)
    return (int(match[1]), int(match[2])) if match and 0 < int(match[1]) <= int(match[2]) else None
