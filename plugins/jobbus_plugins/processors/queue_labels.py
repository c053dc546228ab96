"""The `queue` label of jobs that wait in several queues, whose lists users choose freely."""

from collections.abc import Iterable

MAX_LISTS = 8
OTHER_LISTS = "(several)"


def queue_labels(queues: Iterable[str]) -> dict[str, str]:
    """Give each its label. `b,a` is `a,b`, and only the first few lists have one of their own."""
    labels: dict[str, str] = {}
    lists: set[str] = set()
    for queue in dict.fromkeys(queues):
        label = ",".join(sorted(set(queue.split(","))))
        if "," in label and len(lists) < MAX_LISTS:
            lists.add(label)
        labels[queue] = label if "," not in label or label in lists else OTHER_LISTS
    return labels
