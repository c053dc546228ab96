"""Pretend GPUs, behind a stand-in library that the real `pynvml` binding loads.

    nvml = StandIn(folder, gpus=2)      # or the `nvml` fixture, which also sets the environment
    nvml.set(0, utilization=80, processes={pid: GIB})
    nvml.xid(0, 79)

Give `nvml.env` to the process under test. It sees each change at its next call.
"""

import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

GIB = 1 << 30

NO_PERMISSION, DRIVER_NOT_LOADED, NO_FUNCTION, LOST, MISMATCH, UNKNOWN = (
    f"!{code}" for code in (4, 9, 13, 15, 18, 999)
)
NO_POWER, NO_INTERRUPTS, BLOCKED, NO_GPU = (f"!{code}" for code in (8, 11, 17, 28))
HANG, CRASH = "!hang", "!crash"
"""Like the errors above, these can be any key's value, or `error`'s to stand for every key."""

_ALL_ONES = (1 << 64) - 1
_NO_INSTANCE = (1 << 32) - 1
_IDLE_CARD = {
    "name": "NVIDIA A100-SXM4-80GB",
    "utilization": 0,  # percent
    "memory_total": 80 * GIB,
    "memory_used": 0,
    "memory_reserved": GIB // 2,
    "temperature": 35,
    "power": 60_000,  # mW
    "power_limit": 400_000,
    "energy": 5_000_000,  # mJ
    "throttle": 1,
    "ecc_corrected": 0,
    "ecc_uncorrected": 0,
    "mig": 0,
    "events": 1,
    "processes": {},  # bytes by PID
    "graphics_processes": {},
    "mps_processes": {},
    "process_utilization": {},  # percent by PID
}


@cache
def _library():
    with tempfile.TemporaryDirectory() as folder:
        built, source = Path(folder, "library"), Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-std=gnu11", "-shared", "-fPIC", "-o", built, source], check=True)
        return built.read_bytes()


def _spelt(value):
    if not isinstance(value, dict):
        return value
    pairs = (f"{pid} {_ALL_ONES if it is None else it}" for pid, it in value.items())
    return " ".join([str(len(value)), *pairs])


def _handle(index, instance=None):
    return 100 * (index + 1) + (0 if instance is None else 1 + instance)


def as_cuda(nvml):
    """Give an environment whose processes map a `libcuda`. In a container, only those use GPUs."""
    (library := nvml.folder / "libcuda.so.1").write_bytes(_library())
    return os.environ | {"LD_PRELOAD": str(library)}


class StandIn:
    """GPU N is `GPU-N`. `minors` are their device numbers; `seen_at` is `folder` in a sandbox."""

    def __init__(self, folder, gpus=2, minors=None, seen_at=None):
        self.folder = folder
        self.env = dict.fromkeys(["LD_LIBRARY_PATH", "NVML_STAND_IN"], str(seen_at or folder))
        folder.mkdir(exist_ok=True)
        (folder / "libnvidia-ml.so.1").write_bytes(_library())
        (folder / "xids").touch()
        self.install(gpus, minors)

    def install(self, gpus, minors=None):
        """Replace all the GPUs with idle ones."""
        self._devices = {0: {"count": gpus}}
        for index, minor in enumerate(minors or range(gpus)):
            identity = {"uuid": f"GPU-{index}", "minor": minor, "bus": 0x1A + index}
            self._devices[_handle(index)] = _IDLE_CARD | identity
        self._save()

    def set(self, index, instance=None, **values):
        """Change a GPU or one of its MIG instances. None makes a figure unsupported."""
        self._devices[_handle(index, instance)] |= values
        self._save()

    def set_driver(self, error):
        self._devices[0]["error"] = error
        self._save()

    def partition(self, index, *instances):
        """Turn MIG on, with instances `MIG-INDEX-N` in the given slots."""
        card = _handle(index)
        self._devices = {key: it for key, it in self._devices.items() if not card < key < card + 99}
        for instance in instances:
            self._devices[_handle(index, instance)] = {
                "uuid": f"MIG-{index}-{instance}",
                "name": "NVIDIA A100-SXM4-80GB MIG 1g.10gb",
                "memory_total": 10 * GIB,
                "memory_used": 0,
                "processes": {},
            }
        self.set(index, mig=1, utilization=None, process_utilization=None)

    def xid(self, index, code, instance=None):
        """Raise an XID error. As with a real driver, only those already listening get it."""
        instance_id = _NO_INSTANCE if instance is None else 1 + instance
        with (self.folder / "xids").open("a") as events:
            events.write(f"{_handle(index)} {code} {instance_id}\n")

    def _save(self):
        lines = (
            f"{handle} {key} {_spelt(value)}\n"
            for handle, values in self._devices.items()
            for key, value in values.items()
            if value is not None
        )
        draft = self.folder / f"state.{os.getpid()}"
        draft.write_text("".join(lines))
        draft.replace(self.folder / "state")
