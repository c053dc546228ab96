"""How many of 100,000 gauges from `jobbus once --send` a real StatsD server ends up holding."""

import ctypes
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from jobbus.model import NODE_LABELS, Family
from tests.live.statsd import Etsy
from tests.plugins.sinks.statsd.collector import TableCollector
from tests.support.daemon import run_jobbus

GAUGES = 100_000
RUNS = 3
MEMORY = Family("site_memory_bytes", "", (*NODE_LABELS, "job_id"), scope="node")
FLUSH_SECONDS = 10  # the server's default
CLONE_NEWNET = 0x40000000

# Name, scheme, the sink's settings, and the loss that it must stay within.
CASES = [
    ("UDP", "udp", "", 0.01),
    ("UDP, untagged", "udp", "mode: untagged", 0.01),
    ("TCP", "tcp", "", 0),
    ("UDP, unpaced burst", "udp", "max_rate: 1000000000", 1),
]


def enter_private_network():
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET):
        sys.exit(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def send(server, folder, collector, settings, value):
    """Return the share of gauges that the server does not have at `value`, and the seconds."""
    rows = (("alpha", f"gpu{index % 500:03}", str(index)) for index in range(GAUGES))
    collector.gives(MEMORY.table(dict.fromkeys(rows, value)))
    (folder / "bench.yaml").write_text(
        f"collectors: {{tables: }}\nsinks: {{statsd: {{address: '{server.address}', {settings}}}}}"
    )
    began = time.monotonic()
    result = run_jobbus("once", "--send", "-c", "bench.yaml", **collector.options)
    seconds = time.monotonic() - began
    assert result.returncode == 0, result.stderr
    before, held = -1, 0
    while before != held < GAUGES:  # it may still be reading
        gauges = server.gauges()
        before, held = held, sum(MEMORY.name in key and gauges[key] == value for key in gauges)
    return 1 - held / GAUGES, seconds


def measure(scheme, settings):
    """Send to a new server, and again so that its first flush, of all of them, falls within."""
    with tempfile.TemporaryDirectory() as name, closing(Etsy(Path(name), scheme)) as server:
        started, collector = time.monotonic(), TableCollector(Path(name))
        new, seconds = send(server, Path(name), collector, settings, 2**30)
        time.sleep((started - 0.7 * seconds - time.monotonic()) % FLUSH_SECONDS)
        return new, send(server, Path(name), collector, settings, 2**31)[0], seconds


def main():
    enter_private_network()
    print(f"{GAUGES:,} gauges to Etsy's StatsD; the least and the most of {RUNS} runs")
    print(f"{'':20}{'lost, new server':>20}{'lost, across a flush':>24}{'seconds':>14}{'load':>8}")
    missed = []
    for name, scheme, settings, allowed in CASES:
        new, flushing, seconds = zip(*(measure(scheme, settings) for _ in range(RUNS)), strict=True)
        losses = [f"{min(each):.2%} - {max(each):.2%}" for each in (new, flushing)]
        times = f"{min(seconds):.1f} - {max(seconds):.1f}"
        print(f"{name:20}{losses[0]:>20}{losses[1]:>24}{times:>14}{os.getloadavg()[0]:8.1f}")
        if max(*new, *flushing) > allowed:
            missed.append(name)
    if missed:
        sys.exit(f"lost too much: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
