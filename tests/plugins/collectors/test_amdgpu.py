import shutil

import pytest

from jobbus.model import Gpu, GpuUsage, Owner
from jobbus.plugin import Duration
from jobbus_plugins.collectors.amdgpu import AmdGpuCollector
from tests.support.amdgpu import GIB, FakeSysfs
from tests.support.jobs import queue
from tests.support.usage import placed
from tests.support.wrapped import python, report_on


@pytest.fixture
def sysfs(tmp_path):
    sysfs = FakeSysfs(tmp_path / "sys")
    sysfs.add_card(0, 0x03, driver="ast")
    sysfs.add_card(1, 0x43)
    sysfs.add_card(2, 0xC3)
    return sysfs


@pytest.fixture
def open_amdgpu(open_plugin, sysfs, tmp_path):
    (process := tmp_path / "proc/77").mkdir(parents=True)
    (process / "cgroup").write_text("0::/system.slice/slurmstepd.scope/job_7/step_0/user\n")
    folders = {"sys_root": sysfs.root, "proc_root": tmp_path / "proc"}
    return lambda **settings: open_plugin(
        AmdGpuCollector, sample_interval=Duration(0.05), **folders, **settings
    )


def cards(collector):
    return collector.collect()[GpuUsage].gpus


def test_figures_and_processes(sysfs, open_amdgpu):
    sysfs.set_busy(2, 80)
    sysfs.add_process(77, {101: 0, 102: 3 * GIB})
    sysfs.add_process(78, {101: 0, 102: 0})  # it has only opened /dev/kfd
    collector = open_amdgpu()
    idle, busy = cards(collector)
    assert (idle.utilization, idle.processes, idle.scheduler_index) == (0, (), 0)
    assert (busy.uuid, busy.vendor, busy.name) == ("GPU-00000000000000c3", "amd", "Instinct MI210")
    assert (busy.power_watts, busy.power_limit_watts, busy.temperature_celsius) == (42, 300, 38)
    assert (busy.memory_total_bytes, busy.utilization) == (64 * GIB, pytest.approx(0.8))
    ((pid, owner, memory, use),) = [
        (it.pid, it.owner, it.memory_bytes, it.utilization) for it in busy.processes
    ]
    assert (pid, owner, memory, use) == (77, Owner("slurm", "7"), 3 * GIB, None)
    later = cards(collector)[1]
    assert later.observed_seconds > busy.observed_seconds
    assert later.busy_seconds == pytest.approx(0.8 * later.observed_seconds)
    assert later.energy_joules == pytest.approx(42 * later.observed_seconds)


def test_what_cannot_be_read_is_unknown(sysfs, open_amdgpu):
    device = sysfs.root / "class/drm/card1/device"
    (device / "gpu_busy_percent").unlink()
    (device / "gpu_busy_percent").mkdir()  # so that a read fails, as on a card being reset
    shutil.rmtree(device / "hwmon")
    (sysfs.root / "class/kfd/kfd/topology/nodes/101/properties").unlink()  # as a device cgroup does
    card = cards(open_amdgpu())[0]
    assert (card.utilization, card.power_watts, card.energy_joules, card.processes) == (None,) * 4


def test_a_card_that_has_gone_is_lost_and_the_others_keep_their_numbers(sysfs, open_amdgpu):
    cards(collector := open_amdgpu())
    shutil.rmtree(sysfs.root / "class/drm/card1")
    assert [(it.up, it.scheduler_index) for it in cards(collector)] == [(False, 0), (True, 1)]


def test_slurms_numbers_are_not_guessed(sysfs, open_amdgpu):
    sysfs.add_card(3, 0x13)
    orders = {"auto": [None] * 3, "pci": [0, 1, 2], "minor": [2, 0, 1]}
    for order, expected in orders.items():
        assert [it.scheduler_index for it in cards(open_amdgpu(slurm_order=order))] == expected


def test_the_partitions_of_a_card_add_up(sysfs, open_amdgpu):
    sysfs.add_partition(555, 0x43, 140, function=1)
    sysfs.add_process(77, {101: GIB, 555: GIB})
    card = cards(open_amdgpu())[0]
    assert ([it.memory_bytes for it in card.processes], card.scheduler_index) == ([2 * GIB], None)


def test_an_idle_card_is_flagged_like_any_other(sysfs, open_amdgpu, make_rig):
    sysfs.set_busy(2, 80)
    sysfs.add_process(77, {102: GIB})
    rig, collector = make_rig(), open_amdgpu()
    jobs = queue(placed(7, "n1", indexes=(0, 1)))
    for _ in range(3):
        page = rig.tick(jobs, collector.collect()[GpuUsage], after=10)
    assert page.value("jobbus_job_idle_gpus") == 1
    assert page.total("jobbus_gpu_power_watts") == 84


def test_with_two_vendors_both_count_and_no_index_is_believed(sysfs, open_amdgpu, rig):
    sysfs.set_busy(2, 80)
    sysfs.add_process(77, {102: GIB})
    other = Gpu(uuid="GPU-other", scheduler_index=1, utilization=0.0, processes=())
    amd = open_amdgpu().collect()[GpuUsage]
    rig.publish(amd, source="amdgpu")
    rig.publish(GpuUsage(clock=amd.clock, gpus=(other,)), source="nvml")
    page = rig.tick(queue(placed(7, "n1", indexes=(1,))))
    assert page.total("jobbus_gpu_up") == 3
    assert page.value("jobbus_job_gpu_utilization_ratio") == pytest.approx(0.8)


def test_exec_sums_up_its_use(sysfs, tmp_path):
    sysfs.set_busy(1, 60)
    (tmp_path / "amd.yaml").write_text(f"collectors: {{amdgpu: {{sys_root: {sysfs.root}}}}}")
    work = f"""
import os, time
os.mkdir(own := f"{sysfs.root}/class/kfd/kfd/proc/{{os.getpid()}}")
with open(f"{{own}}/vram_101", "w") as file: file.write("{GIB}")
time.sleep(4)
"""
    _, report = report_on(tmp_path, *python(work), options=["-c", "amd.yaml"])
    assert report["gpu_efficiency"] == pytest.approx(0.6), report


def test_a_cpus_own_graphics_are_left_out(sysfs, open_amdgpu):
    sysfs.add_card(3, 0xE3, memory=GIB // 2)
    assert [len(cards(open_amdgpu(integrated=it))) for it in (False, True)] == [2, 3]


def test_a_card_keeps_its_uuid_through_a_reset(sysfs, open_amdgpu):
    before = cards(collector := open_amdgpu())
    for name in ("unique_id", "mem_info_vram_total"):
        (sysfs.root / "class/drm/card1/device" / name).unlink()
    assert [(it.uuid, it.up) for it in cards(collector)] == [(it.uuid, True) for it in before]
