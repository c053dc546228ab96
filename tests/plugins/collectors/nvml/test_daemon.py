"""The real command, the real binding, and the stand-in library."""

import os

from tests.support.daemon import run_jobbus
from tests.support.nvml import GIB
from tests.support.samples import Samples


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
