"""The `history` sink."""

from jobbus.jobs import HistorySink
from jobbus.plugin import Register, hookimpl


@hookimpl
def register_plugins(register: Register) -> None:
    register("history", HistorySink)
