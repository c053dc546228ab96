"""The real command, the real binding, and the stand-in library."""

import contextlib
import os

import psutil
import pytest

from jobbus_plugins.collectors.nvml import NvmlCollector
from tests.support.daemon import run_jobbus
from tests.support.nvml import GIB, HANG
from tests.support.samples import Samples
from tests.support.waiting import eventually


def test_once_finds_the_gpus_with_no_configuration_and_shows_their_figures(nvml, tmp_path):
    nvml.set(1, utilization=80, memory_used=3 * GIB, processes={os.getpid(): GIB}, throttle=0x44)
    nvml.set(1, temperature=71, power=312_500, ecc_corrected=7, gpm=1, sm_activity=45)
    result = run_jobbus("once", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    page = Samples(result.stdout)
    expected = {
        "up": 1,
        "utilization_ratio": 0.8,
        "sm_activity_ratio": 0.45,
        "memory_used_bytes": 3 * GIB,
        "memory_total_bytes": 80 * GIB,
        "temperature_celsius": 71,
        "power_watts": 312.5,
        "power_limit_watts": 400,
        "energy_joules_total": 5000,
        "processes": 1,
    }
    found = {name: round(page.value(f"jobbus_gpu_{name}", uuid="GPU-1"), 6) for name in expected}
    assert found == expected
    assert page.by("reason", "jobbus_gpu_throttled") == {"power_cap": 1, "thermal": 1}
    assert page.by("type", "jobbus_gpu_ecc_errors_total") == {"corrected": 7}
    assert page.value("jobbus_gpu_info", uuid="GPU-1", index="1", name="NVIDIA A100-SXM4-80GB")
    assert page.value("jobbus_gpu_utilization_ratio", uuid="GPU-0") == 0
    assert page.value("jobbus_gpu_sm_activity_ratio", uuid="GPU-0") is None


@pytest.mark.skipif(NvmlCollector.detect(), reason="this machine has an NVIDIA driver")
def test_a_node_with_no_library_is_healthy_and_logs_one_line(tmp_path):
    (tmp_path / "gpus.yaml").write_text("collectors: {nvml: }")
    result = run_jobbus("once", "-c", "gpus.yaml", cwd=tmp_path)
    assert Samples(result.stdout).value("jobbus_collector_up", collector="nvml") == 1
    assert "jobbus_gpu" not in result.stdout
    assert ["no GPUs" in line for line in result.stderr.splitlines()] == [True]


def test_only_the_child_loads_nvml_and_it_ends_with_its_parent_even_when_hung(nvml, start_daemon):
    nvml.set(0, power=HANG)
    daemon = start_daemon("collectors: {nvml: {timeout: 100ms}}\nsinks: {}")
    eventually(lambda: "NVML did not answer" in daemon.log)
    parent = psutil.Process(daemon.process.pid)
    (child,) = parent.children()

    def loaded(process, library):
        return any(library in mapping.path for mapping in process.memory_maps())

    eventually(lambda: loaded(child, "libnvidia-ml"))
    assert not loaded(parent, "libnvidia-ml")
    assert loaded(parent, "msgspec")
    assert not loaded(child, "msgspec")
    daemon.kill()

    def has_ended():
        with contextlib.suppress(psutil.NoSuchProcess):
            return child.status() == psutil.STATUS_ZOMBIE
        return True

    eventually(has_ended)
