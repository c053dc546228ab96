"""The program that calls NVML. It runs as a child, by path, and imports nothing of jobbus.

Each line on its input is a number, which it answers with a `reading` in a line of JSON. It also
sends an `xid` as each one comes, or `unavailable` before it gives up. `child.py` has their types.
"""

import contextlib
import json
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import pynvml as nvml

Figures = dict[str, Any]

# Return codes go by number, since older bindings lack some of their names.
_NO_DRIVER = {9, 12, 18, 28}  # not loaded, no library, the two differ during an upgrade, no GPU
_SICK_CARD = {8, 11, 15, 16}  # lacks power, lacks interrupts, lost, needs a reset
_DEVICE_DOWN = {1, *_NO_DRIVER, *_SICK_CARD}  # 1 is uninitialised
_REFUSED = {4, 17}  # by the driver, or by a cgroup
_UNKNOWN_ERROR = 999
_SIGNS_OF_LIFE = {"HandleByIndex", "UUID", "Temperature"}
"""An unknown error from one of these is the card's. Working cards give it for other figures."""
_THROTTLE_BITS = {"power_cap": 0x4, "hardware": 0x8, "thermal": 0x60, "power_brake": 0x80}
_GPM_METRICS = {"gpm_utilization": 1, "sm_activity": 2}
_GPM_SHORTEST_SECONDS = 0.11
_LONGEST_GAP_PERIODS = 2
_EVENT_WAIT_MS = 5000
_HOTTEST_CELSIUS, _MOST_WATTS = 200, 10_000
_NOT_OFFERED = {3, 13}  # by the card, or by this driver

_output = threading.Lock()
_refused: set[str] = set()


def send(kind: str, **fields: object) -> None:
    with _output:  # the first line end closes whatever the library may have printed
        print("\n" + json.dumps({"type": kind, **fields}), flush=True)


def ask(call: str, *arguments: object) -> Any:
    """Return `nvmlDeviceGet<call>`'s answer or None. Raise only if the device itself is down."""
    function = getattr(nvml, f"nvmlDeviceGet{call}", None)
    try:
        return function and function(*arguments)
    except nvml.NVMLError as error:
        if error.value in _DEVICE_DOWN or (
            error.value == _UNKNOWN_ERROR and call in _SIGNS_OF_LIFE
        ):
            raise
        if error.value in _REFUSED:
            _refused.add(call)
    except UnicodeDecodeError:  # some drivers give garbage for a name
        pass
    return None


@contextlib.contextmanager
def _noting_refusal(what: str) -> Iterator[None]:
    try:
        yield
    except nvml.NVMLError as error:
        if error.value not in {*_NOT_OFFERED, *_DEVICE_DOWN}:
            _refused.add(what if error.value in _REFUSED else f"{what} ({error})")


def _either(newer: Any, older: Callable[[], Any]) -> Any:
    return older() if newer is None else newer


def _thousandths(figure: int | None) -> float | None:
    return None if figure is None else figure / 1000


def _up_to(most: float, figure: float | None) -> float | None:
    """A driver can answer with garbage, and no error."""
    return figure if figure is not None and 0 <= figure <= most else None


