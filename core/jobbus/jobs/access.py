"""What one viewer may see of jobs, events and health."""

from msgspec.structs import replace

from jobbus.jobs.api_types import DaemonHealth
from jobbus.model import Fact, ForeignFact, Job, JobKey, ProgressFact
from jobbus.model.history import Run
from jobbus.model.privacy import Privacy, Viewer

PRIVATE_JOBS = "other users' jobs, in a queue that is private or not yet heard from"
OTHERS_PROGRESS = "the progress of other users' jobs"
ERRORS = "the text of errors"


class Rights:
    """Decides, for one viewer, which jobs and facts are shown."""

    def __init__(self, viewer: Viewer, privacy: Privacy) -> None:
        self.viewer = viewer
        self._privacy = privacy

    @property
    def hidden_jobs(self) -> str:
        """Describe the jobs that a private queue keeps from them, whether or not there are any."""
        limited = not (self.viewer.sees_all or self.viewer.only_own)
        return PRIVATE_JOBS if limited and self._privacy.hides_jobs() else ""

    def sees_output(self, job: Job | Run) -> bool:
        return self.viewer.sees_all or self.viewer.owns(job.user, job.uid)

    def sees_job(self, key: JobKey, job: Job | Run) -> bool:
        return self.sees_output(job) or self.is_public(
            key.cluster, key.scheduler, bool(job.user or job.name)
        )

    def sees_fact(self, fact: Fact) -> bool:
        user, scheduler = _field(fact, "user"), _field(fact, "scheduler")
        if self.viewer.sees_all or self.viewer.owns(user):
            return True
        public = self.is_public(fact.cluster, scheduler, bool(user or _field(fact, "job_name")))
        return public and not isinstance(fact, ProgressFact)

    def health(self, node: DaemonHealth) -> DaemonHealth:
        """Errors can quote other users' jobs and paths."""
        if self.viewer.sees_all:
            return node
        plugins = tuple(replace(it, error=it.error and "failing") for it in node.plugins)
        node = replace(node, plugins=plugins)
        return replace(node, drops=(), recent_drops=()) if self.viewer.only_own else node

    def is_public(self, cluster: str, scheduler: str, named: bool) -> bool:
        return not self.viewer.only_own and self._privacy.shows_jobs(cluster, scheduler, named)


def _field(fact: Fact, name: str) -> str:
    value = fact.fields.get(name) if isinstance(fact, ForeignFact) else getattr(fact, name, "")
    return value if isinstance(value, str) else ""
