"""A workflow as a job."""

from jobbus.model import Job, JobState, Outcome, Placement
from jobbus_plugins.collectors.argo.schema import ARGO, Node, Workflow
from jobbus_plugins.collectors.argo.steps import Nodes, steps_of
from jobbus_plugins.common.kubernetes.schema import seconds

_TEMPLATE_LABELS = ("workflow-template", "cluster-workflow-template", "cron-workflow")
_STATES: dict[str, JobState] = {
    "": "pending",
    "Pending": "pending",
    "Running": "running",
    "Succeeded": "ended",
    "Failed": "ended",
    "Error": "ended",
}
_OUTCOME_BY_MESSAGE: dict[str, Outcome] = {
    "Stopped with strategy": "cancelled",
    "OOMKilled": "oom",
    "exceeded its deadline": "timeout",
    "exceeded workflow deadline": "timeout",
    "longer than the specified deadline": "timeout",
    "Max duration limit exceeded": "timeout",
}
_REASON_BY_MESSAGE = {"too many workflows": "parallelism", "Waiting for": "lock"}


def job_of(workflow: Workflow, nodes: Nodes, running: list[Node]) -> Job:
    metadata, status = workflow.metadata, workflow.status
    state = _state(workflow, running)
    if unstarted := state == "running" and _has_only_waited(nodes):
        state = "pending"
    outcome, exit_code = _ending(workflow, nodes) if state == "ended" else (None, None)
    stored = status.stored_workflow_template_spec
    hosts = dict.fromkeys(step.host_node_name for step in running if step.host_node_name)
    return Job(
        id=metadata.key,
        state=state,
        name=metadata.name,
        queue=metadata.namespace,
        reason=_pod_reason(nodes) if unstarted else _reason(workflow) if state == "pending" else "",
        template=_template(workflow),
        attributes=_own_labels(workflow),
        submit_time=seconds(metadata.creation_timestamp),
        start_time=None if state == "pending" else seconds(status.started_at),
        end_time=seconds(status.finished_at) if state == "ended" else None,
        time_limit=_positive(workflow.spec.active_deadline_seconds)
        or _positive(stored.active_deadline_seconds if stored else None),
        expected_seconds=_positive(status.estimated_duration),
        outcome=outcome,
        exit_code=exit_code,
        placements=tuple(map(Placement, hosts)) if state == "running" else (),
        native_id=metadata.uid,
        native_state=status.phase,
    )


def _own_labels(workflow: Workflow) -> tuple[tuple[str, str], ...]:
    """Argo's own repeat the workflow's state, and name the person who made it."""
    labels = sorted((workflow.metadata.labels or {}).items())
    return tuple(label for label in labels if not label[0].startswith(ARGO))


def _positive(number: int | None) -> int | None:
    return number if number and 0 < number < 1 << 63 else None


def _state(workflow: Workflow, running: list[Node]) -> JobState:
    """Argo calls a suspended workflow Running, and lets the steps that have begun finish."""
    state = _STATES.get(workflow.status.phase, "unknown")
    waiting = [step.type == "Suspend" for step in running]
    if state == "running" and all(waiting) and (waiting or workflow.spec.suspend):
        return "suspended"
    return state


def _has_only_waited(nodes: Nodes) -> bool:
    """Argo calls a workflow Running as soon as it has made a pod."""
    steps = [it for it in steps_of(nodes) if it.phase not in ("Skipped", "Omitted")]
    return bool(steps) and all(it.phase == "Pending" and not it.host_node_name for it in steps)


def _pod_reason(nodes: Nodes) -> str:
    return "unschedulable" if any("Unschedulable" in it.message for it in nodes.values()) else "new"


def _reason(workflow: Workflow) -> str:
    message = workflow.status.message
    known = (reason for words, reason in _REASON_BY_MESSAGE.items() if words in message)
    return next(known, "other" if workflow.status.phase else "new")


def _is_in_a_handler(step: Node) -> bool:
    return bool(step.node_flag and step.node_flag.hooked) or ".onExit" in step.name


def _template(workflow: Workflow) -> str:
    labelled = (workflow.metadata.label(ARGO + label) for label in _TEMPLATE_LABELS)
    reference = workflow.spec.workflow_template_ref
    return next(filter(None, labelled), reference.name if reference else "")


def _ending(workflow: Workflow, nodes: Nodes) -> tuple[Outcome, int | None]:
    """A graph's own message only names a child, so the last step to fail speaks for it."""
    if workflow.status.phase == "Succeeded":
        return "completed", None
    if workflow.spec.shutdown:
        return "cancelled", None
    failed = [step for step in steps_of(nodes) if step.phase in ("Failed", "Error")]
    # A handler decides the outcome only if the work itself has succeeded.
    failed = [step for step in failed if not _is_in_a_handler(step)] or failed
    last = max(failed, key=lambda step: seconds(step.finished_at) or 0, default=Node())
    if "timeout" in (workflow.status.message, last.message):  # all that a template's says
        return "timeout", None
    said = f"{workflow.status.message}\n{last.message}"
    code = last.outputs.exit_code if last.outputs else ""
    known = (outcome for words, outcome in _OUTCOME_BY_MESSAGE.items() if words in said)
    return next(known, "failed"), int(code) if code.isdecimal() and len(code) < 10 else None
