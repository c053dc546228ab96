"""A private PostgreSQL from Debian, which trusts whoever can reach it."""

import itertools

from jobbus.storage.history import Location
from tests.support.waiting import eventually

_PROGRAMS = "/usr/lib/postgresql/15/bin"
_DATA = "/var/tmp/postgres"


class Postgres:
    """It listens on loopback, and on a socket in the sandbox's folder."""

    def __init__(self, sandbox):
        self._sandbox, self._numbers = sandbox, itertools.count()
        options = ["--auth=trust", "--no-sync", "--locale=C.UTF-8", _DATA]
        sandbox.run(f"{_PROGRAMS}/initdb", *options, user="postgres")
        self.start()

    def start(self):
        command = ["env", f"{_PROGRAMS}/postgres", "-D", _DATA, "-k", "/lab", "-h", "127.0.0.1"]
        self.server = self._sandbox.start(*command, "-c", "fsync=off", user="postgres")
        eventually(lambda: self.sql("SELECT 1"), 60)

    def sql(self, statement):
        return self._sandbox.run("psql", "-h", "/lab", "-Atc", statement, user="postgres")

    def stop(self):
        self._sandbox.run(f"{_PROGRAMS}/pg_ctl", "stop", "-mi", "-D", _DATA, user="postgres")

    def new_database(self, host=None):
        name = f"history{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name}")
        host = host or str(self._sandbox.folder).replace("/", "%2F")
        return Location(f"postgresql://postgres@{host}/{name}")
