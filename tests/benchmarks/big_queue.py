"""A large queue in Slurm's JSON, which changes from poll to poll, and a squeue that prints it."""

import os
import subprocess
import sys
from pathlib import Path

import msgspec
from msgspec import Raw

from tests.support.fake_slurm import FakeSlurm

GENERATOR = Path(__file__).parents[3] / "shared" / "labs" / "make-squeue-json.py"
CHANGED_ONE_IN = 20
_RUN = ("job_state", "start_time", "end_time", "nodes", "job_resources", "gres_detail")


class BigQueue:
    """Its `squeue` waits for `release`, so that a poll happens only when it is being measured."""

    def __init__(self, folder, jobs):
        self.file, self._gate = folder / "jobs.json", folder / "gate"
        subprocess.run([sys.executable, GENERATOR, str(jobs), self.file], check=True)
        parts = msgspec.json.decode(self.file.read_bytes(), type=dict[str, Raw])
        self._records = msgspec.json.decode(parts.pop("jobs"), type=list[Raw])
        self._ending = b"\n  ]," + msgspec.json.encode(parts)[1:]
        self.ended = self._round = 0
        os.mkfifo(self._gate)
        slurm = FakeSlurm(folder)
        self.bin_dir = slurm.folder
        slurm.script("squeue", f"read _ <{self._gate}; exec cat {self.file}")

    def release(self):
        self._gate.write_text("\n")

    def advance(self):
        """Of one job in twenty, those that wait start and those that run end."""
        self._round += 1
        running = next(it for it in self._records if b'"RUNNING"' in bytes(it))
        run = {name: it for name, it in msgspec.json.decode(running).items() if name in _RUN}
        for index in range(self._round, len(self._records), CHANGED_ONE_IN):
            job = msgspec.json.decode(self._records[index])
            if job["job_state"] == ["PENDING"]:
                job |= run | {"tres_alloc_str": job["tres_req_str"]}
            else:
                job["job_state"] = ["COMPLETED"]
                self.ended += 1
            text = msgspec.json.format(msgspec.json.encode(job))
            self._records[index] = text.replace(b"\n", b"\n    ")
        with self.file.open("wb") as file:
            for index, record in enumerate(self._records):
                file.writelines([b",\n    " if index else b'{\n  "jobs": [\n    ', record])
            file.write(self._ending)
