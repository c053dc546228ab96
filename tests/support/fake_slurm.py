"""Stand-ins for Slurm's commands, for the faults that real ones cannot be made to show."""

import shlex
from pathlib import Path

RECORDINGS = Path(__file__).parents[1] / "data" / "slurm"


class FakeSlurm:
    def __init__(self, folder, release="24.11"):
        self.folder = folder / "bin"
        self.folder.mkdir()
        self.prints("squeue", RECORDINGS / release / "jobs.json")
        self.prints("scontrol", RECORDINGS / release / "nodes.json")

    def prints(self, program, path):
        self.script(program, f"cat {shlex.quote(str(path))}")

    def script(self, program, text):
        draft = self.folder / "draft"
        draft.write_text(f"#!/bin/sh\n{text}\n")
        draft.chmod(0o755)
        draft.rename(self.folder / program)
