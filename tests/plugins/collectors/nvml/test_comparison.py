"""The script for owners of a real GPU, with a stand-in on both sides."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.nvml import GIB

SCRIPT = Path(__file__).parents[4] / "scripts" / "compare_with_nvidia_smi.py"


@pytest.mark.parametrize(
    ("ours", "theirs", "differing", "verdict"),
    [
        (80, "82, 3072, 81920, 35, 61.20, [N/A]", [], "They agree."),
        (80, "60, 3072, 81920, 35, 60, 400", ["enforced.power.limit", "utilization.gpu"], "differ"),
        (0, "0, 3072, 81920, 35, 60.00, [N/A]", [], "No GPU was busy"),
    ],
)
def test_it_tells_agreement_from_difference(nvml, tmp_path, ours, theirs, differing, verdict):
    nvml.install(1)
    nvml.set(0, utilization=ours, memory_used=3 * GIB, power_limit=None)
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho 'GPU-0, {theirs}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    result = subprocess.run(
        [sys.executable, SCRIPT, "--samples=1"],
        env=os.environ | {"PATH": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=60,
    )
    rows = [line.split() for line in result.stdout.splitlines()]
    assert [row[1] for row in rows if row[-1] == "differs"] == differing
    assert verdict in result.stdout + result.stderr
    assert (result.returncode == 0) == (verdict == "They agree.")
