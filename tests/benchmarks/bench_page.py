"""A page of 100,000 series: rendering it again, and scraping it while idle and during a poll."""

import random
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily

from jobbus.exposition import Page
from jobbus.model import Family
from tests.benchmarks.bench_queue import GZIP, start_daemon, total
from tests.benchmarks.big_queue import BigQueue
from tests.benchmarks.meters import wait_until_idle
from tests.support.daemon import JOBBUS, fetch

LABELS = ("cluster", "scheduler", "job_id", "user", "account", "queue")
FAMILIES = [Family(f"figure_{number}", "A figure.", LABELS) for number in range(10)]
JOBS_FOR_THE_SERIES = 40_000
"""Three in ten run, and each of those has seven series."""


def new_tables():
    rows = [
        ("lab", "slurm", str(it), f"user{it % 500}", f"p{it % 60}", "gpu") for it in range(10_000)
    ]
    return [family.table({row: random.random() for row in rows}) for family in FAMILIES]


class Prepared:
    def __init__(self, tables):
        self.families = [
            GaugeMetricFamily(it.family.name, "A figure.", labels=LABELS) for it in tables
        ]
        for family, table in zip(self.families, tables, strict=True):
            for row, value in table.items():
                family.add_metric(row, value)

    def collect(self):
        return self.families


def cpu_of(function, *arguments):
    began = time.process_time()
    function(*arguments)
    return time.process_time() - began


def rendering():
    page, ours, theirs = Page(), [], []
    page.update(new_tables())
    for _ in range(7):
        registry = CollectorRegistry()
        registry.register(Prepared(tables := new_tables()))
        theirs.append(cpu_of(generate_latest, registry))
        ours.append(cpu_of(page.update, tables))
    assert b"".join(page.blocks().values()).count(b"\nfigure_") == 100_000
    theirs, ours = statistics.median(theirs), statistics.median(ours)
    print(f"generate_latest {theirs:.3f} s, jobbus {ours:.3f} s: {theirs / ours:.0f} times faster")


def scrape_times(url, most):
    """Stop early once the page shows a new poll, which changes its size by far more than a tick."""
    times, size = [], len(fetch(url, GZIP)[2])
    while len(times) < most:
        began = time.perf_counter()
        page = fetch(url, GZIP)[2]
        times.append(1000 * (time.perf_counter() - began))
        if abs(len(page) - size) > 2000:
            break
        time.sleep(0.02)
    return times


def scraping(stack):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    queue = BigQueue(folder, JOBS_FOR_THE_SERIES)
    daemon = start_daemon(stack, folder, JOBBUS, "")
    url = f"{daemon.url}/metrics"
    queue.release()
    wait_until_idle(daemon.process)
    figures = {"idle": scrape_times(url, 500), "during polls": []}
    for _ in range(3):
        queue.advance()
        queue.release()
        figures["during polls"] += scrape_times(url, 5000)
        assert total(fetch(url)[2], b"jobbus_jobs_ended_total") == queue.ended
        wait_until_idle(daemon.process)
    series = sum(not line.startswith(b"#") for line in fetch(url)[2].splitlines())
    for name, times in figures.items():
        cuts = statistics.quantiles(times, n=100, method="inclusive")
        print(
            f"{series} series, {name}: {len(times)} scrapes, "
            f"median {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms, worst {max(times):.1f} ms"
        )


def main():
    rendering()
    with ExitStack() as stack:
        scraping(stack)


if __name__ == "__main__":
    main()
