"""What each viewer gets from both listeners. tests/live/test_privacy.py has real accounts."""

import json
from contextlib import closing

import pytest
from msgspec.structs import replace

from jobbus.model import (
    FairShare,
    Family,
    GroupUsage,
    Health,
    JobMeters,
    Meter,
    Metrics,
    NodeUsage,
    Owner,
    Placement,
    Progress,
    Share,
)
from jobbus.plugin import Address, Batch, Secret, accounts
from jobbus_plugins.common.http_server import Auth, access, server
from jobbus_plugins.sinks.prometheus import PrometheusSink
from tests.support.daemon import fetch
from tests.support.jobs import job, queue, task
from tests.support.rig import PluginBench
from tests.support.samples import Samples
from tests.support.web import WebRig

UIDS = {"alice": 70_001, "bob": 70_002, "ops": 70_003, "70004": 70_004, "remote": None}
CONFIG = "processors: {lifecycle: {by: [user]}, compat: {profiles: [slurm_exporter, gflow]}}"
JOBS = (
    job(1, name="alpha", placements=(Placement("n1", ("1",)),)),
    job(2, user="bob", name="beta", account="lab-b"),
    job(3, "failed", name="gamma"),
    job(4, "pending", user="carol", uid=70_004, name="delta", account="lab-c"),
)
ALICES = ("alice", "alpha", "gamma", '"ml"', 'job_id="1"', '"id":"1"')


class Site(WebRig):
    def __init__(self, folder, monkeypatch, **settings):
        settings |= {"listen": Address("127.0.0.1", 0), "admins": ("ops",)}
        self.scraped = PluginBench(PrometheusSink, **settings)
        super().__init__(folder, CONFIG, **settings)
        names = {uid: name for name, uid in UIDS.items()}
        monkeypatch.setattr(server, "peer_uid", lambda connection: self._uid)
        for module in (accounts, access):
            monkeypatch.setattr(module, "account_name", names.get)

    def tick(self, *events, **options):
        super().tick(*events, **options)
        self.scraped.plugin.write(
            Batch(
                tables=self.output.tables, results=self.output.results, privacy=self.output.privacy
            )
        )

    def ask(self, who, path, headers=None):
        self._uid = UIDS[who]
        base = self.scraped.plugin._server.url if path == "metrics" else f"{self.url}/api/v1"
        return fetch(f"{base}/{path}", headers)[2].decode()

    def everything(self, who):
        paths = ("metrics", "jobs", "jobs?q=alpha", "jobs/1", "jobs/3", "events", "health")
        return "\n".join(self.ask(who, path) for path in paths)

    def close(self):
        self.scraped.close()
        super().close()


@pytest.fixture
def make_site(tmp_path, monkeypatch, cleanup):
    def make(private, **settings):
        site = cleanup.enter_context(closing(Site(tmp_path, monkeypatch, **settings)))
        site.tick(queue(private=private))
        site.tick(queue(*JOBS, private=private))
        return site

    return make


def listed(site, who, query=""):
    return [it["id"] for it in json.loads(site.ask(who, f"jobs?{query}"))["jobs"]]


def test_of_a_private_queue_each_sees_their_own_jobs_and_totals(make_site, caplog):
    site = make_site(private=True)
    seen = {who: listed(site, who, "sort=id") for who in UIDS}
    assert seen == {
        "alice": ["1", "3"],
        "bob": ["2"],
        "ops": [*"1234"],
        "70004": ["4"],
        "remote": [],
    }
    for who in ("bob", "remote"):
        assert [it for it in ALICES if it in site.everything(who)] == []
    assert [it for it in ALICES if it not in site.everything("ops")] == []
    page = Samples(site.ask("bob", "metrics"))
    assert page.by("job_id", "jobbus_job_info") == page.by("job_id", "slurm_jobs") == {"2": 1}
    assert (page.total("jobbus_jobs"), len(page.select("slurm_queue_running"))) == (3, 1)
    assert page.value("jobbus_series_withheld", subject="jobs") > 0
    answer = json.loads(site.ask("bob", "jobs?q=alpha"))
    assert answer["totals"] == {"running": 2, "ended": 1, "pending": 1}
    for path in ("metrics", "jobs", "jobs/1", "jobs/99", "events"):
        assert "add bob to `admins`" in site.ask("bob", path)
    assert caplog.text.count("add bob to `admins`") == 2  # once for each sink
    assert "set `auth`" in site.ask("remote", "metrics")


def test_it_stays_private_through_an_outage_and_a_restart(make_site):
    site = make_site(private=True)
    site.tick(after=1000)
    site.restart()
    site.tick(NodeUsage(clock=1, groups=(GroupUsage(owner=Owner("slurm", "7"), cpu_seconds=1),)))
    site.tick(
        NodeUsage(clock=2, groups=(GroupUsage(owner=Owner("slurm", "7"), cpu_seconds=2),)),
        after=700,
    )
    secrets = ("alice", "gamma", 'job_id="7"', '"id":"7"')
    assert [it for it in secrets if it not in site.everything("ops")] == []
    assert [it for it in secrets if it in site.everything("bob")] == []


