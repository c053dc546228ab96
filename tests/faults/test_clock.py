"""The wall clock steps, and the monotonic one goes on."""

import os
import time

import pytest

from jobbus.model import JobMeters, JobMovingAgain, JobStalled, Meter, Progress
from tests.faults.site import ENDED
from tests.live.hosts import with_clock_off
from tests.support.jobs import job, queue
from tests.support.rig import START

POLLED = "jobbus_collector_last_success_timestamp_seconds"


def test_polls_expiry_and_counts_take_no_notice(site, start_daemon, tmp_path):
    def set_clock(offset):
        (tmp_path / "draft").write_text(f"{offset:+}")
        (tmp_path / "draft").rename(tmp_path / "offset")

    set_clock(0)
    env = with_clock_off("") | {"FAKETIME_TIMESTAMP_FILE": str(tmp_path / "offset")}
    del env["FAKETIME"]
    daemon = start_daemon(site.config(), env=os.environ | env | {"FAKETIME_NO_CACHE": "1"})
    site.counted_by(daemon)
    for offset, step in [(86400, "forward by 86400 s"), (-86400, "back by 172800 s")]:
        set_clock(offset)
        site.fail_jobs(1)
        site.counted_by(daemon)
        daemon.wait_for(lambda page, off=offset: abs(page.value(POLLED) - time.time() - off) < 60)
        assert f"the clock has stepped {step}" in daemon.log

    site.slurm.script("squeue", "exit 1")
    daemon.wait_for(lambda page: page.value("jobbus_collector_up") == 0)
    set_clock(86400)
    daemon.wait_for(lambda _: "forward by 172800 s" in daemon.log)
    assert daemon.scrape().total("jobbus_jobs") == 1, "the queue expired by the wall clock"
    assert daemon.scrape().by("outcome", ENDED) == {"failed": 2}
    assert daemon.stop() == 0


@pytest.mark.parametrize("step", [3600, -3600])
def test_a_step_is_no_time_that_has_passed(rig, step):
    """The job moves once a minute, and is polled six times as often."""
    moved_at = rig.now
    for poll in range(61):
        rig.now += 10 + step * (poll == 33)
        rig.clock_step += step * (poll == 33)
        moved_at = moved_at if poll % 6 else rig.now
        meter = Meter(name="", source="report", done=poll // 6, total=99, time=moved_at)
        meters = Progress((JobMeters(scheduler="slurm", job_id="1", meters=(meter,)),))
        running = queue(job(1, gpus=1, start_time=START - 86400))
        page = rig.tick(running, meters, after=0)
    assert len(rig.facts(JobStalled)) == len(rig.facts(JobMovingAgain)) == 0
    assert page.total("jobbus_job_stalled") == 0
    assert page.total("jobbus_account_gpu_allocated_seconds_total") == 600
