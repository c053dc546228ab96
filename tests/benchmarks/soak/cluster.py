"""A busy cluster, poll by poll. Its totals come from each job's plan, not from what is listed."""

import random
from collections import Counter, defaultdict
from itertools import count

from msgspec.structs import replace

from jobbus.model import ArrayTasks, Capacity, GpuGrant, Job, Node, Placement, Queue, Supply
from tests.benchmarks.soak import nodes

START = 1_800_000_000
POLL_SECONDS = 1200
QUEUES = ("batch", "gpu", "short")
OUTCOMES = ["completed"] * 13 + ["failed", "cancelled", "timeout", "oom", "preempted"]
OUTCOMES += ["node_failed", "unknown"]
ARRAY_TASKS = 10
LONGEST_LIFE = 7
"""In polls, from a job's submission to its last record."""


def time_of(poll):
    return START + poll * POLL_SECONDS


def poll_after(moment):
    return -((START - moment) // POLL_SECONDS)


class Cluster:
    def __init__(self):
        self.totals = Counter()
        """By what is counted, and then its labels."""
        self.poll = 0
        self._random = random.Random(1)
        self._ids = count(1)
        self._records = defaultdict(list)

    def snapshots(self):
        """Return the present poll's, each with its node."""
        jobs = tuple(self._records.pop(self.poll, ()))
        measured = nodes.present(self.poll, LONGEST_LIFE)
        offer = {"available": True, "cpus": Supply(256, 64), "memory_bytes": Supply(1 << 40)}
        # The scheduler lists a node for a while after it has fallen silent.
        names = [*nodes.UNMEASURED, *nodes.present(self.poll, LONGEST_LIFE + 4)]
        listed = tuple(Node(name=name, **offer) for name in names)
        return [
            ("hub", Queue(scheduler="slurm", jobs=jobs, queues=QUEUES)),
            ("hub", Capacity(scheduler="slurm", nodes=listed)),
            *nodes.reports(measured, jobs, time_of(self.poll)),
        ]

    def advance(self, jobs):
        """Go to the next poll, with that many more jobs submitted on the way."""
        self.poll += 1
        while jobs:
            number = next(self._ids)
            job = Job(
                id=str(number),
                state="pending",
                name=f"experiment-{number}" if number % 20 else "nightly",
                user=f"user{number // 20}",
                account=f"account{number % 7}",
                queue=self._random.choice(QUEUES),
                submit_time=float(time_of(self.poll) - self._random.randrange(POLL_SECONDS)),
                time_limit=3000.0,
                cpus=2.0,
                gpus=int(number % 9 == 0),
                memory_bytes=1 << 30,
            )
            if jobs >= ARRAY_TASKS and self._random.random() < 0.04:
                self._plan_array(job)
                jobs -= ARRAY_TASKS
            else:
                self._plan_job(job)
                jobs -= 1

    def _plan_job(self, job):
        self.totals["submitted", job.queue] += 1
        start = int(job.submit_time) + self._random.randrange(1, 600)
        self._list(job, self.poll, poll_after(start))
        chance = self._random.random()
        if chance < 0.03:
            self._end(job, start, "cancelled")
        elif chance < 0.08:
            self._run_twice(job, start)
        else:
            self._run(job, start)

    def _plan_array(self, job):
        """Its tasks start in order. Now and then the last three are cancelled as they wait."""
        self.totals["submitted", job.queue] += ARRAY_TASKS
        starts = [int(job.submit_time) + 150 * (index + 1) for index in range(ARRAY_TASKS)]
        running = ARRAY_TASKS - 3 * (self._random.random() < 0.2)
        starts[running:] = [starts[-1]] * (ARRAY_TASKS - running)

        def group(first):
            tasks = ArrayTasks(job.id, ((first, ARRAY_TASKS - 1),), grouped=True)
            return replace(job, id=f"{job.id}_[{first}-{ARRAY_TASKS - 1}]", array=tasks)

        for poll in range(self.poll, poll_after(starts[-1])):
            self._list(group(sum(start <= time_of(poll) for start in starts)), poll, poll + 1)
        for index, start in enumerate(starts[:running]):
            task = ArrayTasks(job.id, ((index, index),))
            self._run(replace(job, id=f"{job.id}_{index}", array=task), start)
        if running < ARRAY_TASKS:
            self._end(group(running), starts[-1], "cancelled")

    def _run_twice(self, job, start):
        """It is requeued just after a poll, since no later record says when that was."""
        requeued = time_of(poll_after(start))
        self._start(job, start, requeued, listed_until=poll_after(start) + 1)
        again = replace(job, attempt=1, submit_time=float(requeued))
        start = requeued + self._random.randrange(1, 1500)
        self._list(again, poll_after(requeued) + 1, poll_after(start))
        self._run(again, start)

    def _run(self, job, start):
        outcome = self._random.choice(OUTCOMES)
        if outcome == "unknown":  # it is seen once, and then the scheduler forgets it
            seen = poll_after(start)
            self._start(job, start, time_of(seen), listed_until=seen + 1)
            self.totals["ended", job.queue, outcome] += 1
        else:
            end = start + self._random.randrange(1, 3000 if self._random.random() < 0.1 else 900)
            self._end(self._start(job, start, end, poll_after(end)), end, outcome)

    def _start(self, job, start, end, listed_until):
        first = poll_after(start)
        measured = self._random.random() < 0.54
        node = nodes.newest(self.poll) if measured else self._random.choice(nodes.UNMEASURED)
        grants = (GpuGrant(1, indexes=(self._random.randrange(nodes.GPUS),)),) if job.gpus else ()
        place = Placement(node, (job.id,), job.cpus, job.memory_bytes, grants)
        running = replace(job, state="running", start_time=float(start), placements=(place,))
        self._list(running, first, listed_until)
        self.totals["started", job.queue] += 1
        self.totals["waited", job.queue] += start - job.submit_time
        self.totals["gpu_seconds", job.account] += job.gpus * (end - start)
        return running

    def _end(self, job, end, outcome):
        ended = replace(job, state="ended", end_time=float(end), outcome=outcome)
        self._list(ended, poll_after(end), poll_after(end) + self._random.choice((1, 1, 2)))
        self.totals["ended", job.queue, outcome] += job.tasks

    def _list(self, record, first_poll, until_poll):
        for poll in range(first_poll, until_poll):
            self._records[poll].append(record)
