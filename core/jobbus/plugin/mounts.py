"""Telling local file systems from shared ones without touching them: a dead mount blocks."""

from dataclasses import dataclass
from pathlib import PurePath

import psutil

_NETWORK_TYPES = frozenset(
    "9p afs autofs beegfs ceph cifs dvs fuse gfs2 glusterfs gpfs lustre nfs nfs4 ocfs2 panfs "  # noqa: SIM905
    "pvfs2 smb3 smbfs virtiofs wekafs".split()
)
_LOCAL_FUSE_TYPES = frozenset({"fuse.fuse-overlayfs", "fuse.lxcfs"})


@dataclass(frozen=True)
class Mount:
    path: str
    device: str
    type: str

    @property
    def networked(self) -> bool:
        foreign_fuse = self.type.startswith("fuse.") and self.type not in _LOCAL_FUSE_TYPES
        return foreign_fuse or self.type in _NETWORK_TYPES


def list_mounts() -> list[Mount]:
    """Return the visible mounts: of several on one path, the last."""
    partitions = psutil.disk_partitions(all=True)
    by_path = {each.mountpoint: each for each in partitions}
    return [Mount(path, each.device, each.fstype) for path, each in by_path.items()]


def mount_holding(path: PurePath) -> Mount | None:
    above = [mount for mount in list_mounts() if path.is_relative_to(mount.path)]
    return max(above, key=lambda mount: len(mount.path), default=None)
