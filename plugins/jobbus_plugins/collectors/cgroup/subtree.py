"""What cgroup v1 reports only folder by folder: processes and OOM kills."""

from jobbus_plugins.collectors.cgroup.files import entry, read, subfolders

MAX_FOLDERS = 2_000


class Subtree:
    """All that is below one job's folder. It remembers enough to be walked seldom."""

    def __init__(self) -> None:
        self._last_occupied: str | None = None
        self._kills_by_inode: dict[int, int] = {}
        self._kills_of_removed = 0
        self._kills: int | None = None
        self._counted_at: int | None = None

    def has_processes(self, folder: str) -> bool | None:
        if self._last_occupied and read(f"{self._last_occupied}/cgroup.procs"):
            return True
        folders = _descend(folder)
        for each in reversed(folders.values()):  # processes are mostly in the leaves
            if read(f"{each}/cgroup.procs"):
                self._last_occupied = each
                return True
        looked_everywhere = len(folders) <= MAX_FOLDERS and read(f"{folder}/cgroup.procs") == b""
        return False if looked_everywhere else None

    def oom_kills(self, folder: str, machine_kills: int | None) -> int | None:
        """Count them, unless the machine's own count shows that there has been no new one."""
        if machine_kills is None or machine_kills != self._counted_at or self._kills is None:
            self._kills, self._counted_at = self._count_kills(folder), machine_kills
        return self._kills

    def _count_kills(self, folder: str) -> int | None:
        if _own_kills(folder) is None or len(folders := _descend(folder)) > MAX_FOLDERS:
            return None
        # A kill is counted in its victim's folder alone, and the count goes with that folder.
        for inode in self._kills_by_inode.keys() - folders.keys():
            self._kills_of_removed += self._kills_by_inode.pop(inode)
        for inode, each in folders.items():
            if kills := _own_kills(each):
                self._kills_by_inode[inode] = kills
        return self._kills_of_removed + sum(self._kills_by_inode.values())


def _own_kills(folder: str) -> int | None:
    return entry(read(f"{folder}/memory.oom_control"), b"oom_kill")


def _descend(top: str) -> dict[int, str]:
    """List folders by inode, `top` as 0, and stop once there are more than the limit."""
    folders, waiting = {0: top}, [top]
    while waiting:
        for each in subfolders(waiting.pop()):
            folders[each.inode()] = each.path
            waiting.append(each.path)
            if len(folders) > MAX_FOLDERS:
                return folders
    return folders
