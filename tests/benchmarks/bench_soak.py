"""A million jobs and 30 simulated days: only the history may grow, and all counts must be exact.

An argument gives another number of jobs.
"""

import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from itertools import islice
from pathlib import Path
from statistics import median

from tests.benchmarks.soak.cluster import LONGEST_LIFE, POLL_SECONDS
from tests.benchmarks.soak.driver import Driver
from tests.benchmarks.soak.readers import on_page

FULL_SIZE = 1_000_000
POLLS_A_DAY = 86400 // POLL_SECONDS
RESTARTS = [("kill", "stop", "kill"), ("stop", "kill", "kill")]
"""Those that follow each long lifetime, a poll apart."""
FEWEST_POLLS = 48
FILLING = 0.75
"""The share of a lifetime in which the bounded stores fill. The rest is judged, in two halves.

The last is StatsD's 50,000 departed counters, whose dict doubles once more at the 87,382nd.
"""
ALLOWED_GROWTH = {
    "RSS, kB": (0.02, 1000),
    "Python's blocks": (0.005, 3000),
    "descriptors": (0, 0),
    "threads": (0, 0),
    "state_dir, kB": (0.01, 500),
}
"""A share, or an amount if that is more: a short run is over before Python's own caches fill."""
BETWEEN_PROCESSES = {"RSS, kB": 0.1}
"""Two that hold the same blocks have differed by 6%, in what the allocator had given back."""


def soak(jobs, folder, more_config="", env=None):
    """Print the figures, and return all that is wrong."""
    polls = max(FEWEST_POLLS, round(30 * POLLS_A_DAY * jobs / FULL_SIZE / len(RESTARTS)))
    total = polls * len(RESTARTS)
    arrivals = (jobs * (poll + 1) // total - jobs * poll // total for poll in range(total))
    lifetimes, problems = [], []
    print(f"{'day':>5}", *(f"{name:>16}" for name in ALLOWED_GROWTH))
    with closing(Driver(folder, jobs / FULL_SIZE, more_config, env)) as driver:
        driver.start()
        for restarts in RESTARTS:
            began = time.monotonic()
            lifetimes.append(live(driver, islice(arrivals, polls), min(POLLS_A_DAY, polls // 8)))
            tick_seconds = (time.monotonic() - began) / polls
            problems += losses(driver.look())
            for number, kind in enumerate(restarts, 1):  # each kill falls later in its tick
                problems += (
                    driver.kill(tick_seconds * number / 2) if kind == "kill" else driver.stop()
                )
                driver.start()
                driver.step(0)
        for _ in range(LONGEST_LIFE):
            driver.step(0)
        page = driver.page_when_idle()
        problems += driver.stop()
        print("Medians of the judged halves, in each lifetime:")
        return problems + growth(lifetimes) + miscounts(driver, page, jobs)


def live(driver, arrivals, polls_between_looks):
    samples = []
    for jobs in arrivals:
        samples.append(driver.step(jobs))
        if len(samples) % polls_between_looks == 0:
            driver.look()
            day = driver.cluster.poll / POLLS_A_DAY
            print(f"{day:5.1f}", *(f"{it:16,}" for it in samples[-1].values()), flush=True)
    return samples


def losses(page):
    return [
        f"{it.labels['component']} dropped {it.value:g} as {it.labels['reason']}"
        for it in page.select("jobbus_events_dropped_total")
        if it.labels["reason"] != "superseded"  # a gauge gave way to its newer value
    ]


def growth(lifetimes):
    """A restart hides a leak of memory, and only the whole run shows a slow one of saved state."""
    problems = []
    for name, (share, amount) in ALLOWED_GROWTH.items():
        halves = []
        for samples in lifetimes:
            judged = [sample[name] for sample in samples[round(FILLING * len(samples)) :]]
            halves.append((median(judged[: len(judged) // 2]), median(judged[len(judged) // 2 :])))
        print(f"{name:>16}", *(f"{early:>11,.0f} to {late:<11,.0f}" for early, late in halves))
        spans = [(f"in lifetime {number}", *it, share) for number, it in enumerate(halves, 1)]
        across = halves[0][1], halves[-1][1], BETWEEN_PROCESSES.get(name, share)
        problems += [
            f"{name} grew {span}: {early:,.0f} to {late:,.0f}"
            for span, early, late, allowed in [*spans, ("from lifetime to lifetime", *across)]
            if late - early > max(early * allowed, amount)
        ]
    return problems


def miscounts(driver, page, jobs):
    true, logged = driver.cluster.totals, driver.lines.counters
    kinds = ("submitted", "started", "ended")
    sums = {kind: sum(it for key, it in true.items() if key[0] == kind) for kind in kinds}
    assert sums["submitted"] == sums["ended"] == jobs
    comparisons = {
        "the page": (true, on_page(page)),
        "the JSON lines": [
            Counter({key: it for key, it in counters.items() if key[0] in kinds})
            for counters in (true, logged)
        ],
        "the history": (Counter(ended=jobs), Counter(ended=driver.jobs_in_history())),
        "StatsD": (
            Counter(ended=jobs),
            Counter(ended=driver.statsd.endings + driver.unsent_at_kills),
        ),
    }
    if driver.unsent_at_kills < 0:
        return [f"StatsD was sent {-driver.unsent_at_kills:g} endings that were not saved"]
    print(*(f"{count:,} {kind}" for kind, count in sums.items()), sep=", ")
    print(f"{logged.total() + driver.lines.repeats:,} JSON lines", end=", ")
    print(f"of which {driver.lines.repeats:,} came again after a kill")
    print(f"{driver.unsent_at_kills:,.0f} endings had not reached StatsD at a kill")
    return [
        f"{reader} counted {found[key]:,} of {key}, and not {expected[key]:,}"
        for reader, (expected, found) in comparisons.items()
        for key in sorted(expected | found)
        if expected[key] != found[key]
    ]


if __name__ == "__main__":
    started = time.monotonic()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        wrong = soak(int(sys.argv[1]) if sys.argv[1:] else FULL_SIZE, Path(scratch))
    print(f"{time.monotonic() - started:.0f} s, {sum(os.times()[:4]):.0f} s of CPU")
    sys.exit("\n".join(wrong) or 0)
