"""Starting, feeding, measuring and stopping the process under test."""

import json
import re
import sys
import time
from multiprocessing import Pipe
from pathlib import Path

import psutil
from msgspec.structs import replace

from jobbus.transport.codec import Codec, EnvelopeFactory
from tests.benchmarks.soak.cluster import POLL_SECONDS, Cluster, time_of
from tests.benchmarks.soak.readers import LogReader, StatsdReader
from tests.support.daemon import RunningDaemon, fetch, run_jobbus
from tests.support.rig import registry_with

_CHECKOUT = Path(__file__).parents[3]
_PATIENCE_SECONDS = 300


class Driver:
    def __init__(self, folder, scale, more_config="", env=None):
        self.cluster = Cluster()
        self.statsd, self.lines = StatsdReader(), LogReader(folder / "events.jsonl")
        self.unsent_at_kills = 0
        """Endings that were saved, and had not reached StatsD, when the process was killed."""
        self._folder, self._scale, self._env = folder, scale, env
        self._codec = Codec(registry_with().events)
        self._poll = self._encoded_poll()
        self._hub = None
        self._killed = False
        (folder / "soak.yaml").write_text(
            f"cluster: lab\nnode: hub\nstate_dir: {folder}/state\n{more_config}\nsinks:\n"
            "  prometheus: {listen: '127.0.0.1:0'}\n  web: {listen: '127.0.0.1:0'}\n"
            f"  statsd: {{address: '{self.statsd.address}'}}\n"
            f"  json: {{path: {folder}/events.jsonl}}\n"
        )

    def start(self):
        self._pipe, far_end = Pipe()
        arguments = [self._folder / "soak.yaml", far_end.fileno(), self._scale, self._poll[0]]
        with far_end:
            self._hub = RunningDaemon(
                [sys.executable, "-m", "tests.benchmarks.soak.hub", *map(str, arguments)],
                self._folder / "hub.log",
                cwd=_CHECKOUT,
                env=self._env,
                pass_fds=[far_end.fileno()],
            )
        page = self._hub.wait_for(lambda page: page.select("jobbus_build_info"))
        if self._killed:
            self.unsent_at_kills = page.total("jobbus_jobs_ended_total") - self.statsd.endings
        self._statsd_thread = self.statsd.follow()

    def step(self, jobs):
        """Hand a poll in, make the next meanwhile, and return what the process then holds."""
        self._pipe.send(self._poll)
        self.cluster.advance(jobs)
        self._poll = self._encoded_poll()
        assert self._pipe.poll(_PATIENCE_SECONDS), self._hub.log
        objects, process = self._pipe.recv(), psutil.Process(self._hub.process.pid)
        files = (it for it in self._folder.glob("state/*") if not it.name.startswith("history"))
        return {
            "RSS, kB": process.memory_info().rss // 1000,
            "Python's blocks": objects,
            "descriptors": process.num_fds(),
            "threads": process.num_threads(),
            "state_dir, kB": sum(it.stat().st_size for it in files) // 1000,
        }

    def look(self):
        """Do as a day's visitors do, and return the page."""
        self.lines.catch_up()
        api = re.search(r"the page is at (\S+)", self._hub.log)[1] + "api/v1"
        jobs = json.loads(fetch(f"{api}/jobs?limit=50")[2])["jobs"]
        for path in ("events?after=-20", "health", *(f"jobs/{it['id']}" for it in jobs[:1])):
            assert fetch(f"{api}/{path}")[0] in (200, 404), path  # a job can be forgotten by now
        return self._hub.scrape()

    def jobs_in_history(self):
        database = self._folder / "state/history.sqlite"
        options = ["--by", "cluster", "--since", "2001-01-01", "--until", "2100-01-01", "--json"]
        (row,) = json.loads(run_jobbus("report", "--database", database, *options).stdout)["rows"]
        return row["jobs"]

    def page_when_idle(self):
        return self._hub.wait_for(lambda page: not page.total("jobbus_jobs"))

    def kill(self, after):
        """Do so `after` seconds into a poll, which the next process is then given again."""
        self._pipe.send(self._poll)
        time.sleep(after)
        self._hub.kill()
        return self._ended(killed=True)

    def stop(self):
        self._pipe.send(None)
        assert self._hub.process.wait(_PATIENCE_SECONDS) == 0, self._hub.log
        return self._ended(killed=False)

    def _ended(self, killed):
        """Return what it has complained of."""
        self._killed = killed
        self._pipe.close()
        self._statsd_thread.join()
        self.lines.finish()
        return re.findall(r"(?m)^\S+ \S+ ((?:WARNING|ERROR) .*)", self._hub.log)

    def close(self):
        if self._hub:
            self._hub.kill()
        self.statsd.close()

    def _encoded_poll(self):
        now, frames = float(time_of(self.cluster.poll)), []
        stampers = {}
        for node, event in self.cluster.snapshots():
            envelopes = stampers.get(node) or stampers.setdefault(node, EnvelopeFactory(node))
            envelope = envelopes.stamp(event, "lab", event.kind, ttl=1.5 * POLL_SECONDS)
            frames.append(self._codec.encode(replace(envelope, time=now, relayed=node != "hub")))
        return now, frames
