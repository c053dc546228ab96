from contextlib import closing

import psutil
import pytest
from msgspec.structs import replace

from jobbus.model import GpuUsage
from jobbus_plugins.collectors.nvml import NvmlCollector, gres
from tests.support.rig import PluginBench


class NvmlBench(PluginBench):
    def __init__(self, **settings):
        self._other_children = set(psutil.Process().children())
        super().__init__(NvmlCollector, **settings)

    def gpus(self):
        return {gpu.uuid: gpu for gpu in self.collect()[GpuUsage].gpus}

    def samplers(self):
        return list(set(psutil.Process().children()) - self._other_children)

    def poll_briefly(self):
        patient = self.plugin.settings
        self.plugin.settings = replace(patient, timeout=0.05)
        outcome = self.collect_until_failure()
        self.plugin.settings = patient
        return outcome


@pytest.fixture
def collector(cleanup, tmp_path, monkeypatch, caplog):
    """Open the collector, on a node that has none of this machine's Slurm or /proc files."""
    monkeypatch.setattr(gres, "FOLDERS", ())
    monkeypatch.delenv("SLURM_CONF", raising=False)
    monkeypatch.delenv("SLURMD_NODENAME", raising=False)
    caplog.set_level("INFO")
    defaults = {"pause_file": tmp_path / "pause", "proc_root": tmp_path / "proc"}
    return lambda **settings: cleanup.enter_context(closing(NvmlBench(**defaults | settings)))
