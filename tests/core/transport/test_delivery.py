from typing import ClassVar

from msgspec.structs import replace

from jobbus.model import Capacity, Fact, Health, HostUsage, Node, NodeUsage, Snapshot, Supply
from jobbus.storage.journal import JournalError
from jobbus.transport.codec import EnvelopeFactory
from tests.support.daemon import read_json_lines
from tests.support.jobs import job, queue

ENDED = "jobbus_jobs_ended_total"


class Reading(Snapshot, frozen=True):
    kind: ClassVar[str] = "reading"
    celsius: float


class Alarm(Fact, frozen=True, kw_only=True):
    kind: ClassVar[str] = "alarm"
    room: str


def poll(poller, *jobs):
    poller.publish(queue(*jobs), source="slurm")
    poller.turn()


def test_two_hubs_each_get_everything_and_one_that_was_down_misses_no_ending(network):
    first, second = network.hub("a"), network.hub("b")
    poller = network.agent("poller", first, second)
    poll(poller, job(1), job(2))
    network.until(
        lambda: first.page().total("jobbus_jobs") == second.page().total("jobbus_jobs") == 2
    )

    second.close()
    poll(poller, job(1, "failed"), job(2), job(3, "completed"))
    poll(poller, job(2))
    network.until(lambda: first.page().total(ENDED) == 2)
    second = network.hub("b", listen=second.address)
    network.until(lambda: second.page().total("jobbus_jobs") == 1)
    assert second.page().by("outcome", ENDED) == {"failed": 1, "completed": 1}
    assert [it.id for it in second.facts()] == [it.id for it in poller.facts()]


def test_an_agent_with_no_sinks_runs_only_lifecycle(network):
    poller = network.agent("poller", network.hub())
    poll(poller, job(1))
    assert not poller.page().select("jobbus_jobs")


def test_facts_outlast_a_restart_of_the_agent_and_count_once(network):
    hub = network.hub()
    poller = network.agent("poller", hub)
    poll(poller)
    poll(poller, job(1, "failed"))
    poller.close()
    poller = network.agent("poller", hub)
    network.until(lambda: hub.page().total(ENDED) == 1)
    poller.close()
    for name in ("poller", "standin"):  # a second poller sees the same ending
        poller = network.agent(name, hub)
        poll(poller, job(1), job(2))
        poll(poller, job(1, "failed"), job(2, "failed"))
        network.until(lambda: hub.page().value("jobbus_agent_up", node=name))  # noqa: B023
    network.until(lambda: hub.page().total(ENDED) >= 2)
    assert hub.page().total(ENDED) == 2


def test_facts_that_waited_for_a_mistyped_address_reach_the_right_one(network):
    wrong, hub = network.hub("gone"), network.hub()
    wrong.close()
    poller = network.agent("poller", wrong)
    poll(poller)
    poll(poller, job(1, "failed"))
    poller.close()
    network.agent("poller", hub)
    network.until(lambda: hub.page().total(ENDED) == 1)


def test_a_hub_that_cannot_store_a_fact_does_not_acknowledge_it(network, monkeypatch):
    def full(*_):
        raise JournalError("database or disk is full")

    hub = network.hub()
    poller = network.agent("poller", hub)
    poll(poller)
    monkeypatch.setattr(hub.journal, "commit", full)
    poll(poller, job(1, "failed"))
    network.until(lambda: "disk is full" in poller.problem)
    assert hub.drops["not_stored"]
    hub.close()
    hub = network.hub(listen=hub.address)
    network.until(lambda: hub.page().total(ENDED) == 1 and not poller.problem)


def test_a_frozen_hub_gets_only_the_newest_snapshot(network):
    hub = network.hub()
    agent = network.agent("n1", hub, bus="timeout: 200ms")
    network.until(lambda: hub.page().value("jobbus_agent_up", node="n1"))
    for cpus in range(1, 50):
        agent.publish(HostUsage(cpus=cpus))
        agent.turn()
    network.until(lambda: "no answer" in agent.problem, without=[hub])
    seen = set()
    network.until(lambda: seen.add(hub.page().value("jobbus_host_cpus")) or 49 in seen)
    assert seen <= {None, 1, 49}


