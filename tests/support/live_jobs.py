"""A `LiveJobs` behind the real pipeline."""

from jobbus.jobs import JobQuery, LiveJobs
from jobbus.model import JobMeters, Meter, Progress
from jobbus.plugin import Batch
from tests.support.rig import Rig


class LiveJobsRig(Rig):
    """Each tick's output goes to `live`, as it would through a sink."""

    def __init__(self, folder, config="", live=None, plugins=None):
        super().__init__(folder, config, plugins)
        self.live = live or LiveJobs()
        self._cursor = 0

    def tick(self, *events, **options):
        page = super().tick(*events, **options)
        self._show()
        return page

    def tick_without_page(self):
        """A large cluster's page takes minutes to parse."""
        self.output = self._pipeline.tick(self.now, self.now)
        self._show()

    def _show(self):
        stored = dict(self.journal.facts_after(self._cursor, -1))
        self._cursor = max(stored, default=self._cursor)
        batch = Batch(
            results=self.output.results,
            flags=self.output.flags,
            snapshots=self.output.snapshots,
            gone=[it.key for it in self.output.gone],
            facts=[self.codec.decode(frame) for frame in stored.values()],
            fact_numbers=list(stored),
            privacy=self.output.privacy,
            time=self.output.time,
        )
        self.deliver(batch)

    def deliver(self, batch):
        self.live.update(batch)

    def ids(self, **query):
        return [job.id for job in self.live.jobs(JobQuery(**query)).jobs]

    def meters(self, done_by_job, total=1000, **fields):
        """Return a snapshot in which each job reports one meter."""
        common = {"name": "steps", "source": "report", "whole": True, "time": self.now} | fields
        entries = [
            JobMeters(
                scheduler="slurm", job_id=str(it), meters=(Meter(done=done, total=total, **common),)
            )
            for it, done in done_by_job.items()
        ]
        return Progress(tuple(entries))
