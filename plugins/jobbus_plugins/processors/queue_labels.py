"""The `queue` label of jobs that wait in several queues, whose lists users choose freely."""

from collections.abc import Iterable

from jobbus.plugin import State

_MAX_LISTS = 32
_MAX_LISTS_PER_USER = 2
OTHER_LISTS = "(several)"


class QueueLabels:
    """Gives a few lists a label of their own, for good. No one user can take them all."""

    def __init__(self, state: State) -> None:
        self._first_users = state.mapping("queue lists", str)

    def admit(self, wanted: Iterable[tuple[str, str]]) -> None:
        """Take queues, each with a user who is in it. An unknown user has no quota."""
        for queue, user in dict.fromkeys(wanted):
            label, users = _sorted(queue), self._first_users
            if "," not in label or label in users or len(users) >= _MAX_LISTS:
                continue
            if not user or list(users.values()).count(user) < _MAX_LISTS_PER_USER:
                users[label] = user

    def of(self, queue: str) -> str:
        label = _sorted(queue)
        return label if "," not in label or label in self._first_users else OTHER_LISTS


def _sorted(queue: str) -> str:
    return ",".join(sorted(set(queue.split(",")))) if "," in queue else queue
