"""Who is asking, and what the schedulers would keep from them."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from jobbus.model.events import Envelope
from jobbus.model.jobs import Queue
from jobbus.model.metrics import Subject


class Viewer(Struct, frozen=True, kw_only=True):
    """Whoever made a request. With neither a name nor a uid, they own nothing."""

    sees_all: bool = False
    name: str = ""
    uid: int | None = None
    only_own: bool = False
    """They are shown only their own jobs, even of a public queue."""

    def owns(self, user: str, uid: int | None = None) -> bool:
        """A job's uid counts only for an account with no name, since hosts' numbers can differ."""
        number = "" if self.uid is None else str(self.uid)
        if user and user in (self.name, number):
            return True
        return uid is not None and uid == self.uid and self.name == number


ADMIN = Viewer(sees_all=True)


class Statement(Struct, frozen=True, array_like=True):
    """What a collector last said of one subject. Saved state: add fields only at the end."""

    subject: Subject
    cluster: str
    schedulers: tuple[str, ...]
    private: bool


class Privacy:
    """What is private in each cluster, and the live queues, which say whose each job is."""

    def __init__(
        self,
        statements: Collection[Statement] = (),
        queues: Sequence[Envelope[Queue]] = (),
        has_agents: bool = False,
    ) -> None:
        self._queues = queues
        self._has_agents = has_agents
        self._heard = {
            (it.cluster, scheduler)
            for it in statements
            if it.subject == "jobs"
            for scheduler in (*it.schedulers, "")
        }
        self._private = {
            (it.subject, cluster, scheduler)
            for it in statements
            if it.private
            for cluster in (it.cluster, "")
            for scheduler in (*it.schedulers, "")
        }

    def is_private(self, subject: Subject, cluster: str = "", scheduler: str = "") -> bool:
        """An empty cluster or scheduler stands for any."""
        return subject in ("output", "progress") or (subject, cluster, scheduler) in self._private

    def shows_jobs(self, cluster: str, scheduler: str, named: bool) -> bool:
        """Whether anyone may see a scheduler's jobs, `named` or only by their ids.

        Until its collector has said, only what this host's own cgroups reveal is public.
        """
        if (cluster, scheduler) in self._heard:
            return not self.is_private("jobs", cluster, scheduler)
        return not (named or self._has_agents)

    def hides_jobs(self) -> bool:
        """Whether a live queue is private. With none live, whether any job could be."""
        if self._queues:
            return any(queue.event.private for queue in self._queues)
        return self.is_private("jobs") or (self._has_agents and not self._heard)

    def jobs_of(self, viewer: Viewer) -> set[tuple[str, ...]]:
        """Return the cluster, scheduler and id of each of their listed jobs and arrays."""
        return {
            (queue.cluster, queue.event.scheduler, job_id)
            for queue in self._queues
            for job in (queue.event.jobs if viewer.name else ())
            if viewer.owns(job.user, job.uid)
            for job_id in (job.id, job.array.id if job.array else job.id)
        }