class Device:
    """A card or a MIG instance."""

    def __init__(self, handle: Any, uuid: str, instance_id: int | None = None) -> None:
        self.handle, self.uuid, self.instance_id = handle, uuid, instance_id
        self.name = ask("Name", handle) or ""
        self.pids: list[int] = []
        self._seen_until_us = int(time.time() * 1e6)
        self._gpm: tuple[float, Any] | None = None

    def list_processes(self) -> dict[int, int | None] | None:
        """Return bytes by PID. Without the compute list, an empty one would prove nothing."""
        if (compute := self._running("Compute")) is None:
            return None
        others = map(self._running, ("Graphics", "MPSCompute"))
        memory: dict[int, int | None] = {}
        for process in [*compute, *(process for each in others for process in each or ())]:
            memory[process.pid] = memory.get(process.pid) or process.usedGpuMemory
        self.pids = list(memory)
        return memory

    def _running(self, kind: str) -> Any:
        """On an old driver, the call without a version raises what is no NVMLError."""
        call = f"{kind}RunningProcesses"
        return _either(ask(f"{call}_v3", self.handle), lambda: ask(f"{call}_v2", self.handle))

    def processes(self) -> list[Figures] | None:
        if (memory := self.list_processes()) is None:
            return None
        shares = self._process_utilization()
        return [
            {"pid": pid, "memory_bytes": used, "utilization": shares and shares.get(pid, 0.0)}
            for pid, used in memory.items()
        ]

    def _process_utilization(self) -> dict[int, float] | None:
        """Only those that were active are listed. With no sample at all, nothing is known."""
        try:
            samples = nvml.nvmlDeviceGetProcessUtilization(self.handle, self._seen_until_us)
        except nvml.NVMLError:
            return None
        by_pid: dict[int, list[int]] = {}
        for sample in samples:
            self._seen_until_us = max(self._seen_until_us, sample.timeStamp)
            if sample.smUtil <= 100:
                by_pid.setdefault(sample.pid, []).append(sample.smUtil)
        return {pid: sum(each) / len(each) / 100 for pid, each in by_pid.items()} or None

    def basics(self, card: "Device") -> Figures:
        figures = {"uuid": self.uuid, "name": self.name}
        newer = ask("MemoryInfo", self.handle, nvml.nvmlMemory_v2)
        memory = _either(newer, lambda: ask("MemoryInfo", self.handle))
        if memory and memory.used <= memory.total:
            figures |= {"memory_used_bytes": memory.used, "memory_total_bytes": memory.total}
        with _noting_refusal("GPM"):
            if nvml.nvmlGpmQueryDeviceSupport(card.handle).isSupportedDevice:
                figures |= self._activity(card)
        return figures

    def _activity(self, card: "Device") -> Figures:
        """Return GPM's means since the previous reading."""
        if self._gpm and time.monotonic() - self._gpm[0] < _GPM_SHORTEST_SECONDS:
            return {}
        earlier, sample = self._gpm, nvml.nvmlGpmSampleAlloc()
        try:
            if self.instance_id is None:
                nvml.nvmlGpmSampleGet(card.handle, sample)
            else:
                nvml.nvmlGpmMigSampleGet(card.handle, self.instance_id, sample)
        except nvml.NVMLError:
            nvml.nvmlGpmSampleFree(sample)
            raise
        self._gpm = time.monotonic(), sample
        if not earlier:
            return {}
        request = nvml.c_nvmlGpmMetricsGet_t()
        request.version, request.numMetrics = nvml.NVML_GPM_METRICS_GET_VERSION, len(_GPM_METRICS)
        request.sample1, request.sample2 = earlier[1], sample
        for metric, metric_id in zip(request.metrics, _GPM_METRICS.values(), strict=False):
            metric.metricId = metric_id
        try:
            nvml.nvmlGpmMetricsGet(request)
        finally:
            nvml.nvmlGpmSampleFree(earlier[1])
        answers = zip(_GPM_METRICS, request.metrics, strict=False)
        return {
            name: min(1.0, it.value / 100)
            for name, it in answers
            if it.nvmlReturn == nvml.NVML_SUCCESS and it.value >= 0  # which NaN is not
        }


class Card(Device):
    """Samples one physical GPU."""

    def __init__(self, index: int, handle: Any, uuid: str, period: float) -> None:
        super().__init__(handle, uuid)
        pci = ask("PciInfo", handle)
        self.place = {
            "index": index,
            "minor": ask("MinorNumber", handle),
            "bus": pci and f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0",
        }
        self.instances: dict[str, Device] = {}
        self.watched = False
        self._longest_gap = _LONGEST_GAP_PERIODS * period
        self._sampled: float | None = None
        self._observed = self._busy = 0.0

    def sample(self) -> float | None:
        """Let utilization stand for the time since the last sample, unless that is long ago."""
        earlier, self._sampled = self._sampled, None
        rates = ask("UtilizationRates", self.handle)
        if rates is None or rates.gpu > 100:
            return None
        self._sampled = time.monotonic()
        seconds = 0.0 if earlier is None else min(self._sampled - earlier, self._longest_gap)
        self._observed += seconds
        self._busy += seconds * rates.gpu / 100
        return float(rates.gpu / 100)

    def read(self) -> list[Figures]:
        try:
            partitioned = bool((ask("MigMode", self.handle) or [0])[0])
            own = {**self.basics(self), **self._health(), "utilization": self.sample()}
            own |= {"observed_seconds": self._observed, "busy_seconds": self._busy}
            # A partitioned card's list would repeat those of its instances.
            own |= {"partitioned": True} if partitioned else {"processes": self.processes()}
            instances = list(self._read_instances()) if partitioned else []
        except nvml.NVMLError as error:
            return [{"uuid": self.uuid, "name": self.name, "fault": str(error), **self.place}]
        return [own | self.place, *instances]

    def _health(self) -> Figures:
        handle, sensor = self.handle, nvml.NVML_TEMPERATURE_GPU
        reasons = _either(
            ask("CurrentClocksEventReasons", handle),
            lambda: ask("CurrentClocksThrottleReasons", handle),
        )
        bits = {} if reasons is None else _THROTTLE_BITS
        ecc = {
            name: ask("TotalEccErrors", handle, error_type, nvml.NVML_VOLATILE_ECC)
            for error_type, name in enumerate(["corrected", "uncorrected"])
        }
        celsius = _either(
            ask("TemperatureV", handle, sensor), lambda: ask("Temperature", handle, sensor)
        )
        return {
            "temperature_celsius": _up_to(_HOTTEST_CELSIUS, celsius),
            "power_watts": _up_to(_MOST_WATTS, _thousandths(ask("PowerUsage", handle))),
            "power_limit_watts": _up_to(
                _MOST_WATTS, _thousandths(ask("EnforcedPowerLimit", handle))
            ),
            "energy_joules": _thousandths(ask("TotalEnergyConsumption", handle)),
            "throttled": {name: bool(reasons & bit) for name, bit in bits.items()},
            "ecc_errors": {name: count for name, count in ecc.items() if count is not None},
        }

    def _read_instances(self) -> Iterator[Figures]:
        """They are looked for each time, since their handles go stale when they are remade."""
        found = {}
        for slot in range(ask("MaxMigDeviceCount", self.handle) or 0):
            handle = ask("MigDeviceHandleByIndex", self.handle, slot)
            if handle and (uuid := ask("UUID", handle)):
                found[uuid] = instance = self.instances.get(uuid) or Device(handle, uuid)
                instance.handle, instance.instance_id = handle, ask("GpuInstanceId", handle)
                yield instance.basics(self) | {
                    "parent": self.uuid,
                    "instance_id": instance.instance_id,
                    "processes": instance.processes(),
                }
        self.instances = found


