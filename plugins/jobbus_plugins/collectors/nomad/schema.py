"""The parts of Nomad's replies that are read. Go writes an empty list or map as null."""

from datetime import datetime

from msgspec import Struct, field

NANOSECONDS = 1e9

_INITIALISMS = {"id": "ID", "ids": "IDs", "mb": "MB", "tg": "TG"}


def _go_name(name: str) -> str:
    return "".join(_INITIALISMS.get(word, word.title()) for word in name.split("_"))


class _Record(Struct, frozen=True, gc=False, rename=_go_name):
    pass


class Paged(_Record, frozen=True):
    """An entry of a list that comes in pages."""

    id: str

    def is_named_by(self, page_token: str) -> bool:
        return page_token.endswith(self.id)


class GroupCounts(_Record, frozen=True):
    """Its fields are in the order of `ALLOCATION_STATES`."""

    queued: int = 0
    starting: int = 0
    running: int = 0
    complete: int = 0
    failed: int = 0
    lost: int = 0
    unknown: int = 0


class Summary(_Record, frozen=True):
    summary: dict[str, GroupCounts | None] | None = None
    modify_index: int = 0


class JobRecord(Paged, frozen=True):
    namespace: str
    status: str
    submit_time: int
    """Of its latest version: an update or a stop moves it."""
    create_index: int
    modify_index: int
    job_modify_index: int
    """Of its latest version; `modify_index` follows its status too."""
    name: str = ""
    type: str = ""
    parent_id: str = ""
    stop: bool = False
    periodic: bool = False
    parameterized_job: bool = False
    job_summary: Summary | None = None

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.id}"

    @property
    def is_template(self) -> bool:
        return self.periodic or self.parameterized_job

    @property
    def groups(self) -> dict[str, GroupCounts]:
        listed = (self.job_summary and self.job_summary.summary) or {}
        return {name: counts for name, counts in listed.items() if counts}

    def is_named_by(self, page_token: str) -> bool:
        return page_token == f"{self.namespace}.{self.id}"

    def has(self, state: str) -> bool:
        """Whether its summary counts any allocation in that state."""
        return any(getattr(counts, state) > 0 for counts in self.groups.values())


class Cpu(_Record, frozen=True):
    cpu_shares: int = 0
    """In MHz."""
    total_cpu_cores: int = 0
    reserved_cores: list[int] | None = None
    """Those that a task has to itself."""
    reserved_cpu_cores: list[int] | None = None
    """Those that a node keeps from jobs."""


class Memory(_Record, frozen=True):
    memory_mb: int = 0


class DeviceInstance(_Record, frozen=True):
    id: str
    healthy: bool = True


class Devices(_Record, frozen=True):
    """Those of one model: a node lists `instances`, and a task `device_ids`."""

    type: str = ""
    name: str = ""
    instances: list[DeviceInstance] | None = None
    device_ids: list[str] | None = None


class Topology(_Record, frozen=True):
    cores: list[_Record] | None = None


class Processors(_Record, frozen=True):
    topology: Topology | None = None


class Resources(_Record, frozen=True):
    cpu: Cpu = Cpu()
    processors: Processors | None = None
    memory: Memory = Memory()
    devices: list[Devices] | None = None

    @property
    def gpus(self) -> list[Devices]:
        return [each for each in self.devices or () if each.type == "gpu"]


class TaskLifecycle(_Record, frozen=True):
    hook: str = ""
    sidecar: bool = False


class AllocatedResources(_Record, frozen=True):
    tasks: dict[str, Resources] | None = None
    task_lifecycles: dict[str, TaskLifecycle | None] | None = None


class EventDetails(Struct, frozen=True, gc=False):
    oom_killed: str = ""


class TaskEvent(_Record, frozen=True):
    type: str = ""
    exit_code: int = 0
    signal: int = 0
    details: EventDetails | None = None


class TaskState(_Record, frozen=True):
    state: str = ""
    restarts: int = 0
    failed: bool = False
    started_at: datetime | None = None
    finished_at: datetime | None = None
    events: list[TaskEvent] | None = None


class Allocation(Paged, frozen=True):
    namespace: str
    job_id: str
    client_status: str
    desired_status: str
    create_index: int
    create_time: int
    modify_time: int
    name: str = ""
    """Its slot, such as `job.group[0]`, which its replacement inherits."""
    client_description: str = ""
    node_id: str = ""
    node_name: str = ""
    job_version: int = 0
    followup_eval_id: str = ""
    next_allocation: str = ""
    allocated_resources: AllocatedResources | None = None
    task_states: dict[str, TaskState] | None = None

    @property
    def job_key(self) -> str:
        return f"{self.namespace}/{self.job_id}"

    @property
    def is_live(self) -> bool:
        """Whether it holds resources. A node that is out of touch may never confirm a stop."""
        if self.client_status == "unknown":
            return self.desired_status == "run"
        return self.client_status in ("pending", "running")

    @property
    def awaits_replacement(self) -> bool:
        return bool(self.followup_eval_id) and not self.next_allocation

    @property
    def tasks(self) -> list[TaskState]:
        return list((self.task_states or {}).values())


class LogFrame(_Record, frozen=True):
    data: bytes | None = None
    file: str = ""
    offset: int = 0
    """Where `data` ends in `file`."""


class Drain(_Record, frozen=True):
    started_at: datetime | None = None
    status: str = ""
    meta: dict[str, str] | None = None


class NodeRecord(Paged, frozen=True):
    name: str
    status: str
    scheduling_eligibility: str = "eligible"
    drain: bool = False
    last_drain: Drain | None = None
    status_description: str = ""
    node_resources: Resources | None = None
    reserved_resources: Resources | None = None


class PlacementFailure(_Record, frozen=True):
    nodes_exhausted: int = 0
    nodes_filtered: int = 0
    quota_exhausted: list[str] | None = None


class Evaluation(Paged, frozen=True):
    namespace: str
    job_id: str
    failed_tg_allocs: dict[str, PlacementFailure] | None = None


class Namespace(_Record, frozen=True):
    name: str


class AgentStats(Struct, frozen=True):
    """Only a server has these."""

    nomad: dict[str, str] = field(default_factory=dict)
    raft: dict[str, str] = field(default_factory=dict)


class Agent(Struct, frozen=True):
    stats: AgentStats
