import os
import subprocess
import sys
from importlib.metadata import version

import pytest

from tests.support import third_party
from tests.support.daemon import read_json_lines, run_jobbus
from tests.support.fake_slurm import FakeSlurm
from tests.support.samples import Samples


@pytest.fixture
def jobbus(tmp_path):
    def run(command, config, *options):
        (tmp_path / "site.yaml").write_text(config)
        return run_jobbus(command, "-c", "site.yaml", *options, cwd=tmp_path)

    return run


def test_version():
    assert run_jobbus("--version").stdout == f"jobbus {version('jobbus')}\n"


def test_with_no_file_it_uses_what_it_finds_and_says_so(tmp_path):
    slurm = FakeSlurm(tmp_path)
    env = {"PATH": f"{slurm.folder}:{os.defpath}", "XDG_STATE_HOME": str(tmp_path / "state")}
    result = run_jobbus("once", env=env)
    assert result.returncode == 0, result.stderr
    assert f"found {slurm.folder}/squeue" in result.stderr
    page = Samples(result.stdout)
    assert 0 <= page.value("jobbus_host_cpu_utilization_ratio") <= 1
    assert page.total("jobbus_jobs", state="running") > 0
    assert not (tmp_path / "state").exists()


def test_once_exits_1_if_a_collector_failed_and_prints_the_rest(jobbus):
    result = jobbus("once", "collectors: {host: , slurm: {bin_dir: nowhere}}")
    assert result.returncode == 1
    assert "squeue was not found" in result.stderr
    page = Samples(result.stdout)
    assert page.value("jobbus_collector_up", collector="slurm") == 0
    assert page.value("jobbus_host_cpus") > 0


def test_once_feeds_sinks_only_with_send(jobbus, tmp_path):
    config = "collectors: {host: }\nsinks: {json: {path: out.jsonl, snapshots: true}}"
    assert jobbus("once", config).returncode == 0
    assert not (tmp_path / "out.jsonl").exists()
    assert jobbus("once", config, "--send").returncode == 0
    assert "host" in [line["type"] for line in read_json_lines(tmp_path / "out.jsonl")]


@pytest.mark.parametrize("command", ["run", "once", "check"])
def test_a_wrong_setting_exits_2_with_one_line(jobbus, command):
    result = jobbus(command, "sinks:\n  json:\n    pth: x")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == (
        "Error: site.yaml:3: sinks.json.pth: unknown setting; did you mean `path`?\n"
    )


def test_check_contacts_nothing(jobbus):
    result = jobbus("check", "collectors: {slurm: {bin_dir: nowhere}}\nsinks: {prometheus: }")
    assert (result.returncode, result.stderr) == (0, "")
    assert "collectors: slurm" in result.stdout


def test_plugins_lists_the_working_and_the_broken(tmp_path):
    clash = (
        "from jobbus.plugin import Sink, hookimpl\n"
        "class Mine(Sink):\n    def write(self, batch): pass\n"
        "@hookimpl\ndef register_plugins(register): register('json', Mine)"
    )
    env = third_party.install(tmp_path, broken="1 / 0", clash=clash)
    lines = [" ".join(line.split()) for line in run_jobbus("plugins", env=env).stdout.splitlines()]
    assert any(line.startswith("sink json jobbus ") for line in lines)
    assert any(line.startswith("broken broken") and "ZeroDivisionError" in line for line in lines)
    assert any(line.startswith("broken clash") and "already has a sink" in line for line in lines)


def test_check_warns_of_a_pattern_that_fits_nothing(jobbus):
    result = jobbus("check", "sinks: {json: {include: [job_end, job_s*]}}")
    assert result.returncode == 0
    assert (
        "`job_end` fits no declared family or event type; did you mean `job_ended`" in result.stderr
    )
    assert "job_s*" not in result.stderr


def test_loading_every_plugin_leaves_the_http_client_unloaded():
    script = (
        "import sys, jobbus.cli, jobbus.plugin.discovery as it;"
        "assert not it.discover().broken; print('urllib3' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], timeout=60) == b"False\n"


def test_built_in_plugins_that_the_file_does_not_name_are_not_imported(tmp_path):
    (tmp_path / "site.yaml").write_text("collectors: {host: }")
    script = "import sys, pathlib; from jobbus.cli.shared import configure;"
    script += "configure(pathlib.Path('site.yaml')); print(*sys.modules)"
    modules = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, text=True
    ).split()
    assert "jobbus_plugins.collectors.host" in modules
    assert "jobbus_plugins.collectors.slurm" not in modules