def test_a_public_queue_is_open_to_all_beside_a_private_one(make_site):
    site = make_site(private=False)
    assert "ithheld" not in site.everything("remote").replace('"withheld":""', "")
    site.tick(queue(job("ns/hush"), scheduler="nomad", private=True))
    assert listed(site, "remote", "sort=id") == [*"1234"]
    assert Samples(site.ask("remote", "metrics")).by("job_id", "jobbus_job_info").keys() == {*"12"}


def test_what_comes_from_a_jobs_output_is_for_its_owner_even_in_a_public_queue(make_site):
    site = make_site(private=False)
    said = {"name": "hush-meter", "message": "hush-note", "source": "report", "total": 9}
    for done in range(5):
        meter = Meter(done=done, time=site.now, **said)
        progress = Progress((JobMeters(scheduler="slurm", job_id="1", meters=(meter,)),))
        site.tick(queue(*JOBS), progress, after=10)
    site.tick(queue(*JOBS), progress, after=4000)
    secrets = ("hush-meter", "hush-note", '"progress":', "progress_ratio", "stalled")
    for who in ("alice", "ops"):
        assert [it for it in secrets if it not in site.everything(who)] == []
    assert [it for it in secrets if it in site.everything("bob")] == []
    assert (listed(site, "alice", "flag=stalled"), listed(site, "bob", "flag=stalled")) == (
        ["1"],
        [],
    )
    assert listed(site, "bob", "sort=id") == [*"1234"]
    for path in ("metrics", "jobs", "jobs/1", "events"):
        assert "the progress of other users' jobs" in site.ask("bob", path)


@pytest.mark.parametrize("shares_are_private", [False, True])
def test_fair_share_is_private_or_not_by_itself(make_site, shares_are_private):
    site = make_site(private=not shares_are_private)
    shares = Share("ml", "", 0.5), Share("ml", "alice", 0.1), Share("ml", "bob", 0.2)
    site.tick(FairShare(scheduler="slurm", shares=shares, private=shares_are_private))
    page = Samples(site.ask("bob", "metrics"))
    users = page.by("user", "jobbus_fair_share_factor_ratio").keys()
    assert users == ({"bob"} if shares_are_private else {"", "alice", "bob"})
    assert bool(page.select("slurm_account_fairshare")) != shares_are_private
    assert len(page.select("jobbus_job_info")) == 1 + shares_are_private


def test_a_third_partys_label_is_taken_to_name_a_job(make_site):
    site = make_site(private=True)
    seats = Family("seats", "Seats.", ("cluster", "holder")).table({("lab", "alice"): 1})
    site.tick(Metrics((seats, Family("all_seats", "Seats.", ("cluster",)).table({("lab",): 1}))))
    page = Samples(site.ask("bob", "metrics"))
    assert (page.value("seats"), page.value("all_seats")) == (None, 1)


def test_whoever_passes_auth_sees_everything(make_site):
    site = make_site(private=True, auth=Auth(token=Secret("of-the-scraper")))
    for path in ("metrics", "jobs"):
        assert "alpha" in site.ask("remote", path, {"Authorization": "Bearer of-the-scraper"})
        assert site.ask("bob", path).startswith("send `Authorization")


def test_saved_names_are_private_until_the_queue_has_been_heard_from(make_site):
    site = make_site(private=True)
    state = [it for it in site.journal.all_state() if it[0] != "jobbus privacy"]
    site.journal.replace_state(state)  # as an upgrade finds it
    site.restart()
    site.tick()
    assert "alice" in site.ask("ops", "metrics")
    assert "alice" not in site.everything("bob")
    assert "not yet heard from" in site.ask("bob", "events")


@pytest.mark.parametrize("relayed", [False, True])
def test_with_no_queue_only_this_hosts_own_cgroups_are_public(
    tmp_path, monkeypatch, cleanup, relayed
):
    site = cleanup.enter_context(closing(Site(tmp_path, monkeypatch)))
    usage = NodeUsage(clock=1, groups=(GroupUsage(owner=Owner("slurm", "7"), cpu_seconds=1),))
    for event in (usage, Health(version="1")):
        site.accept(replace(site.publish(event), relayed=relayed))
    site.tick()
    for path, mention in [("metrics", 'job_id="7"'), ("jobs", '"id":"7"')]:
        answer = site.ask("bob", path)
        assert (mention in answer, "add bob to `admins`" in answer) == (not relayed, relayed)


def test_a_private_queue_that_has_gone_hides_nothing_of_another_cluster(make_site):
    site = make_site(private=True)
    site.restart()
    site.tick(queue(job(9, user="dave")), cluster="renamed")
    assert "9" in Samples(site.ask("bob", "metrics")).by("job_id", "slurm_jobs")


@pytest.mark.parametrize("private", [False, True])
def test_an_arrays_progress_is_as_public_as_its_queue(make_site, private):
    site = make_site(private=private)
    site.tick(queue(task(6, 0), task(6, 1, "completed"), private=private))
    page = Samples(site.ask("bob", "metrics"))
    assert page.value("jobbus_job_progress_ratio", job_id="6") == (None if private else 0.5)
    assert bool(page.select("jobbus_series_withheld")) == private
