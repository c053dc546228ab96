"""A workflow's steps, and how far they have got."""

import base64
import math
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping

import msgspec

from jobbus.model import MAX_METERS, Meter
from jobbus_plugins.collectors.argo.schema import Node, WorkflowStatus
from jobbus_plugins.common.kubernetes.schema import seconds

Nodes = Mapping[str, Node]

MAX_NODES_BYTES = 64 << 20
_MAX_NODES_VALUES = 4_000_000
"""Decoded, two bytes of JSON can take eighty."""
_MAX_NAME_LENGTH = 80
_MAX_WEIGHT = 1e18
_GZIP_WINDOW = 31
_STEP_TYPES = ("Pod", "Container", "HTTP", "Plugin", "Suspend")
_DONE = ("Succeeded", "Skipped", "Omitted")
_FRACTION = re.compile(r"([0-9]{1,18})/([0-9]{1,18})")
_LOOP_ITEM = re.compile(r"\(([0-9]+):")


class NodesUnavailableError(Exception):
    def __init__(self, reason: str, explanation: str) -> None:
        super().__init__(explanation)
        self.reason = reason


def read_nodes(status: WorkflowStatus) -> Nodes:
    if status.nodes:
        return status.nodes
    if status.compressed_nodes:
        return _inflate(status.compressed_nodes)
    if status.offload_node_status_version:
        raise NodesUnavailableError("nodes_offloaded", "only Argo Server can reach them")
    return {}


def _inflate(text: str) -> Nodes:
    try:
        inflated = zlib.decompressobj(_GZIP_WINDOW).decompress(
            base64.b64decode(text), MAX_NODES_BYTES + 1
        )
        if len(inflated) > MAX_NODES_BYTES:
            raise NodesUnavailableError("nodes_too_large", f"over {MAX_NODES_BYTES >> 20} MiB")
        if sum(map(inflated.count, b",[{")) > _MAX_NODES_VALUES:
            raise NodesUnavailableError("nodes_too_large", f"over {_MAX_NODES_VALUES} values")
        return msgspec.json.decode(inflated, type=dict[str, Node])
    except (ValueError, zlib.error, msgspec.DecodeError, RecursionError):
        raise NodesUnavailableError("nodes_unreadable", "they are not gzipped JSON") from None


def fraction(text: str) -> tuple[int, int] | None:
    """Read `N/M`, if it is valid."""
    if not (match := _FRACTION.fullmatch(text)):
        return None
    done, total = int(match[1]), int(match[2])
    return (done, total) if total and done <= total else None


def steps_of(nodes: Nodes) -> list[Node]:
    """The other nodes are groups, whose figures repeat their members'."""
    return [node for node in nodes.values() if node.type in _STEP_TYPES]


def running_steps(nodes: Nodes) -> list[Node]:
    running = (step for step in steps_of(nodes) if step.phase == "Running")
    return sorted(running, key=lambda step: (seconds(step.started_at) or 0, step.id))


def whole_meter(stored: str, nodes: Nodes, weight_parameter: str, now: float) -> Meter | None:
    done, total = _weighted(nodes, weight_parameter) or fraction(stored) or _sum(steps_of(nodes))
    if not total:
        return None
    done, total = float(done), float(total)  # a sum of integers may be too large to send
    return Meter(name="steps", source="steps", done=done, total=total, whole=True, time=now)


def step_meters(running: list[Node], now: float) -> dict[str, Meter]:
    """By node id. One that reports for itself comes before one that does not."""
    shown = sorted(running, key=lambda step: _progress(step)[1] == 1)[: MAX_METERS - 1]
    names, meters = short_names(running), {}
    for step in shown:
        done, total = _progress(step)
        meters[step.id] = Meter(
            # The slash keeps a lone report from standing for the whole job.
            name=f"step/{names[step.id]}",
            source="steps" if total == 1 else "report",
            done=float(done),
            total=float(total),
            time=now,
        )
    return meters


def short_names(running: list[Node]) -> dict[str, str]:
    """By node id, and all different."""
    names = {step.id: _short_name(step) for step in running}
    uses = Counter(names.values())
    return {
        step: name if uses[name] == 1 else f"{name}-{step.rpartition('-')[2]}"
        for step, name in names.items()
    }


def _short_name(step: Node) -> str:
    """A loop's step is named with its whole item, which may be long, or private."""
    name = step.display_name or step.id
    if item := _LOOP_ITEM.search(name):
        name = f"{name[: item.end(1)]})"
    return name[:_MAX_NAME_LENGTH]


def _progress(step: Node) -> tuple[int, int]:
    done, total = fraction(step.progress) or (0, 1)
    return (total if step.phase in _DONE else done), total


def _sum(steps: Iterable[Node]) -> tuple[float, float]:
    counts = [_progress(step) for step in steps]
    return sum(done for done, _ in counts), sum(total for _, total in counts)


def _weighted(nodes: Nodes, parameter: str) -> tuple[float, float] | None:
    """Count each piece of work once: not a pod's containers, nor attempts that were retried."""
    if not parameter:
        return None
    retried = {
        child for node in nodes.values() if node.type == "Retry" for child in _retried(node, nodes)
    }
    steps = [it for it in steps_of(nodes) if it.type != "Container" and it.id not in retried]
    given = [_weight(step, parameter) for step in steps]
    weights = [1 if weight is None else weight for weight in given]
    if not any(given):
        return None
    shares = (done / total for done, total in map(_progress, steps))
    return math.fsum(w * s for w, s in zip(weights, shares, strict=True)), math.fsum(weights)


def _retried(retry: Node, nodes: Nodes) -> list[str]:
    earlier = (retry.children or [])[:-1]
    return [it for it in earlier if it in nodes and nodes[it].phase in ("Failed", "Error")]


def _weight(step: Node, name: str) -> float | None:
    parameters = (step.inputs and step.inputs.parameters) or ()
    try:
        weight = float(str(next((it.value for it in parameters if it.name == name), "")))
    except ValueError:
        return None
    return weight if 0 <= weight <= _MAX_WEIGHT else None
