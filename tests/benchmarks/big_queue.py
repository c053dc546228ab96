"""A large queue in Slurm's JSON, which changes from poll to poll, and a squeue that prints it."""

import json
import os
import random
import re
import textwrap

from tests.support.fake_slurm import RECORDINGS, FakeSlurm

CHANGED_ONE_IN = 20
RUNNING_SHARE = 0.3
NODES = 2000
_REASONS = ("Priority", "Resources", "Dependency", "QOSMaxJobsPerUserLimit")
_REPLY = json.loads((RECORDINGS / "24.11/jobs.json").read_text(errors="replace"))
_RECORDS = {it["job_id"]: it for it in _REPLY["jobs"]}


def _template(job_id, **fields):
    """A real record as text, in which each `<name>` is to be filled in."""

    def wrapped(name):
        return {"set": True, "infinite": False, "number": f"<<{name}>>"}

    record = _RECORDS[job_id] | {
        "job_id": "<<id>>",
        "job_state": ["<state>"],
        "name": "<name>",
        "user_name": "user<user>",
        "user_id": "<<user>>",
        "group_name": "group<group>",
        "group_id": "<<group>>",
        "account": "project<group>",
        "partition": "<queue>",
        "current_working_directory": "/home/user<user>",
        **dict.fromkeys(["standard_output", "standard_error"], "/home/user<user>/slurm-<id>.out"),
        **{it: wrapped("submitted") for it in ("submit_time", "eligible_time")},
        "priority": wrapped("priority"),
        **{name: wrapped(it) if name.endswith("_time") else it for name, it in fields.items()},
    }
    text = textwrap.indent(json.dumps(record, indent=2), "    ").replace("%", "%%")
    text = re.sub(r'"<<(\w+)>>"', r"%(\1)d", text.replace("gpu01", "<node>"))
    return re.sub(r"<(\w+)>", r"%(\1)s", text)


_WAITING = _template(36, state_reason="<reason>")
_STARTED = _template(2, start_time="started", end_time="ends")


def _job(number, dice):
    user, submitted = int(dice.paretovariate(0.6)) % 500, 1_798_000_000 - dice.randrange(86400)
    return {
        "id": 4_000_000 + number,
        "state": "RUNNING" if dice.random() < RUNNING_SHARE else "PENDING",
        "name": f"{dice.choice(['train', 'align', 'sweep'])}_{dice.randrange(20_000)}",
        "user": 10_000 + user,
        "group": 20_000 + user % 60,
        "queue": dice.choice(["gpu", "cpu", "debug", "long"]),
        "reason": dice.choice(_REASONS),
        "priority": dice.randrange(1, 10**6),
        "node": f"cn{dice.randrange(NODES):04}",
        "submitted": submitted,
        "started": submitted + 60,
        "ends": submitted + 3660,
    }


class BigQueue:
    """With `gated`, `squeue` waits for `release`, and so is polled only while being measured."""

    def __init__(self, folder, jobs, gated=True):
        self.file, self._gate = folder / "jobs.json", folder / "gate"
        dice = random.Random(1)
        self._jobs = [_job(number, dice) for number in range(jobs)]
        self.ended = self._round = 0
        self._write()
        os.mkfifo(self._gate)
        slurm = FakeSlurm(folder)
        self.bin_dir = slurm.folder
        slurm.script("squeue", f"read _ <{self._gate}; " * gated + f"exec cat {self.file}")

    def release(self):
        self._gate.write_text("\n")

    def advance(self):
        """Of one job in twenty, those that wait start and those that run end."""
        self._round += 1
        for job in self._jobs[self._round :: CHANGED_ONE_IN]:
            self.ended += job["state"] == "RUNNING"
            job["state"] = "RUNNING" if job["state"] == "PENDING" else "COMPLETED"
        self._write()

    def _write(self):
        rest = json.dumps({name: it for name, it in _REPLY.items() if name != "jobs"})
        with self.file.open("w") as file:
            for index, job in enumerate(self._jobs):
                file.write(",\n" if index else '{\n  "jobs": [\n')
                file.write((_WAITING if job["state"] == "PENDING" else _STARTED) % job)
            file.write(f"\n  ],{rest[1:]}")
