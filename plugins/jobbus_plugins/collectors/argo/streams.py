"""Which pods have a workflow's output, and whether one of them speaks for the whole of it."""

from typing import NamedTuple

from jobbus_plugins.collectors.argo.schema import ARGO, Node
from jobbus_plugins.collectors.argo.steps import Nodes, short_names
from jobbus_plugins.common.kubernetes.schema import Metadata

_LONGEST_POD_PREFIX = 242


class StepPod(NamedTuple):
    name: str
    step_name: str
    only_step: bool


def step_pods(workflow: Metadata, nodes: Nodes, running: list[Node]) -> dict[str, StepPod]:
    """By node id. A graph's first step is not its only one, though Argo shows no other yet."""
    root = nodes.get(workflow.name, Node())
    alone = (root.children or []) if root.type == "Retry" else [root.id]
    names = short_names(running)
    return {
        step.id: StepPod(_pod_name(workflow, step), names[step.id], step.id in alone)
        for step in running
        if step.type == "Pod"
    }


def _pod_name(workflow: Metadata, step: Node) -> str:
    """A node's id ends with the same hash as its pod's name."""
    if step.id == workflow.name or workflow.annotation(f"{ARGO}pod-name-format") == "v1":
        return step.id
    template = (step.template_ref and step.template_ref.template) or step.template_name
    prefix = f"{workflow.name}-{template}" if template else workflow.name
    return f"{prefix[:_LONGEST_POD_PREFIX]}-{step.id.rpartition('-')[2]}"
