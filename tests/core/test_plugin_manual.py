"""The examples of docs/plugins.md, and what it says of them."""

import json
import re
import sys
import threading
from contextlib import closing
from importlib.metadata import EntryPoint
from pathlib import Path
from types import ModuleType

import pytest
from rich.console import Console

from jobbus.cli.screens.overview import Overview, draw
from jobbus.cli.screens.table import plain_table
from jobbus.config import load_config
from jobbus.jobs import JobQuery, UnknownFlagError
from jobbus.model import JobFigures, JobKey, JobUsage, Queue
from jobbus.model.privacy import Viewer
from jobbus.plugin import Processor
from jobbus.runtime.in_memory import poll_once
from jobbus.testing import check_collector, check_processor
from tests.support.jobs import job, queue
from tests.support.live_jobs import LiveJobsRig
from tests.support.rig import START, registry_with
from tests.support.usage import FakeNode, placed, run

MANUAL = (Path(__file__).parents[2] / "docs" / "plugins.md").read_text()
DEAR = job(1, cpus=64, start_time=START - 200 * 3600)


@pytest.fixture
def manual(monkeypatch):
    modules = []
    for number, source in enumerate(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)):
        modules.append(ModuleType(f"manual_{number}"))
        monkeypatch.setitem(sys.modules, modules[-1].__name__, modules[-1])
        exec(source, vars(modules[-1]))
    return modules


@pytest.fixture
def rig_with(tmp_path, cleanup):
    def make(processor):
        rig = LiveJobsRig(tmp_path, "processors: {own: }", plugins={"own": processor})
        return cleanup.enter_context(closing(rig))

    return make


def test_a_schedulers_plugin_brings_its_cgroup_layout(manual, tmp_path, monkeypatch):
    record = {"id": 7, "owner": "al", "submitted": 5, "started": 6, "cores": 2, "host": "n1"}
    node = {"name": "n1", "cores": 8, "taken": 2, "bytes": 1 << 30}
    reply = json.dumps({"jobs": [record], "nodes": [node]})
    (tmp_path / "batchy").write_text(f"#!/bin/sh\necho '{reply}'")
    (tmp_path / "batchy").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    assert 'state="running"} 1' in check_collector(manual[0].Batchy).page

    (folder := tmp_path / "cgroup/batchy.slice/job-7.scope").mkdir(parents=True)
    (tmp_path / "cgroup/cgroup.controllers").write_text("cpu memory")
    (folder / "cpu.stat").write_text("usage_usec 3000000\n")
    registry = registry_with()
    registry.load(EntryPoint("batchy", "manual_0", "jobbus"))
    (path := tmp_path / "jobbus.yaml").write_text(
        f"node: n1\ncollectors: {{batchy: , cgroup: {{root: {tmp_path}/cgroup}}}}"
    )
    tables = poll_once(threading.Event(), load_config(path, registry), registry).tables
    used = [list(it.items()) for it in tables if it.family.name == "jobbus_job_cpu_seconds_total"]
    assert used == [[(("default", "batchy", "7", "n1"), 3)]]


def test_a_processors_flag_and_figure_show_in_top_at_any_width(manual, rig_with):
    assert check_processor(manual[1].Cost, [[queue(DEAR)]]).results[0].flags == ("over_budget",)
    rig = rig_with(manual[1].Cost)
    rig.tick(queue())
    assert rig.ids(flags=("over_budget",)) == []
    with pytest.raises(UnknownFlagError, match=r"over_budget.*not 'over_bugdet'"):
        rig.ids(flags=("over_bugdet",))
    rig.tick(queue(job(0, cpus=1), DEAR))
    listing = rig.live.jobs(JobQuery())
    assert ([it.id for it in listing.jobs], listing.flags) == (["1", "0"], {"over_budget": 1})
    screens = ["\n".join(map(str, draw(Console(width=it), Overview(listing)))) for it in (40, 200)]
    for screen in [*screens, "\n".join(plain_table(listing.jobs, listing.now))]:
        assert "over budget" in screen
        assert "cost_eur 640" in screen


def test_figures_leave_with_their_snapshot_or_their_processor(manual, rig_with):
    rig = rig_with(manual[1].Cost)
    rig.tick(queue(DEAR))
    rig.tick(queue(job(1, "pending")))
    assert rig.live.job("1").job.figures == {}
    rig.tick(queue(DEAR))
    assert rig.live.job("1").job.figures
    rig.reload("")
    rig.tick()
    assert rig.live.job("1").job.flags == ()


def test_figures_with_no_origin_last_until_the_job_ends_and_can_be_private(rig_with):
    class Lazy(Processor):
        inputs = (JobUsage,)

        def process(self, tick):
            for usage in tick.results(JobUsage):
                if usage.cpu_ratio == 0.25 == tick.usage(usage.job).cpu_ratio:
                    figures = {"by": tick.jobs.get(usage.job).user}
                    yield JobFigures(job=usage.job, figures=figures, private=True)

    rig = rig_with(Lazy)
    node = FakeNode(rig)
    for node.cores["1"] in (1, 1, 4):
        run(rig, [node], queue(placed(1, "n1")))
    shown = [rig.live.job("1", viewer=Viewer(name=it)).job.figures for it in ("alice", "bob")]
    assert shown == [{"by": "alice"}, {}]
    rig.tick(queue(placed(1, "n1", state="completed")))
    assert rig.live.job("1").job.figures == {}


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"job": "1"}, "must be JobKey"),
        ({"flags": "slow"}, "tuple of text"),
        ({"figures": {"x": float("nan")}}, "finite number"),
    ],
)
def test_mistaken_figures_fail_their_processor_alone(rig_with, fields, said):
    class Mistaken(Processor):
        inputs = (Queue,)

        def process(self, tick):
            yield JobFigures(**{"job": JobKey("lab", "slurm", "1")} | fields)

    rig = rig_with(Mistaken)
    rig.tick(queue(job(1)), failing=["own"])
    assert said in rig.monitor.failing()[0].error
    assert rig.ids() == ["1"]
