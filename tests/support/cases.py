"""Runs a folder of tests/data/cases through the real collectors and processors."""

import json
import os
import shutil
import time
from contextlib import ExitStack, closing
from pathlib import Path

from jobbus.config import load_config
from jobbus.exposition import Page
from jobbus.runtime.in_memory import in_memory
from tests.support.fake_slurm import FakeSlurm
from tests.support.http_stub import HttpStub
from tests.support.nvml import StandIn
from tests.support.rig import registry_with
from tests.support.samples import Samples
from tests.support.waiting import eventually

CASES = Path(__file__).parents[1] / "data" / "cases"
_WATCH_SECONDS = 0.05


class Case:
    """`poll(2)` has each source answer with its second file, such as `squeue-2.json`."""

    def __init__(self, name, folder, monkeypatch):
        self.folder = shutil.copytree(CASES / name, folder / "case")
        self._stack, self._number = ExitStack(), 1
        self._slurm = FakeSlurm(folder)
        stub = self._stack.enter_context(closing(HttpStub(self._answer)))
        self._nvml = StandIn(folder / "nvml", gpus=0)
        for variable, value in self._nvml.env.items():
            monkeypatch.setenv(variable, value)
        self._set_gpus(install=True)
        for path in filter(
            Path.exists, [self.folder / "settings.json", self.folder / "kubeconfig"]
        ):
            text = path.read_text().replace("DIR", str(self.folder)).replace("URL", stub.url)
            path.write_text(text)
        settings = json.loads((self.folder / "settings.json").read_text()) | {"node": "n1"}
        if "slurm" in settings["collectors"]:
            settings["collectors"]["slurm"]["bin_dir"] = str(self._slurm.folder)
        (folder / "case.yaml").write_text(json.dumps(settings))
        self._logs = sorted(self.folder.glob("*.log"))
        if self._logs:
            self._list_a_job_for_each_log()
        registry = registry_with()
        self._config = load_config(folder / "case.yaml", registry)
        self._loop = self._stack.enter_context(in_memory(self._config, registry, []))

    def poll(self, number=1):
        self._number = number
        if path := self._file("squeue"):
            self._slurm.prints("squeue", path)
        if path := self._file("nodes"):
            self._slurm.prints("scontrol", path)
        self._set_gpus(install=False)
        for entry in self._config.of_role("collector"):
            self._loop.receive_during([self._loop.collectors.runner(entry).poll])
        self._loop.tick()
        assert not self._loop.services.monitor.failing()
        page = Page()
        page.update(self._loop.pipeline.tables())
        return Samples(b"".join(page.blocks().values()))

    def follow_logs(self):
        """Append each log to its job's output in four parts, and return the last page."""
        self.poll()
        for part in (1, 2, 3, 4):
            for number, path in enumerate(self._logs, 1):
                with (self.folder / f"slurm-{number}.out").open("ab") as output:
                    data = path.read_bytes()
                    output.write(data[output.tell() : len(data) * part // 4])
            page = self.poll()
        return page

    def until(self, name, number=1, **labels):
        """Poll until a series is there and above zero, and return the page."""
        return eventually(lambda: (page := self.poll(number)).total(name, **labels) > 0 and page)

    def facts(self, kind):
        services = self._loop.services
        stored = (services.codec.decode(it).event for _, it in services.journal.facts_after(0, -1))
        return [fact for fact in stored if isinstance(fact, kind)]

    def close(self):
        self._stack.close()

    def _list_a_job_for_each_log(self):
        """Each is 55 minutes into a limit of two hours."""
        common = {
            "job_state": ["RUNNING"],
            "batch_flag": True,
            "user_id": os.getuid(),
            "nodes": "n1",
            "start_time": int(time.time()) - 3300,
            "time_limit": 120,
            "current_working_directory": str(self.folder),
        }
        records = [common | {"job_id": number + 1} for number in range(len(self._logs))]
        (self.folder / "squeue.json").write_text(json.dumps({"jobs": records}))
        for record in records:
            (self.folder / f"slurm-{record['job_id']}.out").touch()

    def _file(self, source):
        paths = (self.folder / f"{source}{it}.json" for it in (f"-{self._number}", ""))
        return next(filter(Path.exists, paths), None)

    def _set_gpus(self, install):
        cards = json.loads(path.read_text()) if (path := self._file("gpus")) else []
        if install:
            self._nvml.install(len(cards))
        for index, card in enumerate(cards):
            if instances := card.pop("instances", None):
                self._nvml.partition(index, *instances)
            self._nvml.set(index, **card)

    def _answer(self, request):
        if request.query.get("watch"):  # each ends as expired, so that the next list is asked for
            request.server.stub.closing.wait(_WATCH_SECONDS)
            return request.reply({"type": "ERROR", "object": {"code": 410}})
        return request.reply(json.loads(self._file("api").read_text())[request.route.rstrip("/")])
