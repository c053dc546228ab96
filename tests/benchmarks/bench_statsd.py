"""How many of 100,000 gauges a real StatsD server ends up holding."""

import os
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from jobbus.model import NODE_LABELS, Family
from tests.live.network import private_network
from tests.live.statsd import Etsy
from tests.plugins.sinks.statsd.collector import TableCollector
from tests.support.daemon import JOBBUS, RunningDaemon, run_jobbus

GAUGES = 100_000
RUNS = 3
MEMORY = Family("site_memory_bytes", "", (*NODE_LABELS, "job_id"), scope="node")
FLUSH_SECONDS = 10  # the server's default

DAEMON_SECONDS = 12  # past its first refresh, and short of its second
UNPACED = "max_rate: 1000000000"


def once(collector):
    result = run_jobbus("once", "--send", "-c", "bench.yaml", **collector.options)
    assert result.returncode == 0, result.stderr


def with_one_refresh(collector):
    log = collector.options["cwd"] / "jobbus.log"
    daemon = RunningDaemon([*JOBBUS, "run", "-c", "bench.yaml"], log, **collector.options)
    time.sleep(DAEMON_SECONDS)
    assert daemon.stop() == 0, daemon.log


# Name, scheme, the sink's settings, how the second round is sent, and each round's allowed loss.
CASES = [
    ("UDP", "udp", "", once, (0.01, 1)),
    ("UDP, untagged, daemon", "udp", "mode: untagged", with_one_refresh, (0.01, 0.01)),
    ("TCP", "tcp", "", once, (0, 0)),
    ("UDP, unpaced burst", "udp", UNPACED, once, (1, 1)),
]


def gauges_at(value):
    rows = (("alpha", f"gpu{index % 500:03}", str(index)) for index in range(GAUGES))
    return MEMORY.table(dict.fromkeys(rows, value))


def loss(server, value):
    before, held = -1, 0
    while before != held < GAUGES:  # it may still be reading
        gauges = server.gauges()
        before, held = held, sum(MEMORY.name in key and gauges[key] == value for key in gauges)
    return 1 - held / GAUGES


def measure(scheme, settings, send_again):
    """Send to a new server; then new values, timed so that it flushes all its keys meanwhile."""
    with tempfile.TemporaryDirectory() as name, closing(Etsy(Path(name), scheme)) as server:
        started, collector = time.monotonic(), TableCollector(Path(name))
        Path(name, "bench.yaml").write_text(
            "state_dir: state\ncollectors: {tables: }\n"
            f"sinks: {{statsd: {{address: '{server.address}', {settings}}}}}"
        )
        collector.gives(gauges_at(2**30))
        began = time.monotonic()
        once(collector)
        seconds = time.monotonic() - began
        first = loss(server, 2**30)
        collector.gives(gauges_at(2**31))
        time.sleep((started - 0.7 * seconds - time.monotonic()) % FLUSH_SECONDS)
        send_again(collector)
        return first, loss(server, 2**31), seconds


@private_network()
def main():
    print(f"{GAUGES:,} gauges to Etsy's StatsD; the least and the most of {RUNS} runs")
    print(f"{'':22}{'lost, new server':>18}{'lost, across a flush':>24}{'seconds':>14}{'load':>8}")
    missed = []
    for name, scheme, settings, send_again, allowed in CASES:
        runs = [measure(scheme, settings, send_again) for _ in range(RUNS)]
        first, second, seconds = zip(*runs, strict=True)
        losses = [f"{min(each):.2%} - {max(each):.2%}" for each in (first, second)]
        times = f"{min(seconds):.1f} - {max(seconds):.1f}"
        print(f"{name:22}{losses[0]:>18}{losses[1]:>24}{times:>14}{os.getloadavg()[0]:8.1f}")
        if max(first) > allowed[0] or max(second) > allowed[1]:
            missed.append(name)
    if missed:
        sys.exit(f"lost too much: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
