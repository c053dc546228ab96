"""A real engine records, on a pretend clock; the real command replays."""

import errno
import gzip
import os
import random
import threading
from itertools import islice
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from jobbus.cli.replay import replay
from jobbus.model import Family, HostUsage, Table
from jobbus.plugin import Processor, Sink
from jobbus.storage.recording import read_records
from jobbus.transport.codec import EnvelopeFactory
from tests.benchmarks import cluster
from tests.support.daemon import read_json_lines
from tests.support.jobs import job, queue
from tests.support.loops import Host
from tests.support.rig import START, registry_with
from tests.support.samples import Samples
from tests.support.waiting import eventually

ENDED = "jobbus_jobs_ended_total"


class Recording:
    def __init__(self, folder, monkeypatch, cleanup):
        self.folder, self.path, self._cleanup = folder, folder / "recordings", cleanup
        self.now = START
        clock = SimpleNamespace(time=lambda: self.now, monotonic=lambda: self.now)
        monkeypatch.setattr("jobbus.runtime.main_loop.time", clock)
        self.ended = 0

    def start(self, settings="", processors="lifecycle: {by: user}"):
        config = f"processors: {{{processors}}}\n"
        config += f"sinks: {{record: {{path: {self.path}, {settings}}}}}"
        self.host = Host(self.folder, "live", config)
        self._cleanup.callback(self.host.close)
        self.poll(ending=False)

    def poll(self, times=1, ending=True):
        """In each, after a minute, one job has ended and three are running."""
        for _ in range(times):
            self.now += 60
            self.ended += ending
            jobs = [job(f"r{n}") for n in range(3)] + [job(self.ended, "failed")] * bool(self.ended)
            self.host.publish(queue(*jobs), ttl=90, source="slurm")
            self.host.loop.tick()

    def hear_from_nodes(self, chance):
        """For a while. Their jobs and GPUs change, and now and then one falls silent.

        Yield the time after each tick.
        """
        for _ in range(40):
            senders = {"poller": cluster.poller_events(chance.randint(2, 4), START)}
            for node in chance.sample(range(4), chance.randint(0, 4)):
                events = dict(cluster.agent_events(node, self.now - START))
                gpus = chance.sample(events["nvml"].gpus, chance.randint(6, 8))
                events["nvml"] = replace(events["nvml"], gpus=tuple(gpus))
                events["host"] = HostUsage(cpus=chance.randint(1, 64))
                senders[cluster.node_name(node)] = events.items()
            for name, events in senders.items():
                for source, event in events:
                    ttl = chance.choice([1, 25, 25])
                    self.host.loop.accept(EnvelopeFactory(name).stamp(event, "lab", source, ttl))
            self.now += 10
            self.host.loop.tick()
            yield self.now

    def files(self):
        return sorted(self.path.glob("0*.jbr"))

    def next_file(self, meanwhile=lambda: None):
        before = self.files()[-1:]

        def has_begun():
            self.host.loop.tick()
            meanwhile()
            return self.files()[-1:] != before

        eventually(has_begun)

    def stop(self):
        self.host.close()
        return self.host.page()


@pytest.fixture
def recording(tmp_path, monkeypatch, cleanup):
    return Recording(tmp_path, monkeypatch, cleanup)


@pytest.fixture
def play(tmp_path, monkeypatch):
    monkeypatch.setattr("jobbus.cli.shared.start_logging", lambda: None)
    monkeypatch.setattr("jobbus.cli.replay.stop_on_signals", lambda stop: None)
    monkeypatch.chdir(tmp_path)

    def run(path, *options, config=None, status=0):
        if config is not None:
            (tmp_path / "other.yaml").write_text(f"state_dir: untouched\n{config}")
            options += ("-c", "other.yaml")
        result = CliRunner().invoke(replay, [str(path), *options], catch_exceptions=False)
        assert result.exit_code == status, result.output
        assert not (tmp_path / "untouched").exists()
        return result.stderr if status else Samples(result.stdout)

    return run


def with_plugins(monkeypatch, **plugins):
    monkeypatch.setattr("jobbus.cli.shared.discover", lambda **_: registry_with(plugins))


