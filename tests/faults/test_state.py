"""A state file that is damaged is set aside and reported, whenever that is found."""

import os
import random
import shutil
from contextlib import closing

import pytest

from jobbus.storage.journal import Journal
from tests.faults.site import DROPPED, ENDED
from tests.support.daemon import read_json_lines
from tests.support.jobs import job, queue
from tests.support.loops import Host

RUBBISH = b"rubbish!" * 512


def overwrite(path):
    for part in (path, path.with_suffix(".sqlite-wal")):
        with part.open("r+b") as file:
            file.write(RUBBISH * (part.stat().st_size // len(RUBBISH) + 1))


def damage_counted(page):
    return page.value(DROPPED, component="journal", reason="damaged") == 1


@pytest.mark.parametrize("size", [0, 5000], ids=["emptied", "truncated"])
def test_damage_found_at_the_start(site, start_daemon, tmp_path, size):
    (path := tmp_path / "jobbus-state" / "journal.sqlite").parent.mkdir()
    Journal(str(path), 10, print).close()
    path.write_bytes(left := path.read_bytes()[:size])
    daemon = start_daemon(site.config())
    daemon.wait_for(lambda page: damage_counted(page) and page.select("jobbus_jobs"))
    (aside,) = path.parent.glob("*.damaged-*[0-9]")
    assert aside.read_bytes() == left
    assert f"{aside.name}; counters start again" in daemon.log


@pytest.mark.parametrize("damage", [overwrite, lambda path: path.unlink()], ids=["bytes", "gone"])
def test_damage_while_running_costs_no_count(site, start_daemon, tmp_path, damage):
    config, state = site.config("json: {path: events}"), tmp_path / "jobbus-state"
    daemon = start_daemon(config)
    site.counted_by(daemon)
    site.fail_jobs(2)
    daemon.wait_for(lambda _: len(read_json_lines(tmp_path / "events")) == 4)
    damage(state / "journal.sqlite")
    site.fail_jobs(3)
    daemon.wait_for(lambda page: damage_counted(page) and page.value("jobbus_journal_up") == 1)
    site.counted_by(daemon)
    assert "counters go on" in daemon.log
    if damage is overwrite:
        (aside,) = state.glob("*.damaged-*[0-9]")
        assert RUBBISH in aside.read_bytes()
    daemon.kill()

    site.fail_jobs(1)
    daemon = start_daemon(config)
    assert site.counted_by(daemon).total("jobbus_jobs_submitted_total") == 6
    assert daemon.stop() == 0
    assert len({line["id"] for line in read_json_lines(tmp_path / "events")}) == 12


def test_damage_that_no_tick_has_met_is_mended_at_the_stop(tmp_path):
    with closing(Host(tmp_path, "hub", "")) as host:
        for jobs in [(), [job(number, "failed") for number in range(500)]]:
            host.publish(queue(*jobs))
            host.turn()
    with closing(Host(tmp_path, "hub", "")) as host:
        host.turn()
        path = tmp_path / "hub.sqlite"
        a_fact = path.read_bytes().index(b"lab/slurm/250/")
        with path.open("r+b") as file:
            os.pwrite(file.fileno(), RUBBISH, a_fact - a_fact % len(RUBBISH))
    assert host.drops == {"damaged": 1}
    with closing(Host(tmp_path, "hub", "")) as host:
        host.turn()
        assert (host.page().total(ENDED), host.drops) == (500, {})


def test_with_no_folder_gauges_go_on_until_there_is_one(site, start_daemon, tmp_path):
    daemon = start_daemon(site.config())
    site.counted_by(daemon)
    shutil.rmtree(tmp_path / "jobbus-state")
    site.fail_jobs(1)
    page = daemon.wait_for(lambda page: page.value("jobbus_journal_up") == 0)
    assert page.value("jobbus_sink_up") == 1
    (tmp_path / "jobbus-state").mkdir()
    site.counted_by(daemon)


def test_a_value_that_does_not_decode_costs_no_other(make_rig, caplog):
    rig = make_rig(on_disk=True)
    rig.tick(queue())
    jobs = [job(1, "failed"), job(2, "failed", queue="cpu")]
    rig.tick(queue(*jobs))
    (key,) = [it for it in rig.journal.load("lifecycle", "counts") if "cpu" in it]
    rig.journal.commit({"lifecycle": {("counts", key): b"\xc1", ("counts", "[7"): b"\x80"}}, {})
    for drops in ([2], []):
        rig.restart()
        assert rig.tick(queue(*jobs)).by("queue", ENDED) == {"gpu": 1}
        assert [it.count for it in rig.monitor.health().drops] == drops
    assert rig.journal.load("lifecycle", "undecodable counts") == {key: b"\xc1", "[7": b"\x80"}
    assert caplog.text.count("2 saved values of `counts` do not decode") == 1


def test_whichever_bytes_are_spoilt_it_goes_on_counting(make_rig, tmp_path):
    rig = make_rig(on_disk=True)
    rig.tick(queue())
    rig.tick(queue(*map(job, range(30))))
    rig.close()
    path, chance = tmp_path / "journal.sqlite", random.Random(1)
    sound = path.read_bytes()
    in_use = [at for at in range(100, len(sound)) if sound[at]]  # past the format's number
    for _ in range(30):
        spoilt = bytearray(sound)
        for at in chance.sample(in_use, 3):
            spoilt[at] = chance.randrange(256)
        path.write_bytes(spoilt)
        with closing(make_rig(on_disk=True)) as rig:
            for _ in range(3):  # the first ticks may find the damage
                rig.now += 10
                rig.publish(queue(*map(job, range(30))))
                rig._pipeline.tick(rig.now, rig.now)
            rig.restart()
            before = rig.tick(queue(job("new"))).total(ENDED, queue="gpu", outcome="oom")
            after = rig.tick(queue(job("new", "oom"))).total(ENDED, queue="gpu", outcome="oom")
            assert after == before + 1
