"""A third party's collector, `tables`, that gives a real daemon whatever tables a test chooses."""

import msgspec

from jobbus.model import Metrics
from tests.support import third_party

_SOURCE = """
from pathlib import Path
import msgspec
from jobbus.model import Metrics
from jobbus.plugin import Collector, hookimpl

class Tables(Collector):
    def collect(self):
        yield msgspec.msgpack.decode(Path("tables").read_bytes(), type=Metrics)

@hookimpl
def register_plugins(register):
    register("tables", Tables)
"""


class TableCollector:
    def __init__(self, folder):
        self._folder = folder
        self.options = {"cwd": folder, "env": third_party.install(folder, tables=_SOURCE)}
        """For the daemon's process."""

    def gives(self, *tables):
        draft = self._folder / "tables.draft"
        draft.write_bytes(msgspec.msgpack.encode(Metrics(tables)))
        draft.rename(self._folder / "tables")