def test_a_replay_over_files_and_restarts_gives_the_live_page(recording, play):
    recording.start("rotate: 1ms")
    for _ in range(3):
        recording.poll(2)
        recording.next_file()
    recording.host.publish(HostUsage(cpus=2), ttl=1e6)
    recording.stop()
    recording.start()
    recording.poll(2)
    live = recording.stop()
    assert len(recording.files()) > 3
    assert live.total(ENDED, user="alice") == 8
    assert play(recording.path).text == live.text


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "processors",
    [
        "",
        "cardinality: {max_jobs: 3}, compat: {profiles: [gflow, overbrainer]}",
        "cardinality: {overrides: {'jobbus_gpu_*': {max_series: 10}}}",
        "cardinality: {overrides: {'jobbus_host_*': {drop_labels: [node]}}}",
    ],
    ids=["plain", "jobs limited", "GPUs limited", "hosts folded"],
)
def test_tables_that_are_made_only_at_the_end_are_the_live_ones(recording, play, processors, seed):
    recording.start(processors=processors)
    ticks = recording.hear_from_nodes(random.Random(seed))
    pages = {now: recording.host.page() for now in islice(ticks, 0, None, 13)}
    recording.now += 1
    recording.stop()
    assert any(live.select("jobbus_gpu_up") for live in pages.values())
    for moment, live in pages.items():
        assert play(recording.path, "--to", f"+{moment - START:g}s").text == live.text


def test_a_sink_is_shown_every_node_from_the_start_of_its_window(recording, play, monkeypatch):
    shown = []

    class Watcher(Sink):
        def write(self, batch):
            shown.extend(it.values for it in batch.tables if it.family.name == "jobbus_host_cpus")

    recording.start()
    for cpus in (1, 2, 3):
        recording.host.publish(HostUsage(cpus=cpus), ttl=1e6)
        recording.poll(2)
    recording.stop()
    with_plugins(monkeypatch, watcher=Watcher)
    play(recording.path, "--send", "--from", "+5m", config="sinks: {watcher: }")
    assert shown == [[2], [3]]


def test_a_third_partys_processor_is_shown_every_table(recording, play, monkeypatch):
    changes = Family("changes", "Of the CPUs.")

    class Counter(Processor):
        inputs = (Table,)

        def process(self, tick):
            seen = tick.state.mapping("seen", int)
            new = sum(table.family.name == "jobbus_host_cpus" for table in tick.tables)
            seen["changes"] = seen.get("changes", 0) + new
            yield changes.table({(): seen["changes"]})

    recording.start()
    for cpus in (1, 2, 3):
        recording.host.publish(HostUsage(cpus=cpus), ttl=1e6)
        recording.poll()
    recording.stop()
    with_plugins(monkeypatch, counter=Counter)
    assert play(recording.path, config="processors: {counter: }").value("changes") == 3


def test_a_nodes_counter_that_loses_a_label_is_followed_through_its_resets(
    recording, play, monkeypatch
):
    work = Family(
        "work_total", "Done.", ("cluster", "node"), "counter", summable=True, scope="node"
    )

    class Work(Processor):
        inputs, families = (HostUsage,), (work,)

        def process(self, tick):
            for it in tick.changed(HostUsage):
                yield work.table({(it.cluster, it.node): it.event.cpus}, it.origin)

    recording.start()
    for done in (5, 2):
        recording.host.publish(HostUsage(cpus=done), ttl=1e6)
        recording.poll()
    recording.stop()
    with_plugins(monkeypatch, work=Work)
    config = "processors: {work: , cardinality: {overrides: {work_total: {drop_labels: [node]}}}}"
    assert play(recording.path, config=config).value("work_total") == 7


def test_a_processor_that_hangs_fails_the_replay_and_stops_no_other(
    ten_endings, play, monkeypatch, tmp_path, caplog
):
    calls, released = [], threading.Event()

    class Stuck(Processor):
        def process(self, tick):
            calls.append(tick.now)
            released.wait()

    with_plugins(monkeypatch, stuck=Stuck)
    config = "processors: {stuck: {timeout: 20ms}}\nsinks: {json: {path: log}}"
    play(ten_endings, "--send", config=config, status=1)
    released.set()
    assert "timed out after 0.02s" in caplog.text
    assert len(calls) == 1, "each call would cost the timeout again"
    assert len(read_json_lines(tmp_path / "log")) == 30


def test_each_file_replays_alone_and_a_missing_one_is_a_gap(recording, play, caplog):
    recording.start("rotate: 1ms")
    for _ in range(3):
        recording.next_file()
        recording.poll(2)
    recording.next_file()
    recording.stop()
    assert play(recording.files()[-1]).total(ENDED) == 6
    for path in recording.files()[1:-1]:
        path.unlink()
    assert play(recording.path).total(ENDED) == 6
    assert "there is a gap before" in caplog.text


@pytest.fixture
def ten_endings(recording):
    recording.start()
    recording.poll(10)
    recording.stop()
    return recording.files()[0]


def test_what_another_limit_would_have_done(ten_endings, play):
    page = play(ten_endings, config="processors: {cardinality: {max_jobs: 1}}")
    assert page.value("jobbus_series_dropped", family="jobbus_job_info", node="live") == 2
    assert page.by("user", ENDED) == {"": 10}


