"""The GPU records are written after Nomad's API types: no GPU node was recorded."""

import pytest

from jobbus.model import Capacity, GpuGrant, Placement, Queue, Supply
from tests.plugins.collectors.nomad.fake import allocation, job

MIB = 1 << 20


def resources(mhz, mib, devices=None, **cpu):
    return {"Cpu": {"CpuShares": mhz, **cpu}, "Memory": {"MemoryMB": mib}, "Devices": devices}


def node(**fields):
    instances = [{"ID": f"GPU-{n}", "Healthy": n < 3} for n in range(4)]
    devices = [
        {"Type": "gpu", "Name": "A100", "Instances": instances},
        {"Type": "fpga", "Name": "U250", "Instances": [{"ID": "F"}]},
    ]
    return {
        "ID": "node-1",
        "Name": "gpu01",
        "Status": "ready",
        "NodeResources": resources(16_000, 9000, devices, TotalCpuCores=8),
        "ReservedResources": resources(1000, 1000),
    } | fields


def holding(status, slot=0, lifecycles=None, **tasks):
    held = {"Tasks": tasks, "TaskLifecycles": lifecycles}
    return allocation(status, slot=slot, AllocatedResources=held)


@pytest.fixture
def poll(nomad, collector):
    def poll(nodes, *allocations):
        nomad.lists |= {"jobs": [job("running")], "nodes": nodes, "allocations": allocations}
        events = collector().collect()
        return events[Queue].jobs[0], events[Capacity].nodes

    return poll


def test_live_allocations_hold_cores_memory_and_gpus(poll):
    gpus = [{"Type": "gpu", "Name": "A100", "DeviceIDs": ["GPU-0", "GPU-2"]}]
    listed, (gpu01,) = poll(
        [node()],
        holding("running", main=resources(3000, 100, gpus), logs=resources(500, 20)),
        holding("pending", 1, main=resources(0, 50, ReservedCores=[4, 5])),
        holding("complete", 2, main=resources(9000, 900, gpus)),
    )
    grant = GpuGrant(2, "A100", uuids=("GPU-0", "GPU-2"))
    assert listed.placements == (
        Placement("gpu01", ("alloc-11-0",), 1.75, 120 * MIB, (grant,)),
        Placement("gpu01", ("alloc-11-1",), 2, 50 * MIB),
    )
    assert (listed.cpus, listed.memory_bytes, listed.gpus) == (3.75, 170 * MIB, 2)
    assert (gpu01.name, gpu01.available) == ("gpu01", True)
    assert (gpu01.cpus, gpu01.memory_bytes) == (Supply(7.5, 3.75), Supply(8000 * MIB, 170 * MIB))
    assert gpu01.gpus == {"A100": Supply(3, 2)}


def test_tasks_that_take_turns_are_not_added_up(poll):
    lifecycles = {"main": None, "fetch": {"Hook": "prestart"}, "upload": {"Hook": "poststop"}}
    lifecycles["proxy"] = {"Hook": "prestart", "Sidecar": True}
    sizes = {"main": (2000, 100), "fetch": (200, 400), "upload": (200, 50), "proxy": (1000, 10)}
    tasks = {name: resources(*size) for name, size in sizes.items()}
    listed, _ = poll([node()], holding("running", lifecycles=lifecycles, **tasks))
    assert (listed.cpus, listed.memory_bytes) == (1.5, 410 * MIB)


@pytest.mark.parametrize(
    "fields", [{"Status": "down"}, {"Drain": True}, {"SchedulingEligibility": "ineligible"}]
)
def test_nodes_that_take_no_jobs(poll, fields):
    assert [each.available for each in poll([node(**fields)])[1]] == [False]


def test_a_machine_that_registered_anew_counts_once(poll):
    _, nodes = poll([node(ID="old", Status="down"), node()])
    assert [each.available for each in nodes] == [True]


def test_sizes_that_nomad_does_not_give_are_unknown(poll):
    sized = holding("running", 1, main=resources(100, 10))
    listed, _ = poll([node(NodeResources=None)], allocation("running"), sized)
    assert (listed.cpus, listed.memory_bytes, listed.gpus) == (None, None, None)


def test_reserved_cores_are_taken_out_once(poll):
    """As a real node of 1.7 or later gives them: only `TotalCpuCores` leaves them out."""
    whole = resources(16_000, 9000, TotalCpuCores=6)
    whole["Processors"] = {"Topology": {"Cores": [{"ID": n} for n in range(8)]}}
    reserved = resources(4000, 0, ReservedCpuCores=[0, 1])
    nodes = [node(NodeResources=whole, ReservedResources=reserved)]
    listed, (gpu01,) = poll(nodes, holding("running", main=resources(4000, 100)))
    assert (gpu01.cpus, listed.cpus) == (Supply(6, 2), 2)
