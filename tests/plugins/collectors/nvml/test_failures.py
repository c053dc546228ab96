import time

import pytest

from jobbus.model import Gpu, GpuUsage
from jobbus_plugins.collectors.nvml.child import Child
from tests.support.nvml import (
    CRASH,
    DRIVER_NOT_LOADED,
    HANG,
    LOST,
    MISMATCH,
    NO_GPU,
    NO_INTERRUPTS,
    NO_PERMISSION,
    NO_POWER,
    UNKNOWN,
)
from tests.support.waiting import eventually


def ups(bench):
    return {uuid: gpu.up for uuid, gpu in bench.gpus().items()}


def test_a_lost_gpu_is_down_under_its_uuid_and_the_others_go_on(nvml, collector, caplog):
    bench = collector()
    name = bench.gpus()["GPU-0"].name
    nvml.set(0, error=LOST)
    lost = Gpu(uuid="GPU-0", vendor="nvidia", up=False, name=name, index=0, scheduler_index=0)
    assert bench.gpus()["GPU-0"] == lost

    bench.samplers()[0].kill()  # the next one never learns that card's UUID
    gpus = eventually(lambda: bench.collect_until_failure()[0] or False)[GpuUsage].gpus
    assert {gpu.uuid: gpu.power_watts for gpu in gpus} == {"GPU-0": None, "GPU-1": 60}
    assert lost in gpus
    assert caplog.text.count("GPU 0 (GPU-0) is down: GPU is lost") == 1


def test_a_gpu_that_was_lost_from_the_start_is_shown_until_it_is_back(nvml, collector):
    nvml.set(0, error=LOST)
    bench = collector()
    gpus = bench.gpus()
    assert [(it.uuid, it.up, it.scheduler_index) for it in gpus.values()] == [
        ("unknown-0", False, 0),
        ("GPU-1", True, 1),
    ]
    nvml.set(0, error=None)
    assert ups(bench) == {"GPU-0": True, "GPU-1": True}


def test_each_error_of_a_sick_card_makes_it_down_whether_or_not_it_was_open(nvml, collector):
    errors = [NO_POWER, NO_INTERRUPTS, MISMATCH, NO_GPU, UNKNOWN]
    nvml.install(len(errors) + 1)
    earlier = collector()
    earlier.gpus()
    for index, error in enumerate(errors):
        nvml.set(index, error=error)
    for bench in (earlier, collector()):
        assert list(ups(bench).values()) == [False] * len(errors) + [True]


def test_a_card_that_drops_off_the_list_is_down_and_keeps_its_place(nvml, collector, tmp_path):
    bench = collector()
    bench.gpus()
    (tmp_path / "pause").touch()
    bench.collect()
    nvml.install(1)
    nvml.set(0, uuid="GPU-1", bus=0x1B)
    (tmp_path / "pause").unlink()
    places = {uuid: (gpu.up, gpu.scheduler_index) for uuid, gpu in bench.gpus().items()}
    assert places == {"GPU-0": (False, 0), "GPU-1": (True, 1)}


def test_a_hung_driver_fails_the_poll_and_no_second_child_is_started(nvml, collector):
    bench = collector()
    bench.gpus()
    first = bench.samplers()
    nvml.set(1, power=HANG)
    for _ in range(2):
        assert bench.poll_briefly() == ({}, "NVML did not answer in 0.05s")
    nvml.set(1, power=70_000)
    assert bench.gpus()["GPU-1"].power_watts == 70
    assert bench.samplers() == first


def test_a_child_that_stays_silent_is_replaced_and_no_counter_falls(nvml, collector):
    nvml.set(0, utilization=100)
    bench = collector(restart_after=0.01)
    bench.gpus()
    before, (first,) = bench.gpus()["GPU-0"], bench.samplers()
    nvml.set(0, power=HANG)
    assert bench.poll_briefly()[1]
    nvml.xid(0, 79)  # it gets out, though the card's other calls never return
    eventually(lambda: len(bench.published) == 1)
    first.suspend()
    nvml.set(0, power=1000)
    after = bench.gpus()["GPU-0"]
    assert not first.is_running()
    assert after.busy_seconds >= before.busy_seconds > 0
    assert after.xid_errors == {79: 1}


def test_a_child_that_cannot_be_killed_gets_no_sibling(nvml, collector, monkeypatch):
    bench = collector(restart_after=0.01)
    bench.gpus()
    (first,) = bench.samplers()
    first.suspend()
    bench.poll_briefly()
    with monkeypatch.context() as patch:
        patch.setattr(Child, "kill", lambda self: False)
        assert f"process {first.pid} is stuck in the driver" in bench.collect_until_failure()[1]
        assert bench.samplers() == [first]
    assert all(ups(bench).values())


def test_a_crash_is_reported_and_the_next_poll_recovers(nvml, collector):
    nvml.set(0, power=CRASH)
    bench = collector()
    assert bench.collect_until_failure() == ({}, "the NVML process ended with status -9")
    nvml.set(0, power=1000)
    assert bench.gpus()["GPU-0"].power_watts == 1


@pytest.mark.parametrize("error", [DRIVER_NOT_LOADED, MISMATCH, NO_GPU, None])
def test_a_node_without_gpus_says_so_once_and_backs_off(
    nvml, collector, caplog, monkeypatch, error
):
    real, skipped = time.monotonic, [0]
    monkeypatch.setattr(time, "monotonic", lambda: real() + skipped[0])
    nvml.install(0)
    nvml.set_driver(error)
    bench = collector(interval=100)
    for skipped[0] in (0, 101):
        assert bench.collect_all() == bench.samplers() == []
    assert ["no GPUs" in line for line in caplog.messages] == [True]
    nvml.install(1)
    skipped[0] += 101
    assert bench.collect_all() == []
    skipped[0] += 100
    assert ups(bench) == {"GPU-0": True}


def test_a_driver_that_is_there_but_broken_is_a_failure(nvml, collector):
    nvml.set_driver(UNKNOWN)
    bench = collector()
    for _ in range(2):
        assert bench.collect_until_failure() == ({}, "NVML does not start: Unknown Error")


def test_a_pause_closes_nvml(nvml, collector, tmp_path):
    bench = collector()
    bench.gpus()
    (tmp_path / "pause").touch()
    assert bench.collect_all() == bench.samplers() == []
    nvml.set(0, uuid="GPU-new")
    (tmp_path / "pause").unlink()
    assert ups(bench) == {"GPU-new": True, "GPU-1": True}


def test_a_refusal_to_send_xids_is_logged_and_tried_again(nvml, collector, caplog):
    nvml.set(0, events=NO_PERMISSION)
    bench = collector()
    bench.gpus()
    assert "the driver refuses: XID events" in caplog.text
    nvml.set(0, events=1)

    def fault():
        nvml.xid(0, 79)
        bench.gpus()
        return bench.published or False

    assert eventually(fault)[0].uuid == "GPU-0"
