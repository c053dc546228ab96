"""The pods that workflows are running, and what each holds."""

import re
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass

import msgspec
from msgspec import Raw

from jobbus.model import GpuGrant, Placement
from jobbus.plugin import Context
from jobbus_plugins.collectors.argo.schema import ARGO, Identified, Pod, PodSpec, Resources
from jobbus_plugins.collectors.argo.steps import fraction

_QUANTITY = re.compile(r"\+?([0-9]{1,20}(?:\.[0-9]{0,20})?(?:[eE][-+]?[0-9]{1,2})?)([A-Za-z]{0,2})")
_FACTORS = (
    {"n": 1e-9, "u": 1e-6, "m": 1e-3, "": 1.0}
    | {letter: 1000.0**power for power, letter in enumerate("kMGTPE", 1)}
    | {f"{letter}i": 1024.0**power for power, letter in enumerate("KMGTPE", 1)}
)
_GPU = re.compile(r"(?:[^/]+/gpu|nvidia\.com/(mig-.+?))(\.shared)?")
_PART_OF_A_GPU = re.compile(r"[^/]+/.*gpu.*")
"""Such as `volcano.sh/vgpu-number` or `aliyun.com/gpu-mem`, whose amounts are not cards."""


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


class Pods:
    """Keeps the pods of running workflows."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._pods: dict[str, RunningPod] = {}

    def put(self, raw: Raw, deleted: bool = False) -> str:
        try:
            pod = msgspec.json.decode(raw, type=Pod)
            key = pod.metadata.key
        except msgspec.ValidationError as error:
            key = msgspec.json.decode(raw, type=Identified).metadata.key
            self._context.log.warning("cannot read the pod %r: %s", key, error)
            self._context.dropped("unreadable_pod")
            pod = None
        with self._lock:
            before = self._pods.pop(key, None)
            if pod and not deleted:
                self._pods[key] = _running(pod, before)
        return key

    def keep_only(self, namespace: str, keys: set[str]) -> None:
        with self._lock:
            for key in self._pods.keys() - keys:
                if not namespace or key.startswith(f"{namespace}/"):
                    del self._pods[key]

    def by_workflow(self) -> dict[str, list[RunningPod]]:
        grouped = defaultdict(list)
        with self._lock:
            for _, pod in sorted(self._pods.items()):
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


def place(pod: Pod) -> Placement:
    held = _held(pod.spec)
    matches = ((_GPU.fullmatch(name), count) for name, count in held.items() if count >= 1)
    gpus = tuple(
        GpuGrant(int(count), it[1] or "", shared=bool(it[2])) for it, count in matches if it
    )
    parts = (name for name in held if _PART_OF_A_GPU.fullmatch(name) and not _GPU.fullmatch(name))
    if pod.spec.resource_claims or any(parts):
        gpus += (GpuGrant(0, shared=True),)
    return Placement(
        pod.spec.node_name,
        (pod.metadata.uid,),
        cpus=round(held["cpu"], 6) if held.get("cpu") else None,
        memory_bytes=round(held["memory"]) if held.get("memory") else None,
        gpus=gpus,
    )


def _held(spec: PodSpec) -> dict[str, float]:
    """As the scheduler books it: init containers take turns, but sidecars stay."""
    sidecars, peak = Counter[str](), Counter[str]()
    for container in spec.init_containers or ():
        if container.restart_policy == "Always":
            sidecars += _requests(container.resources)
        else:
            peak |= sidecars + _requests(container.resources)
    together = sum((_requests(it.resources) for it in spec.containers or ()), sidecars)
    booked = Counter({**(peak | together), **_requests(Resources(spec.resources.requests))})
    booked += _requests(Resources(spec.overhead))
    return {name: billionths / 10**9 for name, billionths in booked.items()}


def _requests(resources: Resources) -> Counter[str]:
    """In billionths, the finest that a quantity can be. A limit stands in for a request."""
    amounts = Counter[str]()
    for name, text in ((resources.limits or {}) | (resources.requests or {})).items():
        if (match := _QUANTITY.fullmatch(text)) and match[2] in _FACTORS:
            amounts[name] = round(float(match[1]) * _FACTORS[match[2]] * 10**9)
    return amounts