def test_a_silent_agents_series_expire_and_its_node_shows_as_missing(network, monkeypatch):
    monkeypatch.setattr("jobbus.runtime.main_loop._HEALTH_TTLS", (1.0, 1.0))
    hub = network.hub()
    names = ("n1", "n2")
    nodes = [Node(name=it, available=True, cpus=Supply(), memory_bytes=Supply()) for it in names]
    network.agent("poller", hub).publish(Capacity(scheduler="slurm", nodes=tuple(nodes)))
    agent, stranger = network.agent("n1", hub), network.agent("typo", hub)
    for each in (agent, stranger):
        each.publish(NodeUsage(clock=0))

    def ups():
        return {it.labels["node"]: it.value for it in hub.page().select("jobbus_agent_up")}

    network.until(lambda: ups() == {"n1": 1, "n2": 0, "poller": 1, "typo": 1})
    assert hub.page().by("node", "jobbus_agent_unmatched") == {"typo": 1}
    agent.publish(HostUsage(cpus=4), ttl=1)
    network.until(lambda: hub.page().value("jobbus_host_cpus") == 4)
    agent.close()
    stranger.close()
    network.until(lambda: ups() == {"n1": 0, "n2": 0, "poller": 1})
    network.until(lambda: not hub.page().select("jobbus_host_cpus"))


def test_an_agent_in_a_misspelt_cluster_is_unmatched(rig):
    for event in (Health(version="0"), NodeUsage(clock=0)):
        envelope = replace(EnvelopeFactory("n1").stamp(event, "lba", "test", 60), relayed=True)
        rig.accept(envelope)
    assert not rig.tick().select("jobbus_agent_unmatched")
    assert rig.tick(Capacity(scheduler="slurm")).by("cluster", "jobbus_agent_unmatched") == {
        "lba": 1
    }


def test_two_agents_under_one_name_are_reported_on_both_sides(network, caplog):
    hub = network.hub()
    twins = [network.agent(name, hub, node="n1") for name in "ab"]
    network.until(lambda: [it.publish(HostUsage()) for it in twins] and hub.drops)
    network.until(lambda: "the hub says: two daemons report under this name" in caplog.text)
    assert hub.drops.keys() == {"duplicate_name"}


def test_events_of_a_plugin_that_the_hub_lacks_reach_its_log(network, tmp_path):
    log = tmp_path / "log.jsonl"
    hub = network.hub(rest=f"sinks: {{json: {{path: {log}, snapshots: true, exclude: health}}}}")
    agent = network.agent("n1", hub, events=[Reading, Alarm])
    agent.publish(Reading(21.5))
    agent.publish(Alarm(id="a1", cluster="lab", time=0, room="B"), ttl=0)
    network.until(lambda: log.exists() and len(read_json_lines(log)) == 2)
    lines = {line["type"]: line for line in read_json_lines(log)}
    assert (lines["reading"]["celsius"], lines["reading"]["node"]) == (21.5, "n1")
    assert (lines["alarm"]["room"], lines["alarm"]["id"]) == ("B", "a1")


def test_what_is_relayed_goes_no_further(network):
    top = network.hub("top")
    middle = network.hub("middle", bus=f"connect: ['{top.address}']", rest="")
    poller = network.agent("poller", middle)
    poll(poller)
    poll(poller, job(1, "failed"))
    network.until(lambda: middle.facts())
    middle.publish(HostUsage(cpus=2))
    network.until(lambda: top.page().value("jobbus_host_cpus"))
    assert (top.facts(), top.page().select("jobbus_jobs")) == ([], [])


def test_a_snapshot_over_the_hubs_limit_costs_only_itself(network, caplog):
    hub = network.hub(bus="max_poller_message_mib: 1")
    poller = network.agent("poller", hub)
    poller.publish(queue(job(1, name="x" * (2 << 20))), source="slurm")
    poller.publish(HostUsage(cpus=2))
    network.until(lambda: hub.page().value("jobbus_host_cpus"))
    assert poller.drops == {"oversize": 1}
    assert "a `queue` is over the hub's limit of 1 MiB" in caplog.text


def test_a_damaged_stored_fact_costs_no_other(network):
    hub = network.hub()
    poller = network.agent("poller", hub)
    poller.journal.commit({}, {"damaged": b"\xc1"})
    poll(poller)
    poll(poller, job(1, "failed"))
    network.until(lambda: hub.page().total(ENDED) == 1)
    assert poller.drops.keys() == {"malformed"}
