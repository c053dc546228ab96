"""Where Slurm, Nomad and Kubernetes put their jobs' cgroups.

They are registered here, since a node runs none of those schedulers' collectors.
"""

import re
from dataclasses import replace

from jobbus.model import Owner
from jobbus.plugin import CgroupLayout, RegisterLayout, hookimpl

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_SLURM_JOB = r"job_(?P<id>[0-9]+)"
_SLURM_SCOPE = r".+\.slice/(?:.+_)?slurmstepd\.scope"
_SLUID = r"(?P<id>s[0-9A-HJKMNP-TV-Z]{13})"
_NOMAD_TASK = rf"(?P<id>{_UUID})\..+"
_POD = rf"pod(?P<id>{_UUID.replace('-[', '[-_][')}|[0-9a-f]{{32}})"
_QOS = "(?:burstable|besteffort)"

_KUBERNETES = tuple(
    replace(
        CgroupLayout.of_expression("kubernetes", expression),
        underscores_are_dashes=True,
        holds_schedulers=True,
    )
    for top, prefix in (("", ""), (r"kubelet(?:\.slice)?/", "kubelet-"))
    for expression in (
        rf"{top}kubepods/{_POD}",
        rf"{top}kubepods/{_QOS}/{_POD}",
        rf"{top}{prefix}kubepods\.slice/{prefix}kubepods-{_POD}\.slice",
        rf"{top}{prefix}kubepods\.slice/{prefix}kubepods-{_QOS}\.slice"
        rf"/{prefix}kubepods-{_QOS}-{_POD}\.slice",
    )
)
_SLURM = tuple(
    replace(CgroupLayout.of_expression("slurm", expression), other_folders="system")
    for expression in (
        rf"slurm(?:_.+)?/uid_[0-9]+/{_SLURM_JOB}",
        rf"{_SLURM_SCOPE}/{_SLURM_JOB}",
        rf"{_SLURM_SCOPE}/{_SLUID}",
    )
)
SCHEDULER_LAYOUTS = (
    *_SLURM,
    CgroupLayout.of_expression("nomad", rf"nomad/{_NOMAD_TASK}"),
    CgroupLayout.of_expression("nomad", rf"nomad\.slice/{_NOMAD_TASK}\.scope"),
    CgroupLayout.of_expression(
        "nomad", rf"nomad\.slice/(?:share|reserve)\.slice/{_NOMAD_TASK}\.scope"
    ),
    *_KUBERNETES,
)


def is_sluid(owner: Owner) -> bool:
    return owner.scheduler == "slurm" and re.fullmatch(_SLUID, owner.key) is not None


@hookimpl
def register_cgroup_layouts(register: RegisterLayout) -> None:
    for layout in SCHEDULER_LAYOUTS:
        register(layout)
