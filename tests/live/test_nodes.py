"""Nodes and queues, beside what the real schedulers say of them."""

import json
import re
from collections import Counter, defaultdict
from datetime import datetime

from playwright.sync_api import expect

from tests.live.test_web import card, visit  # noqa: F401
from tests.live.test_web_acting import PAGE, config
from tests.support.daemon import run_jobbus
from tests.support.waiting import eventually

MORE_NODES = """
NodeName=gpu03 NodeAddr=127.0.0.1 NodeHostname=ctl Port=17005 CPUs=8 RealMemory=8000 Gres=gpu:t4:2
NodeName=gpu04 NodeAddr=127.0.0.1 NodeHostname=ctl Port=17006 CPUs=8 RealMemory=8000 Gres=gpu:t4:2
PartitionName=wide Nodes=gpu[02-04],cpu01
"""
GRES = """
NodeName=gpu01 Name=gpu Type=a100 File=/dev/nvidia[0-3]
NodeName=gpu02 Name=gpu Type=a100 File=/dev/nvidia[0-1]
NodeName=gpu02 Name=gpu Type=t4 File=/dev/nvidia[2-3]
NodeName=gpu[03-04] Name=gpu Type=t4 File=/dev/nvidia[0-1]
"""
REASON = 'fan <b>2</b> "failed"'


def gpus_in(gres):
    return sum(map(int, re.findall(r"gpu:\w+:(\d+)", gres)))


def by_sinfo(slurm):
    """What each partition has, from a row for each of its nodes."""
    fields = "PartitionName:|,StateLong:|,CPUsState:|,Gres:|,GresUsed:|"
    nodes, cpus, gpus = (defaultdict(Counter) for _ in range(3))
    for line in slurm.run("sinfo", "-haNO", fields).splitlines():
        queue, state, counts, offered, used = line.split("|")[:5]
        allocated, idle, other, _ = map(int, counts.split("/"))
        state = state.rstrip("*-")
        free = {"reserved": "reserved", "idle": "idle", "mixed": "idle", "allocated": "idle"}
        free = free.get(state, "unavailable")
        nodes[queue][state] += 1
        cpus[queue].update({"allocated": allocated, free: idle + other})
        gpus[queue].update({"allocated": gpus_in(used), free: gpus_in(offered) - gpus_in(used)})
    return {queue: (+nodes[queue], +cpus[queue], +gpus[queue]) for queue in nodes}


def test_every_figure_equals_slurms(start_slurm, release, visit):  # noqa: F811
    slurm = start_slurm(release, settings=MORE_NODES, gres=GRES, more_nodes=["gpu03", "gpu04"])
    daemon = slurm.sandbox.start_jobbus("state_dir: state\n" + config("slurm"), user="root")
    slurm.wait_for(
        "RUNNING",
        slurm.submit("-w", "gpu01", "-c32", "--gres=gpu:1", "-J", "greedy"),
        slurm.submit("-w", "gpu02", "-c3", "--gres=gpu:t4:1"),
        slurm.submit("-w", "gpu04", "-p", "wide", "-c2", "--gres=gpu:1"),
    )
    slurm.run("scontrol", "update", "nodename=gpu04,cpu01", "state=drain", f"reason={REASON}.")
    reservation = ["starttime=now", "duration=60", "users=bob", "nodes=gpu03"]
    slurm.run("scontrol", "create", "reservation", *reservation)
    slurm.submit("-c8", "--gres=gpu:4", "--array=1-3")
    slurm.submit("-p", "cpu", "-c2")

    def agrees():
        page, theirs = daemon.scrape(), by_sinfo(slurm)
        assert theirs["wide"][0] == {"mixed": 1, "reserved": 1, "draining": 1, "drained": 1}
        families = [f"jobbus_queue_{it}" for it in ("nodes", "cpus", "gpus")]
        assert {
            q: tuple(page.by("state", it, queue=q) for it in families) for q in theirs
        } == theirs
        asked = defaultdict(Counter)
        for queue, cpus, gres in slurm.queue("%P|%C|%b", "-t", "PD"):
            asked["cpus"][queue] += int(cpus)
            asked["gpus"][queue] += int(gres[-1]) if "gpu" in gres else 0
        assert asked["gpus"]["gpu"] == 12
        assert {it: page.by("queue", f"jobbus_pending_{it}") for it in asked} == {
            name: +it for name, it in asked.items()
        }
        return page

    page = eventually(agrees, 60)
    assert page.by("gpu_type", "jobbus_stranded_gpus") == {"a100": 3}
    nodes = json.loads(slurm.run("jobbus", "nodes", "--json"))["nodes"]
    assert len(nodes) == 6
    for node in nodes:
        shown = slurm.run("env", "SLURM_TIME_FORMAT=%s", "scontrol", "show", "node", node["name"])
        fields = dict(re.findall(r"(\w+)=(\S+)", shown))
        assert node["cpus"]["allocated"] == int(fields["CPUAlloc"])
        assert page.total("jobbus_node_cpus", node=node["name"]) == int(fields["CPUTot"])
        assert page.total("jobbus_node_gpus", node=node["name"]) == gpus_in(fields["Gres"])
        assert node["memory_bytes"]["allocated"] == int(fields["AllocMem"]) << 20
        assert sorted(node["queues"]) == sorted(fields["Partitions"].split(","))
        if found := re.search(r"Reason=(.*) \[\w+@(\d+)\]", shown):
            assert (node["reason"], node["since"]) == (found[1], int(found[2]))
    assert page.by("node", "jobbus_node_unavailable_info").keys() == {"gpu04", "cpu01", "cpu02"}
    assert re.search(rf"gpu04 +draining +wide +{REASON}", slurm.run("jobbus", "nodes"))

    browser = visit(f"{PAGE}#/nodes")
    for width in (1360, 390):
        browser.set_viewport_size({"width": width, "height": 800})
        expect(browser.locator(".map a")).to_have_count(6)
        expect(card(browser, "Nodes that need a look")).to_contain_text(REASON)
        assert browser.evaluate("document.documentElement.scrollWidth") <= width
        browser.locator(".map a", has_text="gpu01").click()
        expect(browser.locator(".about")).to_contain_text("3 idle GPUs, with no CPU or memory left")
        expect(card(browser, "Jobs")).to_contain_text("greedy")
        browser.go_back()


def test_a_drained_nomad_node_says_why_and_since_when(start_nomad, start_daemon):
    nomad = start_nomad()
    daemon = start_daemon(config("nomad", address=nomad.url, token=nomad.token))
    daemon.wait_for(lambda page: page.by("state", "jobbus_node_info") == {"idle": 1})
    path = f"/v1/node/{nomad.call('/v1/nodes')[0]['ID']}"
    nomad.call(f"{path}/drain", {"DrainSpec": {"Deadline": -1}, "Meta": {"message": REASON}})
    daemon.wait_for(lambda page: page.by("reason", "jobbus_node_unavailable_info") == {REASON: 1})

    def agrees():
        (node,) = json.loads(run_jobbus("nodes", "--json").stdout)["nodes"]
        since = datetime.fromisoformat(nomad.call(path)["LastDrain"]["StartedAt"]).timestamp()
        assert (node["state"], node["since"], node["cpus"]["idle"]) == ("drained", since, 0)

    eventually(agrees)
