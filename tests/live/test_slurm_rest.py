"""A real slurmrestd beside the real commands, and both against `sdiag` and `sshare`."""

import json

from tests.live.slurm import FAIR_SHARE, QUIET_SCHEDULER, database_sandbox
from tests.live.test_slurm import submit_assorted_jobs
from tests.support.waiting import eventually

EVERYTHING = {"collect": ["jobs", "nodes", "scheduler", "fairshare"]}
STATISTICS = {
    "threads": ("Server thread count", 1),
    "agent_queue_messages": ("Agent queue size", 1),
    "accounting_queue_messages": ("DBD Agent queue size", 1),
    "last_cycle_seconds": ("Last cycle", 1e6),
    "mean_cycle_seconds": ("Mean cycle", 1e6),
    "backfill_last_cycle_seconds": ("bf Last cycle", 1e6),
    "backfill_mean_cycle_seconds": ("bf Mean cycle", 1e6),
    "backfill_mean_depth_jobs": ("bf Depth Mean", 1),
    "backfilled_jobs_total": ("bf Total backfilled jobs (since last slurm start)", 1),
}


def jobs_and_nodes(page):
    """Leave out what depends on the clock, and what is compared with Slurm's own text."""
    others = ("collector", "scheduler", "fair_share", "oldest_pending", "events_dropped")
    return {
        (sample.name, frozenset(sample.labels.items())): sample.value
        for sample in page.all
        if not sample.name.removeprefix("jobbus_").startswith(others)
    }


def statistics(page):
    return {name: page.value(f"jobbus_scheduler_{name}") for name in STATISTICS}


def shares(page):
    found = {}
    for name in ("factor", "entitled", "used"):
        for sample in page.select(f"jobbus_fair_share_{name}_ratio"):
            owner = (sample.labels["account"], sample.labels.get("user", ""))
            found.setdefault(owner, {})[name] = sample.value
    return found


def test_every_source_gives_the_same_metrics(start_slurm, release, tmp_path, cleanup):
    database = database_sandbox(tmp_path, cleanup)
    slurm = start_slurm(release, settings=FAIR_SHARE + QUIET_SCHEDULER, accounting=database)
    slurm.run_up_usage()
    submit_assorted_jobs(slurm)
    sources = slurm.sources()
    if release == "24.11":
        sources["oldest API"] = sources["jwt"] | {"api_version": "v0.0.40"}
    assert len({share.get("factor") for share in slurm.shares().values()}) > 3

    def agrees(source):
        page = slurm.poll(sources[source] | EVERYTHING)
        sdiag = slurm.statistics()
        assert statistics(page) == {
            name: sdiag[label] / scale for name, (label, scale) in STATISTICS.items()
        }
        return page

    pages = {source: eventually(lambda source=source: agrees(source)) for source in sources}
    assert pages["commands"].total("jobbus_jobs", state="pending") == 48 + 60 + 2
    assert pages["commands"].value("jobbus_scheduler_backfilled_jobs_total") >= 2
    for source, page in pages.items():
        assert jobs_and_nodes(page) == jobs_and_nodes(pages["commands"]), source
        has_shares = source == "commands" or release != "22.05"
        assert shares(page) == (slurm.shares() if has_shares else {}), source
        drops = page.by("reason", "jobbus_events_dropped_total")
        assert drops == ({} if has_shares else {"fairshare_failed": 1}), source


def test_each_failure_says_what_to_do_and_mends_without_a_restart(start_slurm, release):
    slurm = start_slurm(release)
    slurm.wait_for("RUNNING", slurm.submit())
    slurm.write_token("short", lifespan=1)
    slurm.write_token()
    older = ["-s", "v0.0.37"] if release == "22.05" else ["-d", "v0.0.40", "-s", "slurmctld"]
    url = slurm.serve_with_jwt(*older)
    collectors = {
        "main": {"token_file": "short"},
        "tokenless": {},
        "misnamed": {"token_file": "jwt", "user": "alice"},
        "pinned": {"token_file": "jwt", "api_version": "v0.0.99"},
    }
    for name, settings in collectors.items():
        settings |= {"type": "slurm", "cluster": name, "url": url, "interval": "500ms"}
    config = {"state_dir": "state", "collectors": collectors, "sinks": {"prometheus": {}}}
    jobbus = slurm.sandbox.start_jobbus(json.dumps(config))

    def wait_for_log(collector, text):
        def logged():
            lines = jobbus.log.splitlines()
            assert any(collector in line and text in line for line in lines), jobbus.log

        eventually(logged)

    def wait_for_up(value):
        return jobbus.wait_for(
            lambda page: page.value("jobbus_collector_up", collector="main") == value
        )

    wait_for_log("tokenless", "give a token in `token_file`")
    wait_for_log("misnamed", "that `user` is its user")
    wait_for_log("pinned", f"remove `api_version`, or set {older[1]}")
    wait_for_log("main", "make another with `scontrol token`")
    slurm.write_token("short")
    wait_for_up(1)

    slurm.rest.kill()
    wait_for_log("main", "Connection refused; check `url`")
    wait_for_up(0)
    newer = ["-s", "v0.0.38"] if release == "22.05" else ["-d", "v0.0.42", "-s", "slurmctld"]
    slurm.serve_with_jwt(*newer)
    wait_for_log("main", f"API is now {newer[1]}")
    wait_for_up(1)
    jobbus.wait_for(lambda page: page.total("jobbus_jobs", state="running") == 1)

    slurm.controller.stop()
    wait_for_log("main", "is slurmctld running?")
    assert wait_for_up(0).total("jobbus_jobs_ended_total") == 0
    assert "Traceback" not in jobbus.log
    assert (slurm.sandbox.folder / "jwt").read_text().split(".")[1] not in jobbus.log
