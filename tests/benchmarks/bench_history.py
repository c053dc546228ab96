"""Importing a year of a large site's jobs, and asking about them. An argument is their number."""

import random
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from datetime import datetime
from pathlib import Path

from jobbus.jobs import Filters, LiveJobs
from jobbus.jobs.past import PastJobs
from jobbus.storage.history import History, Location
from jobbus.storage.history.schema import AMOUNTS, OUTCOMES
from tests.support.daemon import JOBBUS

JOBS = int(sys.argv[1]) if sys.argv[1:] else 5_000_000
USERS = 2000
YEAR = datetime(2026, 1, 1).timestamp(), datetime(2027, 1, 1).timestamp()
HEADER = "JobID|Cluster|User|Account|Partition|State|ExitCode|Submit|Start|End|ElapsedRaw|AllocTRES|NodeList|JobName"  # noqa: E501
STATES = ["COMPLETED"] * 7 + ["FAILED", "TIMEOUT", "CANCELLED by 1001"]

_SHARE = """CASE WHEN end_time > start_time
    THEN (min(end_time, :until) - max(start_time, :since)) / (end_time - start_time) ELSE 1 END"""
PLAIN_REPORT = f"""SELECT user_name, {", ".join(f"sum({it} * {_SHARE})" for it in AMOUNTS)},
    {", ".join(f"sum(jobs * (outcome = '{it}' AND end_time < :until))" for it in OUTCOMES)}
    FROM runs NOT INDEXED WHERE end_time >= :since AND start_time < :until GROUP BY user_name"""
PLAIN_LAST = """SELECT job_id FROM runs NOT INDEXED WHERE user_name = 'user7'
    ORDER BY end_time DESC, id DESC LIMIT 50"""


def lines():
    """A few users have most jobs. Half of the jobs last under ten minutes, and some for days."""
    dice = random.Random(17)
    yield HEADER + "\n"
    for number in range(JOBS):
        user = int(USERS * dice.random() ** 3)
        seconds = min(7 * 86400, int(dice.lognormvariate(6.4, 2)))
        start = int(YEAR[0] + (YEAR[1] - YEAR[0]) * number / JOBS)
        times = (
            datetime.fromtimestamp(it).isoformat() for it in (start - 60, start, start + seconds)
        )
        gpus, node = dice.choice([0, 0, 1, 4]), dice.randrange(1000)
        held = f"cpu={dice.choice([1, 8, 32])},mem=16G,node=1" + f",gres/gpu={gpus}" * bool(gpus)
        nodes = f"n{node}" if number % 20 else f"n[{node}-{node + 3}]"
        who = f"{number + 1}|lab|user{user}|group{user % 100}|{'gpu' if gpus else 'cpu'}"
        when = f"{'|'.join(times)}|{seconds}"
        yield f"{who}|{dice.choice(STATES)}|0:0|{when}|{held}|{nodes}|job{number % 7}\n"


def timed(work):
    """Give the least of three runs, so with warm caches, and the result."""
    seconds = []
    for _ in range(3):
        began, result = time.perf_counter(), work()
        seconds.append(time.perf_counter() - began)
    return min(seconds), result


def main():
    with tempfile.TemporaryDirectory() as folder:
        listing, database = Path(folder, "listing"), Path(folder, "history.sqlite")
        with listing.open("w") as file:
            file.writelines(lines())
        began = time.perf_counter()
        subprocess.run([*JOBBUS, "import", listing, "--database", database], check=True)
        seconds, used = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
        print(
            f"import: {JOBS / seconds:,.0f} rows a second, "
            f"{JOBS / (used.ru_utime + used.ru_stime):,.0f} a CPU-second; "
            f"peak {used.ru_maxrss / 1000:.0f} MB; {database.stat().st_size / JOBS:.0f} bytes a job"
        )
        live = LiveJobs(past=PastJobs(History(Location(str(database)))))
        # At five in the morning, as for a site that is not in UTC.
        month = {"since": datetime(2026, 6, 1, 5), "until": datetime(2026, 7, 1, 5)}
        month = {name: it.timestamp() for name, it in month.items()}
        with closing(sqlite3.connect(database)) as db:
            plain, sums = timed(lambda: db.execute(PLAIN_REPORT, month).fetchall())
            ours, report = timed(lambda: live.report(["user"], Filters(**month)))
            hours = {row["user"]: row["gpu_hours"] for row in report.rows}
            assert all(abs(hours[user] - gpu / 3600) < 0.001 for user, _, gpu, *_ in sums)
            print(
                f"a month by user: {ours:.3f} s, plain rows {plain:.2f} s: {plain / ours:.0f} times"
            )
            plain, ids = timed(lambda: db.execute(PLAIN_LAST).fetchall())
            ours, page = timed(lambda: live.history(Filters(users=("user7",)), 50))
            assert [(it.id,) for it in page.jobs] == ids
            print(f"the last 50: {ours:.4f} s, plain rows {plain:.2f} s: {plain / ours:.0f} times")
        for by, period in [("user", {}), ("day", month), ("name", month), ("node", month)]:
            seconds, _ = timed(lambda: live.report([by], Filters(**period)))  # noqa: B023
            print(f"a {'month' if period else 'year'} by {by}: {seconds:.2f} s")


if __name__ == "__main__":
    main()
