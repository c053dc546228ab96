"""A stand-in Slurm whose jobs fail when they are told to, for a real daemon to poll."""

import json

from tests.support.fake_slurm import FakeSlurm

ENDED = "jobbus_jobs_ended_total"
DROPPED = "jobbus_events_dropped_total"


class Site:
    """One job runs throughout."""

    def __init__(self, folder):
        self.slurm = FakeSlurm(folder)
        self.ended = 0
        self.fail_jobs(0)

    def config(self, sinks="", collectors="", ttl="1m"):
        slurm = f"bin_dir: {self.slurm.folder}, collect: [jobs], interval: 300ms, ttl: {ttl}"
        return (
            f"collectors: {{slurm: {{{slurm}}}, {collectors}}}\n"
            f"sinks: {{prometheus: {{listen: '127.0.0.1:0'}}, {sinks}}}"
        )

    def fail_jobs(self, count):
        self.ended += count
        common = {"submit_time": 5, "partition": "gpu"}
        running = {"job_id": 1, "job_state": "RUNNING", "start_time": 9}
        failed = [{"job_id": 2 + it, "job_state": "FAILED"} for it in range(self.ended)]
        jobs = [common | job for job in [running, *failed]]
        self.slurm.script("squeue", f"echo '{json.dumps({'jobs': jobs})}'")

    def counted_by(self, daemon):
        """Return the first page that has the queue, and every ending so far exactly once."""
        return daemon.wait_for(
            lambda page: page.total("jobbus_jobs") == 1 and page.total(ENDED) == self.ended
        )
