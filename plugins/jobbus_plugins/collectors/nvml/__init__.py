"""The `nvml` collector. NVML itself is called only in a child process, which may hang alone."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from jobbus.model import Gpu, GpuUsage
from jobbus.plugin import Collector, PluginError, Register, hookimpl
from jobbus_plugins.collectors.nvml.child import Child, Device, Reading, Unavailable
from jobbus_plugins.collectors.nvml.faults import Faults
from jobbus_plugins.collectors.nvml.inventory import Inventory
from jobbus_plugins.collectors.nvml.numbering import Numbering
from jobbus_plugins.collectors.nvml.pids import GpuProcessOwners
from jobbus_plugins.collectors.nvml.settings import NvmlSettings

_SIGNS_OF_A_DRIVER = ("/dev/nvidiactl", "/proc/driver/nvidia", "/usr/lib/wsl/lib/libnvidia-ml.so.1")
_LONGEST_RETRY_SECONDS = 600


class NvmlCollector(Collector):
    """NVIDIA GPUs: their use, their health, and whose processes are on them."""

    reports_rates = True
    measures = "gpus"
    settings: NvmlSettings

    @classmethod
    def detect(cls) -> str | None:
        folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
        signs = [*_SIGNS_OF_A_DRIVER, *(f"{folder}/libnvidia-ml.so.1" for folder in folders)]
        return next((f"found {sign}" for sign in signs if os.access(sign, os.F_OK)), None)

    def open(self) -> None:
        self._inventory = Inventory(self.context.log)
        self._numbering = Numbering(self.settings, self.context)
        self._faults = Faults(self.context, self.settings.proc_root)
        self._child: Child | None = None
        self._unavailable: Unavailable | None = None
        self._retry_at = self._retry_seconds = 0.0
        self._refused: set[str] = set()
        self._paused = False

    def close(self) -> None:
        self._numbering.close()
        self._end_child()

    def collect(self) -> Iterator[GpuUsage]:
        if self._is_paused():
            self.context.found(f"paused while {self.settings.pause_file} exists")
            self._end_child()
            return
        reported, clock = self._read(), time.monotonic()
        if devices := self._inventory.update(reported, clock):
            indexes = self._numbering.indexes(devices)
            owners = GpuProcessOwners(self.context, self.settings.proc_root)
            gpus = tuple(self._as_gpu(it, indexes.get(it.uuid), owners) for it in devices)
            self._faults.start_interval(gpus)
            yield GpuUsage(clock=clock, gpus=gpus)
        if self._unavailable and not self._unavailable.ordinary:
            raise PluginError(f"NVML does not start: {self._unavailable.reason}")

    def _is_paused(self) -> bool:
        path: Path = self.settings.pause_file
        if (paused := os.access(path, os.F_OK)) != self._paused:
            self.context.log.info("paused while %s exists" if paused else "%s has gone", path)
            self._paused, self._retry_at, self._retry_seconds = paused, 0.0, 0.0
        return paused

    def _read(self) -> list[Device]:
        child = self._child
        if child and (child.ended or child.silent_seconds > self.settings.restart_after):
            if child.silent_seconds:
                self.context.log.warning("replacing the NVML process, which does not answer")
            self._end_child()
        if not self._child:
            if time.monotonic() < self._retry_at:
                return []
            self._inventory.expect_new_sampler()
            self._child = Child(self.settings.sample_interval, self._faults.take)
        answer = self._child.read(self.context.deadline)
        if isinstance(answer, Unavailable):
            if answer.ordinary and answer != self._unavailable:
                self.context.log.info("no GPUs (%s); will keep looking", answer.reason)
            self.context.found(f"no GPUs: {answer.reason}")
            self._unavailable = answer
            self._back_off()
            return []
        self._take_note_of(answer)
        return answer.devices

    def _take_note_of(self, reading: Reading) -> None:
        self._unavailable = None
        if refused := sorted(set(reading.refused) - self._refused):
            self._refused.update(refused)
            self.context.log.warning("left out, since the driver refuses: %s", ", ".join(refused))
        if all(device.fault for device in reading.devices):
            self._back_off()  # the driver may have been reloaded, which takes a new process
        else:
            self._retry_seconds = 0.0

    def _back_off(self) -> None:
        doubled = max(self.settings.interval, 2 * self._retry_seconds)
        self._retry_seconds = min(doubled, _LONGEST_RETRY_SECONDS)
        self._retry_at = time.monotonic() + self._retry_seconds
        self._end_child()

    def _end_child(self) -> None:
        if self._child and not self._child.kill():
            raise PluginError(f"process {self._child.pid} is stuck in the driver; waiting for it")
        self._child = None

    def _as_gpu(self, device: Device, scheduler_index: int | None, owners: GpuProcessOwners) -> Gpu:
        fields = {name: getattr(device, name) for name in Gpu.__struct_fields__}
        fields |= {"vendor": "nvidia", "scheduler_index": scheduler_index}
        fields["xid_errors"] = self._faults.counts(device.uuid)
        if device.processes:
            fields["processes"] = tuple(
                replace(process, owner=owners.of(process.pid)) for process in device.processes
            )
        return Gpu(**fields)


@hookimpl
def register_plugins(register: Register) -> None:
    register("nvml", NvmlCollector)
