import os
import socket
import threading

from jobbus.plugin import recording
from jobbus.plugin.recording import RecordingEncoder
from tests.faults.site import ENDED
from tests.support.daemon import fetch, run_jobbus
from tests.support.jobs import job, queue
from tests.support.loops import Host
from tests.support.samples import Samples
from tests.support.waiting import eventually


def test_json_lines_wait_for_a_reader_that_has_stalled(site, start_daemon, cleanup):
    reader, writer = os.pipe()
    cleanup.callback(os.close, reader)
    daemon = start_daemon(site.config("json: {timeout: 200ms}"), stdout=writer)
    os.close(writer)
    site.counted_by(daemon)
    site.fail_jobs(300)  # more lines than a pipe holds
    daemon.wait_for(lambda page: page.value("jobbus_sink_up", sink="json") == 0)
    site.fail_jobs(1)
    site.counted_by(daemon)

    os.set_blocking(reader, False)
    output = bytearray()

    def has_every_ending():
        output.extend(os.read(reader, 1 << 20))
        lines = bytes(output).split(b"\n")[:-1]
        return len({line for line in lines if b"job_ended" in line}) == 301

    eventually(has_every_ending)
    daemon.wait_for(lambda page: page.value("jobbus_sink_up", sink="json") == 1)


def test_a_port_that_is_taken_is_served_once_it_is_free(site, start_daemon):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        daemon = start_daemon(site.config(f"web: {{listen: '{address}'}}"))
        daemon.wait_for(lambda page: page.value("jobbus_sink_up", sink="web") == 0)
        site.counted_by(daemon)
        site.fail_jobs(1)
        site.counted_by(daemon)
    assert f"cannot listen on {address}" in daemon.log
    eventually(lambda: b"job_ended" in fetch(f"http://{address}/api/v1/events")[2])


def test_a_recording_on_a_slow_disk_has_a_gap_and_goes_on(tmp_path, monkeypatch, cleanup):
    disk_is_quick, encode = threading.Event(), RecordingEncoder.encode
    monkeypatch.setattr(recording, "_MAX_WAITING_BYTES", 5000)
    monkeypatch.setattr(
        RecordingEncoder, "encode", lambda *it: disk_is_quick.wait() and encode(*it)
    )
    host = Host(tmp_path, "live", f"sinks: {{record: {{path: {tmp_path}/recordings}}}}")
    cleanup.callback(host.close)
    cleanup.callback(disk_is_quick.set)
    jobs = []

    def poll():
        host.publish(queue(*jobs), source="slurm")
        host.turn()
        jobs.append(job(len(jobs), "failed"))

    eventually(lambda: poll() or "queue_full" in host.drops)
    monkeypatch.setattr(recording, "_MAX_WAITING_BYTES", 1 << 30)
    disk_is_quick.set()
    eventually(lambda: poll() or len(list(tmp_path.glob("recordings/*"))) > 1)
    host.close()
    replayed = Samples(run_jobbus("replay", tmp_path / "recordings").stdout)
    assert replayed.total(ENDED) == host.page().total(ENDED) == len(jobs) - 1
