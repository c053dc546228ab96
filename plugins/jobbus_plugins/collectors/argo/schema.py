"""The parts of Workflows and Pods that are read. Go writes an empty list or map as null."""

from datetime import datetime

from msgspec import Raw, Struct, field

ARGO = "workflows.argoproj.io/"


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


class Parameter(Record, frozen=True):
    name: str = ""
    value: object = None


class Inputs(Record, frozen=True):
    parameters: list[Parameter] | None = None


class Outputs(Record, frozen=True):
    exit_code: str = ""


class TemplateReference(Record, frozen=True):
    name: str = ""
    template: str = ""


class NodeFlag(Record, frozen=True):
    hooked: bool = False


class Node(Record, frozen=True):
    """One vertex of a workflow's graph: a step, or a group of them."""

    id: str = ""
    display_name: str = ""
    template_name: str = ""
    template_ref: TemplateReference | None = None
    type: str = ""
    phase: str = ""
    message: str = ""
    progress: str = ""
    host_node_name: str = ""
    started_at: datetime | None = None
    finished_at: datetime | None = None
    children: list[str] | None = None
    inputs: Inputs | None = None
    outputs: Outputs | None = None
    name: str = ""
    node_flag: NodeFlag | None = None


class WorkflowSpec(Record, frozen=True):
    active_deadline_seconds: int | None = None
    suspend: bool | None = None
    shutdown: str = ""
    workflow_template_ref: TemplateReference | None = None


class WorkflowStatus(Record, frozen=True):
    phase: str = ""
    message: str = ""
    progress: str = ""
    started_at: datetime | None = None
    finished_at: datetime | None = None
    estimated_duration: int | None = None
    nodes: dict[str, Node] | None = None
    compressed_nodes: str = ""
    offload_node_status_version: str = ""
    stored_workflow_template_spec: WorkflowSpec | None = None


class Workflow(Record, frozen=True):
    metadata: Metadata
    spec: WorkflowSpec = WorkflowSpec()
    status: WorkflowStatus = WorkflowStatus()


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


class PodStatus(Record, frozen=True):
    phase: str = ""


class Pod(Record, frozen=True):
    metadata: Metadata
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


def seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment and moment.year > 1 else None  # Go's "never" is year 1
