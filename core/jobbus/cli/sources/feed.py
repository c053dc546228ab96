"""A sink for a board that the command itself holds."""

from jobbus.config import Entry
from jobbus.plugin import SinkSettings
from jobbus.views import Board, BoardSink


def feeding(board: Board) -> Entry:
    class Feed(BoardSink):
        def open(self) -> None:
            self.board = board

    return Entry("board", Feed, SinkSettings())
