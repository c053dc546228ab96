"""Why a job waits, in plain words."""

import re
from collections.abc import Iterable
from functools import lru_cache

_REASONS = {
    "None": "not looked at yet",
    "Priority": "behind jobs of higher priority",
    "Resources": "next, once enough is free",
    "Dependency": "waiting for another job",
    "DependencyNeverSatisfied": "its dependency has failed, so it will never start",
    "JobHeldUser": "held by its owner",
    "JobHeldAdmin": "held by an administrator",
    "JobHoldMaxRequeue": "held after too many requeues",
    "JobLaunchFailure": "held since it could not be launched",
    "BeginTime": "its begin time has not come",
    "JobArrayTaskLimit": "its array runs as many tasks as it may",
    "ReqNodeNotAvail": "a node that it needs is down or reserved",
    "NodeDown": "a node that it needs is down",
    "Reservation": "waiting for its reservation",
    "Licenses": "waiting for a licence",
    "BadConstraints": "no node fits its constraints",
    "PartitionDown": "its partition is down",
    "PartitionInactive": "its partition is closed",
    "PartitionConfig": "it asks for what its partition does not allow",
    "PartitionNodeLimit": "it asks for more or fewer nodes than its partition allows",
    "PartitionTimeLimit": "it asks for more time than its partition allows",
    "MaxMemPerLimit": "it asks for more memory than its partition allows",
    "InvalidAccount": "its account is not valid",
    "InvalidQOS": "its QOS is not valid",
    "Cleaning": "its last attempt is being cleaned up",
    "Prolog": "the prolog is running",
}
_LIMIT = re.compile(r"(QOS|Assoc(?:iation)?|Max)(?!NotAllowed).+")
_CONDITIONS = {
    "after": "to start",
    "afterany": "to end",
    "afterok": "to succeed",
    "afternotok": "to fail",
    "aftercorr": "to succeed, task by task",
    "afterburstbuffer": "to stage out",
}
_DEPENDENCY = re.compile(r"([a-z]+)(?::([\d_*]+)(?:\+\d+)?)?\((unfulfilled|failed)\)")
_MOST_NAMED = 5


def reason_texts(reasons: Iterable[str]) -> dict[str, str]:
    return {it: text for it in sorted(reasons) if (text := _REASONS.get(it) or _limit(it))}


def _limit(reason: str) -> str:
    if not (match := _LIMIT.fullmatch(reason)):
        return ""
    whose = "account" if match[1].startswith("Assoc") else "QOS"
    if "PerJob" in reason or "PerNode" in reason or reason.startswith("QOSMin"):
        return f"it asks for what its {whose} does not allow"
    return f"at a limit of its {whose}"


@lru_cache(1024)
def dependency(text: str) -> str:
    """Reword `afterok:7(failed),afterany:8_*(unfulfilled)`. Slurm drops those that are met."""
    parts = []
    for kind, job, state in _DEPENDENCY.findall(text):
        what = f"job {job.removesuffix('_*')} {_CONDITIONS.get(kind, kind)}"
        what = "its owner's earlier jobs of this name to end" if kind == "singleton" else what
        parts.append(what + ", which can no longer happen" * (state == "failed"))
    parts.sort(key=lambda it: not it.endswith("happen"))
    more = [f"{len(parts) - _MOST_NAMED:,} more"] * (len(parts) > _MOST_NAMED)
    return ("; or " if "?" in text else "; and ").join(parts[:_MOST_NAMED] + more)
