"""Other distributions, installed by pip beside jobbus."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.install.test_install import CHECKOUT, built_wheel, run
from tests.support.daemon import RunningDaemon

GFLOW = CHECKOUT / "plugins" / "jobbus-gflow"
CONFIG = """
state_dir: state
collectors: {host: {}, twin: {}, exits: {}, future: {}}
sinks: {prometheus: {listen: 0}}
"""
PRELUDE = """
from jobbus.model import Snapshot
from jobbus.plugin import *

class Quiet(Collector):
    def collect(self):
        return []

class Needy(ProcessorSettings, frozen=True, kw_only=True):
    required: int

class Everywhere(Processor):
    always_on = True
    settings: Needy
    def process(self, tick):
        return []

class Rival(Snapshot, frozen=True):
    kind = "queue"

class Kindless(Snapshot, frozen=True):
    pass
"""


def hook(name, calls):
    return f"{PRELUDE}\n@hookimpl\ndef register_{name}(register): {calls}"


BROKEN = {
    "missing": ("import no_such_module", "No module named 'no_such_module'"),
    "exits": ("raise SystemExit(3)", "SystemExit(3)"),
    "wordy": (r"raise RuntimeError('one\ntwo')", "one two"),
    "future": ("JOBBUS_API = 99", "written for version 99 of the plugin API"),
    "idle": ("", "it registers nothing"),
    "host": (
        hook("plugins", "register('half', Quiet); register('host', Quiet)"),
        "jobbus already has a collector named 'host'",
    ),
    "twin": (hook("plugins", "register('twin', Quiet)"), "acme already has a collector"),
    "swapped": (hook("plugins", "register(Quiet, 'swapped')"), "takes a name and a class"),
    "needy": (hook("plugins", "register('needy', Everywhere)"), "'required'"),
    "rival": (hook("events", "register(Rival)"), "already an event type named 'queue'"),
    "kindless": (hook("events", "register(Kindless)"), "needs a line `kind"),
}


def wheel_of(folder, name, modules):
    path, info = folder / f"{name}-1-py3-none-any.whl", f"{name}-1.dist-info"
    entries = "".join(f"{each} = {name}_{each}\n" for each in modules)
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/entry_points.txt", f"[jobbus]\n{entries}")
        wheel.writestr(f"{info}/RECORD", "")
        for each, source in modules.items():
            wheel.writestr(f"{name}_{each}.py", source)
    return path


@pytest.fixture
def env(tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "env")
    return tmp_path / "env" / "bin"


def listed(env):
    return [line.split(maxsplit=3) for line in run(env / "jobbus", "plugins").splitlines()]


def test_jobbus_gflow_is_a_wheel_of_its_own(env, tmp_path):
    run(env / "pip", "install", built_wheel(tmp_path), "pytest")
    assert not [row for row in listed(env) if "gflow" in row]
    assert not list(env.parent.rglob("jobbus?gflow*"))

    run(env / "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, GFLOW)
    run(env / "pip", "install", *tmp_path.glob("jobbus_gflow-*.whl"))
    assert ["collector", "gflow", "jobbus-gflow"] in [row[:3] for row in listed(env)]
    example = re.search(r"(?s)```yaml\n(.*?)```", (GFLOW / "README.md").read_text())[1]
    (tmp_path / "example.yaml").write_text(example)
    run(env / "jobbus", "check", "-c", tmp_path / "example.yaml")
    # Without the checkout's settings, only the installed copy can be imported.
    run(env / "pytest", "-c", os.devnull, "-p", "no:cacheprovider", GFLOW / "tests", cwd=tmp_path)


def test_broken_plugins_are_reported_and_stop_nothing_else(env, tmp_path, cleanup):
    zenith = wheel_of(tmp_path, "zenith", {name: source for name, (source, _) in BROKEN.items()})
    acme = wheel_of(tmp_path, "acme", {"twin": BROKEN["twin"][0], "exits": "1 / 0"})
    run(env / "pip", "install", built_wheel(tmp_path), zenith, acme)

    rows = listed(env)
    reasons = {(row[2], row[1]): row[3] for row in rows if row[0] == "broken"}
    assert "ZeroDivisionError" in reasons.pop(("acme", "exits"))
    for name, (_, said) in BROKEN.items():
        assert said in reasons.pop(("zenith", name))
    assert not reasons
    working = {row[1]: row[2] for row in rows if row[0] != "broken"}
    assert (working["host"], working["twin"]) == ("jobbus", "acme")
    assert "zenith" not in working.values()

    (tmp_path / "site.yaml").write_text(CONFIG)
    for name, status in [("check", 2), ("once", 1)]:
        command = [env / "jobbus", name, "-c", "site.yaml"]
        assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == status
    command = [env / "jobbus", "run", "-c", "site.yaml"]
    daemon = RunningDaemon(command, tmp_path / "log", cwd=tmp_path)
    cleanup.callback(daemon.kill)
    expected = {"host": 1, "twin": 1, "exits": 0, "future": 0}
    daemon.wait_for(lambda page: collectors_up(page) == expected)


def collectors_up(page):
    return {it.labels["collector"]: it.value for it in page.select("jobbus_collector_up")}


def test_the_tutorial_word_for_word(tmp_path):
    page = (CHECKOUT / "docs" / "tutorial.md").read_text()
    script, shown = [], []
    for language, block in re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page):
        if language == "sh":
            script.append(block)
        elif language:
            name, source = block.removeprefix("# ").split("\n", 1)
            assert source.count("\n") <= 30, name
            script.append(f"cat >{name} <<'END'\n{block}END\n")
        else:
            shown += block.splitlines()

    variables = os.environ | {"JOBBUS_CLONE": str(CHECKOUT)}
    variables["PATH"] = f"{Path(sys.executable).parent}:{os.defpath}"
    output = run("bash", "-eo", "pipefail", "-c", "".join(script), cwd=tmp_path, env=variables)
    printed = [line.split() for line in output.splitlines()]
    assert shown
    assert [line for line in shown if line.split() not in printed] == []
    assert " 3 passed" in output
