"""What a release has stored must open whole in every later one. Add folders; never edit one."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from jobbus.model import Snapshot
from jobbus.storage.history import History, Location
from jobbus.storage.recording import TickRecord, read_records
from tests.support.daemon import run_jobbus
from tests.support.history import accounted, store
from tests.support.samples import Samples

SAMPLES = Path(__file__).parents[1] / "data" / "formats"
FORMATS, HISTORIES = sorted(SAMPLES.glob("[0-9]*")), sorted(SAMPLES.glob("history-*"))
CONFIG = """
processors:
  lifecycle: {by: [user]}
  utilization: {grace: 1s}
  progress: {stall_after: 8s}
  cardinality: {max_jobs: 4}
"""

each_format = pytest.mark.parametrize("folder", FORMATS, ids=lambda it: it.name)


def series(page, names=("",)):
    return {
        (it.name, frozenset(it.labels.items())): it.value
        for it in page.all
        if it.name.startswith(names)
    }


@each_format
def test_a_recording_replays_to_the_page_that_it_gave(folder):
    result = run_jobbus("replay", folder / "recording")
    assert result.returncode == 0, result.stderr
    kept, replayed = (
        series(Samples((folder / "page.txt").read_text())),
        series(Samples(result.stdout)),
    )
    assert {key: replayed.get(key) for key in kept} == pytest.approx(kept)


@each_format
def test_a_state_folder_goes_on_where_it_stopped(folder, tmp_path, make_rig):
    shutil.copy(folder / "state" / "journal.sqlite", tmp_path)
    rig = make_rig(CONFIG, on_disk=True)
    facts = rig.facts()
    for path in sorted((folder / "recording").iterdir()):
        for tick in (it for it in read_records(path) if isinstance(it, TickRecord)):
            rig.now = tick.time
            for _, frame in tick.inputs:
                if isinstance((envelope := rig.codec.decode(frame)).event, Snapshot):
                    rig.accept(envelope)
    saved = ("jobbus_jobs_", "jobbus_queue_wait", "jobbus_account_", "jobbus_job_gpu_idle_seconds")
    kept = series(Samples((folder / "page.txt").read_text()), (*saved, "jobbus_job_stalled"))
    resumed = series(rig.tick(after=0))
    assert {key: resumed.get(key) for key in kept} == pytest.approx(kept)
    assert {"job_stalled", "job_summary", "job_ended"} <= {fact.kind for fact in facts}
    released = {type(fact) for fact in facts}
    assert [it for it in rig.facts() if type(it) in released] == facts


def without_additions(given, kept):
    """Later releases may add fields to an answer."""
    if isinstance(kept, dict):
        return {name: without_additions(given.get(name), it) for name, it in kept.items()}
    if isinstance(kept, list):
        return [without_additions(*it) for it in zip(given, kept, strict=True)]
    return given


@pytest.mark.parametrize("folder", HISTORIES, ids=lambda it: it.name)
def test_a_history_gives_the_answers_that_it_gave_and_takes_more(folder, tmp_path):
    database = shutil.copy(folder / "history.sqlite", tmp_path)
    for command, kept in json.loads((folder / "answers.json").read_text()).items():
        result = run_jobbus(*command.split(), "--json", "--database", database)
        assert without_additions(json.loads(result.stdout), kept) == kept
    with closing(History(Location(database))) as history:
        store(history, accounted(200))
    assert run_jobbus("job", 200, "--database", database).returncode == 0
