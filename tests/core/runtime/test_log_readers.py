import os
import threading
from unittest.mock import Mock

import msgspec

from jobbus.config import Entry, load_config
from jobbus.plugin import Collector, CollectorSettings, LogReader
from jobbus.runtime.in_memory import poll_once
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.runners.collector import CollectorRunner
from jobbus.runtime.services import Services
from jobbus.transport.codec import Codec, EnvelopeFactory
from tests.support.fake_slurm import FakeSlurm
from tests.support.rig import registry_with
from tests.support.waiting import eventually


class Silent(LogReader):
    def streams(self, job):
        return ()


def test_a_reader_is_found_by_its_collectors_name_until_that_closes(tmp_path):
    reader, found, contexts = Silent(), threading.Event(), []

    class Offering(Collector):
        def open(self):
            self.context.offer_logs(reader)

        def collect(self):
            found.wait(5)
            return ()

    class Finding(Collector):
        def collect(self):
            contexts.append(self.context)
            eventually(lambda: self.context.log_reader("second") is reader)
            assert self.context.log_reader("finding") is None
            found.set()
            return ()

    registry = registry_with({"offering": Offering, "finding": Finding})
    path = tmp_path / "jobbus.yaml"
    path.write_text("collectors: {second: {type: offering}, finding: {}}")
    assert not poll_once(threading.Event(), load_config(path, registry), registry).failures
    assert contexts[0].log_reader("second") is None


def test_once_reads_logs_though_the_scheduler_is_polled_first(tmp_path):
    slurm, output = FakeSlurm(tmp_path), tmp_path / "train.out"
    output.write_text("#jobbus progress=3/4\n")
    record = {"job_id": 1, "job_state": "RUNNING", "submit_time": 5, "start_time": 6}
    record |= {"user_id": os.getuid(), "standard_output": str(output), "batch_flag": True}
    record |= {"name": "train", "user_name": "alice", "partition": "gpu"}
    slurm.script("squeue", f"echo '{msgspec.json.encode({'jobs': [record]}).decode()}'")
    path, registry = tmp_path / "jobbus.yaml", registry_with()
    path.write_text(f"collectors: {{slurm: {{bin_dir: {slurm.folder}, collect: jobs}}, logs: }}")
    tables = poll_once(threading.Event(), load_config(path, registry), registry).tables
    ratios = [it for it in tables if it.family.name == "jobbus_job_progress_ratio"]
    assert [ratio for table in ratios for _, ratio in table.items()] == [0.75]


def test_a_collector_that_closes_late_after_a_reload_leaves_its_successors_reader():
    class Offering(Collector):
        def open(self):
            self.context.offer_logs(Silent())

        def collect(self):
            return ()

    entry, readers = Entry("slurm", Offering, CollectorSettings()), {}
    parts = (
        Services(Mock(), Codec({}), EnvelopeFactory("n"), Monitor("c", "n")),
        Mock(),
        Mock(),
        readers,
    )
    old, new = CollectorRunner(entry, *parts), CollectorRunner(entry, *parts)
    old.poll()
    new.poll()
    old.close()
    assert list(readers) == ["slurm"]
    new.close()
    assert not readers
