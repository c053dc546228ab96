"""The parts of Jobs and Nodes that are read."""

from datetime import datetime

from jobbus_plugins.common.kubernetes.schema import Condition, Metadata, Pod, PodSpec, Record


class PodTemplate(Record, frozen=True):
    spec: PodSpec = PodSpec()


class JobSpec(Record, frozen=True):
    parallelism: int = 1
    completions: int | None = None
    active_deadline_seconds: int | None = None
    suspend: bool | None = None
    template: PodTemplate = PodTemplate()


class JobStatus(Record, frozen=True):
    start_time: datetime | None = None
    completion_time: datetime | None = None
    succeeded: int = 0
    conditions: list[Condition] | None = None


class Job(Record, frozen=True):
    metadata: Metadata
    spec: JobSpec = JobSpec()
    status: JobStatus = JobStatus()


class Taint(Record, frozen=True):
    key: str = ""
    effect: str = ""
    time_added: datetime | None = None


class NodeSpec(Record, frozen=True):
    unschedulable: bool = False
    taints: list[Taint] | None = None


class NodeStatus(Record, frozen=True):
    allocatable: dict[str, str] | None = None
    conditions: list[Condition] | None = None


class Node(Record, frozen=True):
    metadata: Metadata
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


def condition(of: Job | Node | Pod, type: str) -> Condition | None:
    return next((it for it in of.status.conditions or () if it.type == type), None)
