"""The pods that workflows are running, and what each holds."""

import time
from collections import defaultdict
from dataclasses import dataclass

from jobbus.model import Placement
from jobbus.plugin import Context
from jobbus_plugins.collectors.argo.schema import ARGO
from jobbus_plugins.collectors.argo.steps import fraction
from jobbus_plugins.common.kubernetes.resources import place
from jobbus_plugins.common.kubernetes.schema import Pod
from jobbus_plugins.common.kubernetes.store import Objects


@dataclass(frozen=True, slots=True)
class RunningPod:
    name: str
    containers: tuple[str, ...]
    """Those that run the step's own work."""
    workflow: str
    workflow_uid: str
    step: str
    """Its node's id in the workflow."""
    placement: Placement
    progress: tuple[int, int] | None
    progress_time: float


class Pods(Objects[Pod, RunningPod]):
    """Keeps the pods of running workflows."""

    def __init__(self, context: Context) -> None:
        super().__init__(context, Pod, _running)

    def by_workflow(self) -> dict[str, list[RunningPod]]:
        grouped = defaultdict(list)
        for pod in self.all():
            grouped[pod.workflow].append(pod)
        return grouped


def _running(pod: Pod, before: RunningPod | None) -> RunningPod:
    metadata = pod.metadata
    progress = fraction(metadata.annotation(f"{ARGO}progress"))
    owners = (it.uid for it in metadata.owner_references or () if it.kind == "Workflow")
    containers = tuple(it.name for it in pod.spec.containers or () if it.name != "wait")
    return RunningPod(
        name=metadata.name,
        containers=("main",) if "main" in containers else containers,
        workflow=f"{metadata.namespace}/{metadata.label(f'{ARGO}workflow')}",
        workflow_uid=next(owners, ""),
        step=metadata.annotation(f"{ARGO}node-id") or metadata.name,
        placement=place(pod),
        progress=progress,
        progress_time=before.progress_time
        if before and before.progress == progress
        else time.time(),
    )
