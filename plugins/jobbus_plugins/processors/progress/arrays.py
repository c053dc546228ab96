"""An array as a job of its own, whose steps are its tasks."""

from collections import defaultdict

from jobbus.model import POLLS_UNTIL_GONE, Envelope, IndexRanges, JobMeters, Meter, Queue
from jobbus.model.ranges import count_indexes, merge_indexes
from jobbus.plugin import State


def array_meters(snapshot: Envelope[Queue], state: State) -> tuple[list[JobMeters], list[str]]:
    """Give a meter to each array that has begun. A task that has left the queue is done.

    Also name the arrays that have left it, since an array has no ending of its own.
    """
    ever_seen = state.mapping(f"array tasks {snapshot.key}", IndexRanges)
    listed: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
    unfinished: defaultdict[str, int] = defaultdict(int)
    running, truncated = set(), set()
    for job in snapshot.event.jobs:
        if array := job.array:
            listed[array.id] += array.indexes
            if job.state != "ended":
                unfinished[array.id] += count_indexes(array.indexes)
            if job.active:
                running.add(array.id)
            if array.truncated:
                truncated.add(array.id)
    absences = state.mapping(f"array absences {snapshot.key}", int)
    for array_id in ever_seen:
        if array_id in listed:
            absences.pop(array_id, None)
        else:
            absences[array_id] = absences.get(array_id, 0) + 1
    departed = [each for each, polls in absences.items() if polls >= POLLS_UNTIL_GONE]
    for array_id in departed:
        del ever_seen[array_id], absences[array_id]

    meters = []
    for array_id, indexes in listed.items():
        ever_seen[array_id] = merge_indexes(ever_seen.get(array_id, ()), indexes)
        total, left = count_indexes(ever_seen[array_id]), unfinished[array_id]
        if left and (left < total or array_id in running) and array_id not in truncated:
            tasks = Meter(
                name="tasks",
                source="steps",
                done=total - left,
                total=total,
                whole=True,
                time=snapshot.time,
            )
            meters.append(
                JobMeters(scheduler=snapshot.event.scheduler, job_id=array_id, meters=(tasks,))
            )
    return meters, departed
