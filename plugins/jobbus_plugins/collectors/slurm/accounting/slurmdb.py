"""From the replies of slurmrestd's slurmdb routes to the columns that `sacct` would print."""

from collections.abc import Iterator

from msgspec import Struct

from jobbus.plugin import PluginError
from jobbus_plugins.collectors.slurm.schema import ExitCode, Number, Problems, number, words

FIRST_VERSION = 40
"""Before it, a requeued job's earlier attempts cannot be asked for."""


class _Array(Struct, frozen=True):
    job_id: int = 0
    task_id: Number = None
    task: str = ""


class _Het(Struct, frozen=True):
    job_id: int = 0
    job_offset: Number = None


class _State(Struct, frozen=True):
    current: str | list[str] | None = None


class _Times(Struct, frozen=True):
    submission: Number = None
    start: Number = None
    end: Number = None
    elapsed: Number = None
    limit: Number = None


class _Resource(Struct):
    type: str = ""
    name: str = ""
    count: int = 0


class _Resources(Struct, frozen=True):
    allocated: list[_Resource] = []
    requested: list[_Resource] = []


class _Job(Struct):
    job_id: int
    cluster: str = ""
    user: str = ""
    account: str = ""
    partition: str = ""
    qos: str = ""
    name: str = ""
    nodes: str = ""
    array: _Array = _Array()
    het: _Het = _Het()
    state: _State = _State()
    time: _Times = _Times()
    tres: _Resources = _Resources()
    exit_code: ExitCode | None = None


class _Slurm(Struct, frozen=True):
    cluster: str = ""


class _Meta(Struct, frozen=True):
    slurm: _Slurm = _Slurm()


class JobsReply(Problems):
    meta: _Meta = _Meta()
    jobs: tuple[_Job, ...] = ()

    def rows(self) -> Iterator[list[str]]:
        """Give `rows.COLUMNS`. One slurmdbd may serve other clusters too."""
        if self.errors:
            raise PluginError("; ".join(map(str, self.errors)))
        for job in (it for it in self.jobs if self.meta.slurm.cluster in ("", it.cluster)):
            flags, time, code = words(job.state.current), job.time, job.exit_code or ExitCode()
            state = next((it for it in ("REQUEUED", "RESIZING", *flags) if it in flags), "")
            signal = number(code.signal.id) if code.signal else None
            moments = (str(number(it) or "") for it in (time.submission, time.start, time.end))
            yield [
                *(_id(job), str(job.job_id), job.cluster, job.user, "", job.account, job.partition),
                *(job.qos, state, f"{number(code.return_code) or 0}:{signal or 0}", *moments),
                *(str(number(time.elapsed) or 0), str(number(time.limit) or "")),
                *(_tres(job.tres.allocated), _tres(job.tres.requested), job.nodes, job.name),
            ]


def _id(job: _Job) -> str:
    if job.array.job_id and job.array.task:
        return f"{job.array.job_id}_[{job.array.task}]"
    if job.array.job_id and (index := number(job.array.task_id)) is not None:
        return f"{job.array.job_id}_{index}"
    if job.het.job_id:
        return f"{job.het.job_id}+{number(job.het.job_offset) or 0}"
    return str(job.job_id)


def _tres(resources: list[_Resource]) -> str:
    return ",".join(
        f"{it.type}{'/' * bool(it.name)}{it.name}={it.count}" for it in resources if it.count > 0
    )