def watch_xids(card: Card) -> None:
    """Send each XID at once, from a thread: the next call to that card may never return."""
    events = nvml.nvmlEventSetCreate()
    try:
        nvml.nvmlDeviceRegisterEvents(card.handle, nvml.nvmlEventTypeXidCriticalError, events)
    except nvml.NVMLError:
        with contextlib.suppress(nvml.NVMLError):
            nvml.nvmlEventSetFree(events)
        raise
    card.watched = True

    def forward() -> None:
        while True:
            try:
                event = nvml.nvmlEventSetWait(events, _EVENT_WAIT_MS)
            except nvml.NVMLError as error:
                time.sleep(0 if error.value == nvml.NVML_ERROR_TIMEOUT else 1)
                continue
            instances = list(card.instances.values())
            hit = [it for it in instances if it.instance_id == event.gpuInstanceId]
            pids = [pid for it in hit or [card, *instances] for pid in it.pids]
            send("xid", uuid=(hit or [card])[0].uuid, code=event.eventData, pids=pids)

    threading.Thread(target=forward, daemon=True).start()


def read_card(index: int, cards: dict[int, Card], period: float) -> list[Figures]:
    """Open it first if need be, so that one that was down or refused is tried again."""
    if index not in cards:
        try:
            if not ((handle := ask("HandleByIndex", index)) and (uuid := ask("UUID", handle))):
                return []
            cards[index] = Card(index, handle, uuid, period)
        except nvml.NVMLError as error:
            return [{"uuid": "", "index": index, "fault": str(error)}]
    if not cards[index].watched:
        with _noting_refusal("XID events"):
            watch_xids(cards[index])
    return cards[index].read()


def take_requests(requests: queue.SimpleQueue[int]) -> None:
    """The pipe closes however the parent ends, and this thread sees it even if NVML hangs."""
    for line in os.fdopen(0, "rb", buffering=0):
        requests.put(int(line))
    os._exit(0)


def serve(period: float) -> None:
    requests: queue.SimpleQueue[int] = queue.SimpleQueue()
    threading.Thread(target=take_requests, args=[requests], daemon=True).start()
    try:
        nvml.nvmlInit()
        indexes = range(nvml.nvmlDeviceGetCount())
    except nvml.NVMLError as error:
        return send("unavailable", reason=str(error), ordinary=error.value in _NO_DRIVER)
    cards: dict[int, Card] = {}
    while True:
        try:
            number = requests.get(timeout=period - time.monotonic() % period)
        except queue.Empty:
            for card in cards.values():
                with contextlib.suppress(nvml.NVMLError):
                    if card.sample() is not None:
                        card.list_processes()  # so that an XID can name them
        else:
            devices = [figures for index in indexes for figures in read_card(index, cards, period)]
            if not devices:
                return send("unavailable", reason="the driver shows none", ordinary=True)
            send("reading", number=number, devices=devices, refused=sorted(_refused))


if __name__ == "__main__":
    serve(float(sys.argv[1]))
