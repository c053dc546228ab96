"""The job id behind a SLUID, from the title of the job's slurmstepd."""

import re
from functools import partial
from itertools import islice
from pathlib import Path

from jobbus.plugin import PluginError
from jobbus.plugin.deadline_thread import DeadlineThread
from jobbus_plugins.collectors.cgroup.files import read, subfolders, whole

_TITLE = re.compile(rb"slurmstepd: \[(\d+)\.")
_STEPS_TRIED = 4
_TIMEOUT = 1.0


class JobIdFinder:
    """Finds the job id behind a SLUID."""

    def __init__(self, proc: Path) -> None:
        self._proc = proc
        self._worker: DeadlineThread | None = None

    def job_id(self, folder: str) -> str:
        """Return the id of the job in `folder`, or nothing."""
        # Reading a title blocks for as long as its process is stuck on a dead network mount.
        self._worker = self._worker or DeadlineThread("slurmstepd titles")
        try:
            return self._worker.call(partial(self._from_titles, folder), _TIMEOUT)
        except PluginError:
            return ""

    def close(self) -> None:
        if self._worker:
            self._worker.close()

    def _from_titles(self, folder: str) -> str:
        for step in islice(subfolders(folder), _STEPS_TRIED):
            pid = whole((read(f"{step.path}/slurm/cgroup.procs") or b"").partition(b"\n")[0])
            if pid and (title := _TITLE.match(read(f"{self._proc}/{pid}/cmdline") or b"")):
                return title[1].decode()
        return ""