def test_a_window_sends_only_its_own_facts_and_counts_from_the_start(ten_endings, play, tmp_path):
    window = ("--from", "+5m", "--to", "2027-01-15T08:07:00Z")
    assert play(ten_endings, *window).total(ENDED) == 6
    sinks = "sinks: {json: {path: log, include: job_ended}, record: {path: recordings}}"
    assert not play(ten_endings, "--send", *window, config=sinks).text
    assert [line["job_id"] for line in read_json_lines(tmp_path / "log")] == ["4", "5", "6"]
    assert len(list(ten_endings.parent.iterdir())) == 1
    assert "nothing was recorded" in play(ten_endings, "--from", "+1d", status=1)


def test_a_sink_that_fails_fails_the_replay(ten_endings, play):
    play(ten_endings, "--send", config="sinks: {json: {path: nowhere/log}}", status=1)


def test_the_pace_follows_the_speed(ten_endings, play, monkeypatch):
    waits = []
    monkeypatch.setattr("jobbus.runtime.replay.time", SimpleNamespace(monotonic=lambda: sum(waits)))
    monkeypatch.setattr("jobbus.runtime.replay.Replay._wait", lambda _, it: waits.append(it))
    play(ten_endings, "--speed", "10")
    assert waits == [0.5] * 10  # a minute with no tick is downtime, and is cut to five seconds


def test_a_file_that_is_cut_off_anywhere_reads_up_to_the_cut(ten_endings, play, tmp_path, caplog):
    whole, cut = ten_endings.read_bytes(), tmp_path / "cut.jbr"
    counts = []
    for length in range(0, len(whole), 7):
        cut.write_bytes(whole[:length])
        counts.append(len(list(read_records(cut))))
    assert counts == sorted(counts)
    assert set(counts) >= set(range(3, 13))
    cut.write_bytes(whole[: len(whole) * 3 // 4])
    assert 0 < play(cut).total(ENDED) < 10
    assert "cut.jbr is cut off" in caplog.text


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"jobbus recording 2\n", "has format 2, and this jobbus reads up to 1"),
        (b'{"jobs": []}', "is not a jobbus recording"),
        (b"", "holds no recording"),
        (b"jobbus recording 1\n" + gzip.compress(b"\xff" * 100), "is over the limit"),
    ],
    ids=["newer", "foreign", "empty", "oversize"],
)
def test_what_is_no_recording(play, tmp_path, content, said):
    (tmp_path / "x.jbr").write_bytes(content)
    assert said in play(tmp_path / "x.jbr", status=1)


def test_a_damaged_file_costs_only_itself_and_the_exit_status(ten_endings, play, tmp_path, caplog):
    (ten_endings.parent / "99.jbr").write_bytes(bytes(4096))
    play(ten_endings.parent, "--send", config="sinks: {json: {path: log}}", status=1)
    assert len(read_json_lines(tmp_path / "log")) == 30
    assert "99.jbr is not a jobbus recording" in caplog.text


def test_the_folder_stays_within_its_cap_and_keeps_other_files(recording):
    recording.path.mkdir()
    (recording.path / "mine.jbr").write_bytes(bytes(2 << 20))
    recording.start("max_mib: 1")
    for number in range(12):
        noise = random.Random(number).randbytes(150_000).hex()
        recording.poll()
        recording.host.publish(queue(job(1, "pending", name=noise)), ttl=1)
        recording.next_file(recording.poll)
    recording.stop()
    own = recording.files()
    assert (recording.path / "mine.jbr").exists()
    assert 1 << 19 < sum(path.stat().st_size for path in own) <= 1 << 20


def test_a_failed_write_is_reported_and_the_recording_goes_on_in_a_new_file(
    recording, play, monkeypatch
):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("jobbus_plugins.sinks.record._RETRY_SECONDS", 0)
    recording.start()
    eventually(lambda: bool(recording.files()))
    with monkeypatch.context() as patch:
        patch.setattr("jobbus.plugin.recording.RecordingEncoder.encode", full)
        eventually(lambda: recording.poll() or "No space left" in recording.host.problem)
    eventually(lambda: recording.poll() or not recording.host.problem)
    recording.poll()
    live = recording.stop()
    assert play(recording.path).total(ENDED) == live.total(ENDED) == recording.ended


def test_a_later_file_alone_spells_its_numbers_as_the_live_run_did(recording, play):
    recording.start("rotate: 1ms")
    for source, event in [*cluster.poller_events(1, START), *cluster.agent_events(0, 10.0)]:
        recording.host.loop.accept(
            EnvelopeFactory(cluster.node_name(0)).stamp(event, "lab", source, 90)
        )
    recording.next_file()
    recording.next_file()
    live = recording.stop()
    assert live.select("jobbus_job_io_read_bytes_total")
    assert play(recording.files()[-1]).text == live.text
