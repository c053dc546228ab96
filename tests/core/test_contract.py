"""`jobbus.testing`: the built-ins pass it, the tutorial does, and broken plugins do not."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from jobbus.model import Family, HostUsage, JobMeters, Meter, Metrics, Progress
from jobbus.plugin import Collector, Processor, Sink
from jobbus.testing import check_collector, check_declaration, check_processor, check_sink
from tests.support import third_party
from tests.support.daemon import run_jobbus
from tests.support.fake_slurm import FakeSlurm
from tests.support.jobs import job, queue
from tests.support.rig import START, registry_with
from tests.support.usage import placed

TUTORIAL = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text()
COUNT = Family("count", "Help.")


def built_in(role):
    return {name: each.plugin for name, each in registry_with().of_role(role).items()}


def a_short_day():
    def progress(step):
        meter = Meter(
            name="job", source="report", done=step, total=9, whole=True, time=START + 10 * step
        )
        return Progress((JobMeters(scheduler="slurm", job_id="7", meters=(meter,)),))

    running = placed(7, "n1", indexes=(0,), name='odd "name"\n')
    queues = [queue(running, job(8, state)) for state in ("pending", "running", "failed", "failed")]
    return [[jobs, progress(step), HostUsage(cpus=2)] for step, jobs in enumerate(queues, 1)]


def test_every_built_in_describes_itself():
    for installed in registry_with().plugins.values():
        check_declaration(installed.plugin)


def test_built_in_collectors_that_need_no_server(tmp_path):
    settings = {"host": "", "cgroup": f"root: {tmp_path}", "logs": ""}
    settings["slurm"] = f"{{bin_dir: {FakeSlurm(tmp_path).folder}, collect: [jobs, nodes]}}"
    for name, text in settings.items():
        assert check_collector(built_in("collector")[name], text).snapshots


@pytest.mark.parametrize("name", built_in("processor"))
def test_built_in_processors(name):
    settings = "profiles: [gflow, slurm_exporter, overbrainer]" if name == "compat" else ""
    checked = check_processor(built_in("processor")[name], a_short_day(), settings)
    assert [fact.kind for fact in checked.facts] == ["job_started", "job_ended"]


def test_built_in_sinks(tmp_path):
    settings = {
        "prometheus": "listen: 0",
        "json": f"path: {tmp_path}/log",
        "record": f"path: {tmp_path}",
    }
    for name, text in settings.items():
        check_sink(built_in("sink")[name], a_short_day(), text)
    assert "job_ended" in (tmp_path / "log").read_text()


class Forgetful(Processor):
    """Counts in an attribute."""

    inputs, count = (HostUsage,), 0

    def process(self, tick):
        self.count += 1
        yield COUNT.table({(): self.count})


class Repeating(Collector):
    """Gives one series twice."""

    def collect(self):
        yield Metrics((COUNT.table([((), 1), ((), 2)]),))


class Picky(Sink):
    """Cannot take a withdrawal."""

    def write(self, batch):
        for table in batch.tables:
            table.values[0]


@pytest.mark.parametrize(
    ("check", "said"),
    [
        (lambda: check_processor(Forgetful, a_short_day()), "after a restart its tables differ"),
        (lambda: check_collector(Repeating), "appear twice, in count"),
        (lambda: check_sink(Picky, a_short_day()), "a call failed"),
    ],
)
def test_a_plugin_that_breaks_the_contract_fails(check, said):
    with pytest.raises(AssertionError, match=said):
        check()


def test_the_tutorial(tmp_path):
    files = dict(re.findall(r"```python\n# (\S+)\.py\n(.*?)```", TUTORIAL, re.DOTALL))
    assert max(source.count("\n") for source in files.values()) <= 30
    project = tomllib.loads(re.search(r"```toml\n(.*?)```", TUTORIAL, re.DOTALL)[1])["project"]
    env = third_party.install(
        tmp_path,
        **{
            it: f"from {module} import *"
            for it, module in project["entry-points"]["jobbus"].items()
        },
    )
    for name, source in files.items():
        (tmp_path / "site" / f"{name}.py").write_text(source)
    (tmp_path / "site.yaml").write_text(re.search(r"```yml\n(.*?)```", TUTORIAL, re.DOTALL)[1])
    for name in "abc":
        (tmp_path / "spool" / name).mkdir(parents=True)

    result = run_jobbus("once", "--send", "-c", "site.yaml", cwd=tmp_path, env=env)
    assert re.search(r"(?m)^site_spool_files\{.*\} 3$", result.stdout), result.stderr
    assert (tmp_path / "notices.txt").read_text().endswith(" is full\n")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:xdist", "site/test_spool.py"]
    tested = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "3 passed" in tested.stdout, tested.stdout


def test_a_plugin_for_a_later_api_is_reported_and_stops_nothing(tmp_path):
    listing = run_jobbus(
        "plugins", env=third_party.install(tmp_path, future="JOBBUS_API = 2")
    ).stdout
    assert re.search(r"broken +future .*written for version 2 of the plugin API", listing)
    assert re.search(r"collector +slurm", listing)
