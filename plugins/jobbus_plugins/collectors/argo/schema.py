"""The parts of Workflows that are read. Go writes an empty list or map as null."""

from datetime import datetime

from jobbus_plugins.common.kubernetes.schema import Metadata, Record

ARGO = "workflows.argoproj.io/"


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
