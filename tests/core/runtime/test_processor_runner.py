import threading
from typing import ClassVar

from msgspec.structs import replace

from jobbus.model import Fact, Family, HostUsage, Origin, Queue, Snapshot, Table
from jobbus.plugin import Processor
from jobbus.runtime.runners.collector import next_poll
from jobbus.runtime.snapshots import SnapshotStore
from jobbus.transport.codec import EnvelopeFactory
from tests.support.jobs import job, queue

SEEN = Family("seen", "Things seen.")


class Ping(Fact, frozen=True):
    kind: ClassVar[str] = "ping"


class Fragile(Processor):
    inputs = (HostUsage,)

    def process(self, tick):
        seen = tick.state.mapping("seen", int)
        for host in tick.changed(HostUsage):
            seen["hosts"] = seen.get("hosts", 0) + 1
            yield SEEN.table({(): seen["hosts"] / host.event.cpus})


def test_a_processor_that_raises_costs_only_its_own_tables_and_recovers(make_rig):
    rig = make_rig("processors: {fragile: }", plugins={"fragile": Fragile})
    assert rig.tick(HostUsage(cpus=1)).value("seen") == 1
    page = rig.tick(HostUsage(cpus=0), queue(job(1)), failing=["fragile"])
    assert (page.value("seen"), page.value("jobbus_job_info")) == (None, 1)
    rig.tick(HostUsage(cpus=1), failing=["fragile"])
    assert rig.tick(after=60).value("seen") == 2  # the failed run's change of state was undone


def test_tables_pass_a_rewriter_that_hangs(make_rig, cleanup):
    released = threading.Event()
    cleanup.callback(released.set)

    class Stuck(Processor):
        inputs = (Table,)
        rewrites_tables = True

        def process(self, tick):
            released.wait()
            return []

    rig = make_rig("processors: {stuck: {timeout: 50ms}}", plugins={"stuck": Stuck})
    for cpus in (1, 2):
        page = rig.tick(HostUsage(cpus=cpus), after=60, failing=["stuck"])
        assert page.value("jobbus_host_cpus") == cpus


def test_a_fact_that_arrives_again_is_shown_once(make_rig):
    class Counting(Processor):
        inputs = (Ping,)

        def process(self, tick):
            seen = tick.state.mapping("seen", int)
            seen["pings"] = seen.get("pings", 0) + len(tick.facts(Ping))
            yield SEEN.table({(): seen["pings"]})

    rig = make_rig("processors: {counting: }", plugins={"counting": Counting}, events=[Ping])
    ping = Ping(id="a", cluster="lab", time=1)
    rig.tick(ping, ping)
    rig.restart()
    assert rig.tick(ping, Ping(id="b", cluster="lab", time=1)).value("seen") == 2


def test_a_withdrawal_does_not_remove_a_successors_snapshot(rig):
    old = rig.publish(queue(job(1)), node="old")
    new = rig.publish(queue(job(1)), node="new")
    rig.withdraw(old)
    assert rig.tick().value("jobbus_job_info") == 1
    rig.withdraw(new)
    assert rig.tick().value("jobbus_job_info") is None


def test_polls_keep_their_grid_and_skip_what_an_overrun_missed():
    assert next_poll(100, now=101, interval=10) == 110
    assert next_poll(100, now=135, interval=10) == 140


class Doubler(Processor):
    """Doubles a host's CPUs where they are odd, hides 4, and fails at 13."""

    inputs = (Table,)
    rewrites_tables = True

    def process(self, tick):
        for table in tick.tables:
            if table.family.name == "jobbus_host_cpus" and table.rows:
                (cpus,) = table.values
                assert cpus != 13
                if cpus % 2 or cpus == 4:
                    yield table.family.table(
                        {table.rows[0]: cpus % 2 * 2 * cpus or None}, table.origin
                    )


def test_a_rewriters_table_stands_until_the_earlier_one_changes(make_rig):
    rig = make_rig("processors: {doubler: }", plugins={"doubler": Doubler})
    shown = [rig.tick(HostUsage(cpus=it)).value("jobbus_host_cpus") for it in (1, 1, 2, 3, 4, 6, 5)]
    assert shown == [2, 2, 2, 6, None, 6, 10]
    assert rig.tick(after=100).value("jobbus_host_cpus") is None


def test_what_a_rewriter_hid_comes_back_while_it_fails(make_rig):
    rig = make_rig("processors: {doubler: }", plugins={"doubler": Doubler})
    assert not rig.tick(HostUsage(cpus=4)).select("jobbus_host_cpus")
    page = rig.tick(HostUsage(cpus=13), node="n2", failing=["doubler"])
    assert page.value("jobbus_host_cpus", node="n1") == 4
    assert not rig.tick(HostUsage(cpus=4), node="n2", after=60).select("jobbus_host_cpus")


def test_a_rewriter_that_is_not_due_gives_way_to_an_earlier_tables_change(make_rig):
    class Hider(Processor):
        inputs = (Queue,)
        rewrites_tables = True

        def process(self, tick):
            origin = Origin("lab", f"nodes:{tick.latest(HostUsage)[0].key}")
            yield Family("jobbus_host_cpus", "").table({}, origin)

    rig = make_rig("processors: {hider: }", plugins={"hider": Hider})
    assert not rig.tick(HostUsage(cpus=1)).select("jobbus_host_cpus")
    assert rig.tick(HostUsage(cpus=2)).value("jobbus_host_cpus") == 2


def test_a_counter_that_waits_for_the_journal_does_not_outlive_a_reload(make_rig):
    folded = "{overrides: {jobbus_jobs_started_total: {drop_labels: [queue]}}}"
    rig = make_rig(f"processors: {{cardinality: {folded}}}")
    rig.journal._db.execute("PRAGMA query_only = ON")
    rig.tick(queue(), failing=["journal"])
    page = rig.tick(queue(job(1)), failing=["journal"])
    assert not page.select("jobbus_jobs_started_total")
    rig.reload("")
    rig.journal._db.execute("PRAGMA query_only = OFF")
    assert len(rig.tick().select("jobbus_jobs_started_total")) == 1


def test_a_snapshot_of_another_type_takes_a_key_over_whole():
    store, host = SnapshotStore(), EnvelopeFactory("n1").stamp(HostUsage(), "lab", "host", 9)
    store.put(host, 0)
    store.put(replace(host, event=queue()), 0)
    assert [type(it.event) for it in store.latest(Snapshot)] == [Queue]
