"""Names that the core and the built-in plugins must read alike."""

from collections.abc import Container, Iterable

from jobbus.model.resources import Capacity

WHOLE_JOB_METER = "job"
"""What a report that names no meter is about."""

GENERIC_JOB_NAMES = (
    *("wrap", "sbatch", "srun", "salloc", "interactive", "bash", "sh", "zsh", "python*"),
    *("job", "job.sh", "run", "run.sh", "script.sh", "submit*", "test", "*jupyter*", "sys/*"),
)
"""Patterns of names that say nothing of what a job does."""


class NodeNames:
    """Matches a scheduler's names for its nodes with those that daemons on them report under."""

    def __init__(self, capacities: Iterable[Capacity]) -> None:
        self._hosts = {node.name: node.host for it in capacities for node in it.nodes if node.host}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NodeNames) and self._hosts == other._hosts

    def among(self, reporting: Container[str], node: str) -> str:
        """Try its own name and then its host's, in full and short. With no match, return `node`."""
        for name in (node, self._hosts.get(node, node)):
            for spelling in (name, name.partition(".")[0]):
                if spelling in reporting:
                    return spelling
        return node
