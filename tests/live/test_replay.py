import re

from tests.live.test_slurm import submit_assorted_jobs

CONFIG = """
cluster: lab
state_dir: state
collectors:
  slurm: {interval: 1s, ttl: 10m}
processors:
  lifecycle: {by: [user]}
  cardinality: {max_jobs: 10}
  compat: {profiles: [slurm_exporter]}
sinks:
  prometheus:
  record: {path: recordings, rotate: 3s}
"""
DAEMONS_OWN = r"(?m)^(# \w+ )?(process_|jobbus_(collector|scheduler_latency)_).*\n"


def test_a_replay_of_a_real_run_gives_the_live_page_byte_for_byte(start_slurm):
    slurm = start_slurm("24.11")
    jobbus = slurm.sandbox.start_jobbus(CONFIG)
    jobbus.wait_for(lambda page: page.value("jobbus_collector_up", collector="slurm") == 1)
    submit_assorted_jobs(slurm)
    slurm.wait_for("FAILED", slurm.submit(script="exit 3"))
    jobbus.wait_for(lambda page: page.total("jobbus_jobs_ended_total") == 1)
    assert jobbus.stop() == 0

    slurm.run("scancel", "1")
    jobbus = slurm.sandbox.start_jobbus(CONFIG)
    jobbus.wait_for(lambda page: page.total("jobbus_jobs_ended_total") == 2)
    slurm.controller.stop()  # so that the page holds still
    live = jobbus.wait_for(lambda page: page.value("jobbus_collector_up", collector="slurm") == 0)
    jobbus.kill()

    replayed = slurm.run("jobbus", "replay", "recordings")
    assert live.value("jobbus_series_dropped", family="jobbus_job_info") > 0
    assert len(list((slurm.sandbox.folder / "recordings").iterdir())) > 2
    assert re.sub(DAEMONS_OWN, "", replayed) == re.sub(DAEMONS_OWN, "", live.text)
