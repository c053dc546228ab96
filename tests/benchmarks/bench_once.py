"""`jobbus once` on 10,000 jobs, from a cold start, beside the release. `squeue` is not counted."""

import compileall
import subprocess
import tempfile
from pathlib import Path
from statistics import median

import psutil

from tests.benchmarks.big_queue import BigQueue
from tests.benchmarks.release import released_jobbus
from tests.support.daemon import JOBBUS
from tests.support.samples import Samples
from tests.support.waiting import eventually

JOBS, RUNS = 10_000, 7
CONFIG = "collectors: {slurm: {bin_dir: bin, collect: [jobs], format: json}}"


def own_cpu_seconds(command, folder):
    with (folder / "page").open("wb") as page:
        process = subprocess.Popen([*command, "once", "-c", "once.yaml"], cwd=folder, stdout=page)
    watched = psutil.Process(process.pid)
    eventually(lambda: watched.status() == psutil.STATUS_ZOMBIE)
    spent = sum(watched.cpu_times()[:2])
    assert process.wait() == 0
    return spent


def main():
    for source in ("core", "plugins"):  # as pip does on installing
        assert compileall.compile_dir(Path(__file__).parents[2] / source, quiet=1)
    commands = {"the release": released_jobbus(), "jobbus": JOBBUS}
    with tempfile.TemporaryDirectory() as name:
        BigQueue(folder := Path(name), JOBS, gated=False)
        (folder / "once.yaml").write_text(CONFIG)
        runs = [[own_cpu_seconds(it, folder) for it in commands.values()] for _ in range(RUNS)]
        assert Samples((folder / "page").read_bytes()).total("jobbus_jobs") == JOBS
    theirs, ours = map(median, zip(*runs, strict=True))
    print(f"CPU seconds: the release {theirs:.2f}, jobbus {ours:.2f}: {ours / theirs:.2f} of it")


if __name__ == "__main__":
    main()
