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
        self.prints("sdiag", RECORDINGS / release / "sdiag.txt")
        self.prints("sshare", RECORDINGS / "24.11" / "sshare-fair-tree.txt")

    def prints(self, program, path):
        self.script(program, f"cat {shlex.quote(str(path))}")

    def script(self, program, text):
        draft = self.folder / "draft"
        version = '[ "$1" != --version ] || exec echo slurm 23.11.0'
        draft.write_text(f"#!/bin/sh\n{version}\n{text}\n")
        draft.chmod(0o755)
        draft.rename(self.folder / program)


class FakeRest:
    """An answer for `http_stub`: the recordings of 24.11, under each of `versions`."""

    def __init__(self, *versions):
        self.versions = versions
        self.asked = []
        files = {name: f"{name}.json" for name in ("jobs", "nodes", "diag")}
        files["shares"] = "shares-fair-tree-v0.0.42.json"
        self.replies = {
            resource: ((RECORDINGS / "24.11" / file).read_bytes(), 200)
            for resource, file in files.items()
        }

    def __call__(self, request):
        self.asked.append(request.route)
        routes = {
            f"/slurm/{version}/{resource}": reply
            for version in self.versions
            for resource, reply in self.replies.items()
        }
        routes["/openapi/v3"] = ({"paths": {f"{path}/": {} for path in routes}}, 200)
        request.reply(*routes.get(request.route, (b"Unable find requested URL.", 404)))
