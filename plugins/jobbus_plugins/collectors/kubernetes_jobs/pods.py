"""What each of a Job's pods holds, and how it fares."""

from dataclasses import dataclass

from msgspec import Struct

from jobbus.model import Outcome, Placement
from jobbus_plugins.collectors.kubernetes_jobs.schema import condition
from jobbus_plugins.common.kubernetes.resources import place
from jobbus_plugins.common.kubernetes.schema import ContainerStatus, Pod, Stage, seconds

_DISRUPTIONS: dict[str, Outcome] = {
    "PreemptionByScheduler": "preempted",
    "EvictionByEvictionAPI": "preempted",
    "DeletionByTaintManager": "node_failed",
    "DeletionByPodGC": "node_failed",
}
_IMAGE_PROBLEMS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")


class Failure(Struct, frozen=True):
    time: float
    outcome: Outcome
    exit_code: int | None


@dataclass(frozen=True, slots=True)
class JobPod:
    name: str
    job_uid: str
    index: str
    containers: tuple[str, ...]
    phase: str
    placement: Placement
    created: float
    started: float | None
    """When its first container did."""
    waits_for: str
    """While it is pending."""
    failure: Failure | None
    ran_out_of_memory: bool


def job_pod(pod: Pod) -> JobPod:
    metadata, status = pod.metadata, pod.status
    statuses = [*(status.init_container_statuses or ()), *(status.container_statuses or ())]
    states = [state for it in statuses for state in (it.last_state, it.state)]
    runs = [stage for it in states if (stage := it.running or it.terminated)]
    scheduled = condition(pod, "PodScheduled")
    placed_at = seconds(
        scheduled.last_transition_time if scheduled else metadata.creation_timestamp
    )
    has_run = runs or status.phase in ("Running", "Succeeded")
    # An init container may work for hours while its pod is still called pending.
    is_running = status.phase == "Pending" and any(it.state.running for it in statuses)
    if not pod.spec.node_name:
        waits_for = "unschedulable" if scheduled and scheduled.status == "False" else "new"
    else:
        no_image = any(it.waiting and it.waiting.reason in _IMAGE_PROBLEMS for it in states)
        waits_for = "image" if no_image else "starting"
    return JobPod(
        name=metadata.name,
        job_uid=next((it.uid for it in metadata.owner_references or () if it.kind == "Job"), ""),
        index=metadata.annotation("batch.kubernetes.io/job-completion-index"),
        containers=tuple(it.name for it in pod.spec.containers or ()),
        phase="Running" if is_running else status.phase or "Pending",
        placement=place(pod),
        created=seconds(metadata.creation_timestamp) or 0,
        started=min(filter(None, (seconds(it.started_at) for it in runs)), default=placed_at)
        if has_run
        else None,
        waits_for=waits_for,
        failure=_failure(pod, statuses, placed_at or 0),
        ran_out_of_memory=any(it.reason == "OOMKilled" for it in runs),
    )


def _failure(pod: Pod, statuses: list[ContainerStatus], placed_at: float) -> Failure | None:
    """Under `restartPolicy: OnFailure` a pod that still runs may have one."""
    sidecars = {it.name for it in pod.spec.init_containers or () if it.restart_policy == "Always"}
    endings = (
        it.state.terminated or it.last_state.terminated
        for it in statuses
        if it.name not in sidecars
    )
    failed = [it for it in endings if it and it.exit_code]
    if not failed and pod.status.phase != "Failed":
        return None
    last = max(
        failed,
        key=lambda it: (it.reason == "OOMKilled", seconds(it.finished_at) or 0),
        default=Stage(),
    )
    disruption = condition(pod, "DisruptionTarget")
    outcome = _DISRUPTIONS.get(disruption.reason, "failed") if disruption else "failed"
    if last.reason == "OOMKilled":
        outcome = "oom"
    elif pod.status.reason == "DeadlineExceeded":
        outcome = "timeout"
    return Failure(seconds(last.finished_at) or placed_at, outcome, last.exit_code)
