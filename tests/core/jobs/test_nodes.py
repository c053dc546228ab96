"""Nodes and queues, as the API and the metrics show them."""

import json

import pytest

from jobbus.jobs import NodeQuery
from jobbus.jobs.csv_text import nodes_csv
from jobbus.model import Capacity, Node, Supply
from jobbus.model.privacy import Viewer
from jobbus_plugins.collectors.slurm.nodes import read_nodes
from tests.support.jobs import job, queue
from tests.support.live_jobs import LiveJobsRig
from tests.support.usage import FakeNode, placed, run


def node(name, cpus=0, memory=0, gpus=0, **fields):
    supplies = {"cpus": Supply(8, cpus), "memory_bytes": Supply(64, memory)}
    fields = {"available": True, "queues": ("gpu",), "gpus": {"t4": Supply(2, gpus)}} | fields
    return Node(name=name, **supplies, **fields)


def capacity(*nodes, **fields):
    return Capacity(scheduler="slurm", nodes=nodes, **fields)


@pytest.fixture
def rig(tmp_path, cleanup):
    cleanup.callback((rig := LiveJobsRig(tmp_path)).close)
    return rig


def test_gpus_are_stranded_by_cpus_or_memory_but_not_on_a_drained_node(rig):
    full = [node("a", cpus=8, gpus=1), node("b", cpus=1, memory=64), node("c", cpus=7)]
    page = rig.tick(capacity(*full, node("d", cpus=8, available=False)))
    assert page.by("gpu_type", "jobbus_stranded_gpus") == {"t4": 3}
    assert [it.stranded_gpus for it in rig.live.nodes(NodeQuery()).nodes] == [1, 2, 0, 0]


def test_what_waiting_jobs_ask_for_is_unknown_if_one_does_not_say(rig):
    asking = job(1, "pending", queue="gpu", cpus=4, gpus=1)
    page = rig.tick(capacity(node("a")), queue(asking, job(2, "pending", queue="gpu", cpus=2)))
    assert page.value("jobbus_pending_cpus", queue="gpu") == 6
    assert page.value("jobbus_pending_gpus", queue="gpu") is None
    row = rig.live.nodes(NodeQuery()).queues[-1]
    assert (row.pending_cpus, row.pending_gpus) == (6, None)


def test_a_node_shows_its_jobs_and_its_cards_faults(rig):
    agent = FakeNode(rig, "a", gpus=2)
    agent.work, agent.gpu_fields = {0: (0.5, "7")}, {1: {"xid_errors": {79: 1}}}
    run(rig, [agent], capacity(node("a"), node("b")), queue(placed(7, "a"), placed(8, "b")))
    listing = rig.live.nodes(NodeQuery(names=("a",)))
    assert [it.id for it in listing.jobs] == ["7"]
    assert (listing.nodes[0].gpu_ratio, listing.nodes[0].faults) == (
        0.25,
        ("GPU a-gpu1: XID 79, 1 time",),
    )


def test_private_nodes_and_jobs_are_withheld(rig):
    bob, only_a = Viewer(name="bob"), NodeQuery(names=("a",))
    rig.tick(capacity(node("a")), queue(placed(7, "a", user="alice"), private=True))
    listing = rig.live.nodes(only_a, bob)
    assert (len(listing.nodes), listing.jobs, bool(listing.withheld)) == (1, (), True)
    rig.tick(capacity(node("a"), private=True))
    listing = rig.live.nodes(only_a, bob)
    assert (listing.nodes, listing.queues, bool(listing.withheld)) == ((), (), True)


def test_a_reason_is_never_a_formula(rig):
    rig.tick(capacity(node("a", available=False, reason="=1+1")))
    assert "'=1+1" in nodes_csv(rig.live.nodes(NodeQuery()).nodes)


def test_the_figures_of_private_partitions_are_private_too(rig):
    rig.tick(capacity(node("a"), private=True))
    by_queue = [it.family for it in rig.changed if it.family.name.startswith("jobbus_queue_")]
    assert {it.reveals for it in by_queue} == {"nodes"}


@pytest.mark.parametrize(
    ("flags", "state"),
    [
        ("IDLE+CLOUD+NOT_RESPONDING+POWERING_UP", "idle"),
        ("DOWN+REBOOT_ISSUED", "drained"),
        ("IDLE+NOT_RESPONDING", "down"),
    ],
)
def test_a_slurm_node_that_boots_is_not_down(flags, state):
    reply = json.dumps({"nodes": [{"name": "a", "state": flags.split("+"), "cpus": 4}]})
    assert [it.state for it in read_nodes([reply.encode()], pytest.fail)] == [state]
