import logging

import pytest

from jobbus.model import Gpu, GpuProcess
from jobbus_plugins.collectors.nvml.child import Device
from jobbus_plugins.collectors.nvml.inventory import Inventory
from tests.support.nvml import BLOCKED, GIB, NO_FUNCTION, NO_PERMISSION, UNKNOWN
from tests.support.waiting import eventually


def test_an_unsupported_figure_is_absent(nvml, collector):
    keys = "utilization memory_total temperature power power_limit energy throttle mig events"
    nvml.set(0, **dict.fromkeys([*keys.split(), "ecc_corrected", "ecc_uncorrected", "processes"]))
    gpus = collector().gpus()
    assert gpus["GPU-0"] == Gpu(
        uuid="GPU-0", vendor="nvidia", name=gpus["GPU-1"].name, index=0, scheduler_index=0
    )
    assert (gpus["GPU-1"].utilization, gpus["GPU-1"].processes) == (0, ())


def test_the_newer_call_is_preferred_and_the_older_is_the_fallback(nvml, collector):
    nvml.set(0, temperature_v=50)
    nvml.set(1, temperature_v=NO_FUNCTION, memory_reserved=NO_FUNCTION, memory_used=GIB)
    figures = [(it.temperature_celsius, it.memory_used_bytes) for it in collector().gpus().values()]
    assert figures == [(50, 0), (35, GIB)]


def test_a_driver_without_the_newest_process_lists(nvml, collector):
    lists = dict.fromkeys(["processes", "graphics_processes", "mps_processes"], NO_FUNCTION)
    nvml.set(0, processes_v2={11: GIB}, **lists)
    nvml.set(1, **lists)
    assert [it.processes for it in collector().gpus().values()] == [
        (GpuProcess(11, None, GIB, None),),
        None,
    ]


def test_an_unknown_error_costs_only_its_figure_while_the_card_answers(nvml, collector):
    nvml.set(0, utilization=UNKNOWN, power=UNKNOWN, processes=UNKNOWN, temperature_v=UNKNOWN)
    gpu = collector().gpus()["GPU-0"]
    assert (gpu.up, gpu.temperature_celsius, gpu.memory_total_bytes) == (True, 35, 80 * GIB)
    assert (gpu.utilization, gpu.power_watts, gpu.processes) == (None, None, None)


@pytest.mark.parametrize("refusal", [NO_PERMISSION, BLOCKED])
def test_what_is_refused_is_left_out_and_logged_once(nvml, collector, caplog, refusal):
    nvml.set(0, error=refusal)
    nvml.set(1, power=NO_PERMISSION)
    bench = collector()
    for _ in range(2):
        assert {uuid: it.power_watts for uuid, it in bench.gpus().items()} == {"GPU-1": None}
    assert caplog.text.count("refuses: HandleByIndex, PowerUsage") == 1


def test_the_three_lists_of_processes_are_merged(nvml, collector):
    nvml.set(0, processes={11: GIB, 12: None}, graphics_processes={11: GIB}, mps_processes={13: 5})
    nvml.set(0, process_utilization={11: 60, 13: 20})
    nvml.set(1, processes={14: GIB})
    gpus = collector().gpus()
    assert gpus["GPU-0"].processes == (
        GpuProcess(11, None, GIB, 0.6),
        GpuProcess(12, None, None, 0.0),
        GpuProcess(13, None, 5, 0.2),
    )
    assert gpus["GPU-1"].processes == (GpuProcess(14, None, GIB, None),)


def test_work_between_two_polls_is_counted(nvml, collector):
    nvml.set(1, utilization=50)
    bench = collector(sample_interval=0.01)
    bench.gpus()
    (sampler,) = bench.samplers()
    nvml.set(0, utilization=100)
    reads = sampler.io_counters().read_count
    eventually(lambda: sampler.io_counters().read_count > reads + 200)
    nvml.set(0, utilization=0)
    burst, steady = bench.gpus().values()
    assert 0 < burst.utilization < 1
    assert 0 < burst.busy_seconds < burst.observed_seconds
    assert steady.busy_seconds == pytest.approx(steady.observed_seconds / 2)


def test_utilization_is_the_mean_since_the_poll_before_and_totals_outlast_a_sampler():
    inventory = Inventory(logging.getLogger())

    def poll(observed, busy):
        given = Device(uuid="a", utilization=0.9, observed_seconds=observed, busy_seconds=busy)
        (device,) = inventory.update([given], 0)
        return device.utilization, device.observed_seconds, device.busy_seconds

    assert [poll(0, 0), poll(10, 10), poll(20, 12)] == [(0.9, 0, 0), (1, 10, 10), (0.2, 20, 12)]
    inventory.expect_new_sampler()
    assert [poll(0, 0), poll(30, 15)] == [(0.9, 20, 12), (0.5, 50, 27)]


def test_mig_instances_are_gpus_that_come_and_go(nvml, collector):
    nvml.partition(0, 0, 3)
    nvml.set(0, processes={11: GIB})
    nvml.set(0, 3, processes={11: GIB}, memory_used=2 * GIB)
    bench = collector()
    gpus = bench.gpus()
    assert list(gpus) == ["GPU-0", "MIG-0-0", "MIG-0-3", "GPU-1"]
    card, instance = gpus["GPU-0"], gpus["MIG-0-3"]
    assert (card.power_watts, card.processes, card.utilization) == (60, None, None)
    assert (instance.parent, instance.memory_used_bytes) == ("GPU-0", 2 * GIB)
    assert (instance.utilization, instance.power_watts) == (None, None)
    assert [process.pid for process in instance.processes] == [11]

    nvml.partition(0, 1)
    nvml.set(0, gpm=1)
    nvml.set(0, 1, gpm_utilization=40, sm_activity=25)
    assert list(bench.gpus()) == ["GPU-0", "MIG-0-1", "GPU-1"]
    instance = eventually(lambda: (it := bench.gpus()["MIG-0-1"]).sm_activity is not None and it)
    assert (instance.sm_activity, instance.utilization) == pytest.approx((0.25, 0.4))
