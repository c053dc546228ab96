import shutil
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support", "tests.live")

from tests.support.daemon import JOBBUS, RunningDaemon  # noqa: E402 - after the line above
from tests.support.http_stub import HttpStub  # noqa: E402
from tests.support.nvml import StandIn  # noqa: E402
from tests.support.rig import PluginBench, Rig  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs ../shared/data, which holds other people's files and is not distributed")
    return SHARED_DATA


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def make_rig(tmp_path, cleanup):
    return lambda *args, **options: cleanup.enter_context(closing(Rig(tmp_path, *args, **options)))


@pytest.fixture
def rig(make_rig):
    return make_rig()


@pytest.fixture
def open_plugin(cleanup):
    return lambda *args, **options: cleanup.enter_context(closing(PluginBench(*args, **options)))


@pytest.fixture
def http_stub(cleanup):
    return lambda *args, **options: cleanup.enter_context(closing(HttpStub(*args, **options)))


@pytest.fixture
def nvml(tmp_path, monkeypatch):
    """Two idle pretend GPUs, for this process's children."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler, `cc`, to build the stand-in for NVML")
    stand_in = StandIn(tmp_path / "nvml")
    for name, value in stand_in.env.items():
        monkeypatch.setenv(name, value)
    return stand_in


@pytest.fixture
def start_daemon(tmp_path, cleanup):
    """Run `jobbus run` in `tmp_path`, with its state there."""

    def start(config, name="jobbus", **options):
        (tmp_path / f"{name}.yaml").write_text(f"state_dir: {name}-state\n{config}")
        options = {"cwd": tmp_path, "stdout": subprocess.DEVNULL} | options
        command = [*JOBBUS, "run", "-c", f"{name}.yaml"]
        daemon = RunningDaemon(command, tmp_path / f"{name}.log", **options)
        cleanup.callback(daemon.kill)
        return daemon

    return start
