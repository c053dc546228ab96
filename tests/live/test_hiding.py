"""A whole daemon with `hide`, on a state folder that was used without it."""

import gzip
import os
import re
import threading
from contextlib import contextmanager

import msgspec

from jobbus.config import load_config
from jobbus.runtime.daemon import Daemon
from tests.support.daemon import read_json_lines, run_jobbus
from tests.support.fake_slurm import FakeSlurm
from tests.support.rig import registry_with
from tests.support.waiting import eventually

NAMES = re.compile("alice|bob|carol|train")


@contextmanager
def running(folder, text):
    (folder / "c.yaml").write_text(f"state_dir: {folder}/state\n{text}")
    registry = registry_with()
    daemon = Daemon(load_config(folder / "c.yaml", registry), registry)
    (thread := threading.Thread(target=daemon.run)).start()
    try:
        yield
    finally:
        daemon.stop()
        thread.join()


def test_logs_are_followed_and_nothing_saved_before_hiding_gets_out(tmp_path):
    slurm, output = FakeSlurm(tmp_path), tmp_path / "train.out"
    output.write_text("#jobbus progress=3/4 message=carol\n")
    record = {
        "job_id": 1,
        "job_state": "RUNNING",
        "submit_time": 5,
        "start_time": 6,
        "name": "train",
        "user_name": "alice",
        "user_id": os.getuid(),
        "standard_output": str(output),
        "partition": "gpu",
        "batch_flag": True,
    }
    slurm.script("squeue", f"echo '{msgspec.json.encode({'jobs': [record]}).decode()}'")

    def run(name, hide):
        lines = tmp_path / f"{name}.jsonl"
        with running(
            tmp_path,
            f"hide: {hide}\n"
            f"collectors: {{slurm: {{bin_dir: {slurm.folder}, collect: [jobs, fairshare]}},"
            " logs: {users: alice, interval: 100ms, ttl: 1m}}\n"
            f"sinks: {{json: {{path: {lines}, snapshots: true}},"
            f" record: {{path: {tmp_path}/{name}}}}}",
        ):
            eventually(lambda: any('"done":3' in it for it in lines.read_text().splitlines()))
        assert {"queue", "fair_share"} <= {it["type"] for it in read_json_lines(lines)}
        (reel,) = (tmp_path / name).iterdir()
        recorded = gzip.decompress(reel.read_bytes().partition(b"\n")[2])
        return set(NAMES.findall(lines.read_text() + recorded.decode("latin-1")))

    assert run("plain", "[]") == {"alice", "bob", "carol", "train"}
    assert not run("hidden", "[job_names, users]")
    refused = run_jobbus("replay", "plain", "-c", "c.yaml", cwd=tmp_path)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "holds the real names" in refused.stderr
