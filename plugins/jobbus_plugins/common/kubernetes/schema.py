"""The parts of every object, and of Pods, that are read. Go writes an empty list as null."""

from datetime import datetime

from msgspec import Raw, Struct, field


class Record(Struct, frozen=True, rename="camel"):
    pass


class Identity(Record, frozen=True):
    name: str = ""
    namespace: str = "default"
    uid: str = ""
    resource_version: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class Identified(Record, frozen=True):
    """What can still be read of an object whose other fields are wrong."""

    metadata: Identity = Identity()


class OwnerReference(Record, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""


class Metadata(Identity, frozen=True):
    creation_timestamp: datetime | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: list[OwnerReference] | None = None

    def label(self, name: str) -> str:
        return (self.labels or {}).get(name, "")

    def annotation(self, name: str) -> str:
        return (self.annotations or {}).get(name, "")


class ListMetadata(Record, frozen=True):
    resource_version: str = ""
    continue_token: str = field(default="", name="continue")


class Page(Record, frozen=True):
    metadata: ListMetadata
    items: list[Raw] | None = None


class Resources(Record, frozen=True):
    requests: dict[str, str] | None = None
    limits: dict[str, str] | None = None


class Container(Record, frozen=True):
    name: str = ""
    resources: Resources = Resources()
    restart_policy: str = ""


class PodSpec(Record, frozen=True):
    node_name: str = ""
    containers: list[Container] | None = None
    init_containers: list[Container] | None = None
    resource_claims: list[Raw] | None = None
    overhead: dict[str, str] | None = None
    resources: Resources = Resources()


class Condition(Record, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class Stage(Record, frozen=True):
    reason: str = ""
    exit_code: int | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None


class ContainerState(Record, frozen=True):
    waiting: Stage | None = None
    running: Stage | None = None
    terminated: Stage | None = None


class ContainerStatus(Record, frozen=True):
    name: str = ""
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()


class PodStatus(Record, frozen=True):
    phase: str = ""
    reason: str = ""
    conditions: list[Condition] | None = None
    container_statuses: list[ContainerStatus] | None = None
    init_container_statuses: list[ContainerStatus] | None = None


class Pod(Record, frozen=True):
    metadata: Metadata
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


def seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment and moment.year > 1 else None  # Go's "never" is year 1
