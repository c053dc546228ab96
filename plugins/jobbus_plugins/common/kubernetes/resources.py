"""What a pod holds, as the scheduler books it."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from jobbus.model import GpuGrant, Job, Placement
from jobbus_plugins.common.kubernetes.schema import Pod, PodSpec, Resources

_QUANTITY = re.compile(r"\+?([0-9]{1,20}(?:\.[0-9]{0,20})?(?:[eE][-+]?[0-9]{1,2})?)([A-Za-z]{0,2})")
_FACTORS = (
    {"n": 1e-9, "u": 1e-6, "m": 1e-3, "": 1.0}
    | {letter: 1000.0**power for power, letter in enumerate("kMGTPE", 1)}
    | {f"{letter}i": 1024.0**power for power, letter in enumerate("KMGTPE", 1)}
)
_GPU = re.compile(r"(?:[^/]+/gpu|nvidia\.com/(mig-.+?))(\.shared)?")
_PART_OF_A_GPU = re.compile(r"[^/]+/.*gpu.*")
"""Such as `volcano.sh/vgpu-number` or `aliyun.com/gpu-mem`, whose amounts are not cards."""


def place(pod: Pod) -> Placement:
    return _placement(
        pod.spec.node_name, (pod.metadata.uid,), _held(pod.spec), bool(pod.spec.resource_claims)
    )


def offered(node: str, allocatable: dict[str, str]) -> Placement:
    """Give all that a node has for pods."""
    amounts = _requests(Resources(allocatable))
    return _placement(node, (), {name: it / 10**9 for name, it in amounts.items()}, False)


def holding(job: Job, placements: Sequence[Placement]) -> Job:
    return replace(
        job,
        placements=tuple(placements),
        cpus=round(sum(each.cpus or 0 for each in placements), 6) or None,
        memory_bytes=sum(each.memory_bytes or 0 for each in placements) or None,
        gpus=sum(grant.count for each in placements for grant in each.gpus),
    )


def _placement(
    node: str, keys: tuple[str, ...], held: Mapping[str, float], has_claims: bool
) -> Placement:
    matches = ((_GPU.fullmatch(name), count) for name, count in held.items() if count >= 1)
    gpus = tuple(
        GpuGrant(int(count), it[1] or "", shared=bool(it[2])) for it, count in matches if it
    )
    parts = (name for name in held if _PART_OF_A_GPU.fullmatch(name) and not _GPU.fullmatch(name))
    if has_claims or any(parts):
        gpus += (GpuGrant(0, shared=True),)
    return Placement(
        node,
        keys,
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
