"""squeue's text and its JSON must tell the same story."""

from tests.live.test_slurm import submit_assorted_jobs
from tests.support.daemon import read_json_lines
from tests.support.waiting import eventually

CONFIG = """
cluster: lab
state_dir: {0}-state
collectors:
  slurm: {{interval: 1s, ttl: 1m, format: {0}, collect: [jobs]}}
processors:
  compat: {{profiles: [slurm_exporter]}}
sinks:
  prometheus: {{listen: "127.0.0.1:0"}}
  json: {{path: {0}.jsonl}}
"""
FORGED = ["\nPENDING|99|99|N/A|", "|\n", "", " padded ", "x" * 1000, b"\xff\xfe|"]
MOVING = ("process_", "jobbus_collector_", "jobbus_scheduler_", "jobbus_oldest", "jobbus_account_")


def submit_what_text_tells_badly(slurm):
    for name in FORGED:
        slurm.submit("-H", "-J", name)
    stepped = slurm.submit("-H", "--array=1-19:3")
    slurm.run("scontrol", "update", f"job={stepped}_4", "timelimit=5")  # which splits it off
    late = slurm.submit("--begin=now+1day", "--array=1-9%2")
    slurm.run("scontrol", "hold", f"{late}_4")
    slurm.submit("-H", "--array=7")
    slurm.run("scancel", slurm.submit("-H", "--array=1-9"))
    for options in [
        "-p cpu -w cpu02",
        "-p cpu -N2",
        "-H -c2 : -c1",
        "-H --gpus-per-task=1 -n3 -t 400-0",
        "-H --gpus-per-socket=1 --sockets-per-node=2 -N2-3",
        "-H --mem-per-gpu=3G --gres=gpu:t4:1 -t 1-2:3",
        "-H --mem=0 -t 7",
    ]:
        slurm.submit(*options.split())


def series(daemon):
    samples = [it for it in daemon.scrape().all if not it.name.startswith(MOVING)]
    return {(it.name, *sorted(it.labels.items())): it.value for it in samples}


def test_both_formats_give_the_same_metrics_and_facts(start_slurm, release):
    slurm = start_slurm(release)
    sandbox, daemons = slurm.sandbox, []
    for form in ("text", "json"):
        (sandbox.folder / f"{form}.yaml").write_text(CONFIG.format(form))
        daemons.append(sandbox.start("jobbus", "run", "-c", f"{form}.yaml", user="monitor"))

    def all_see(name, **labels):
        def see(count):
            for daemon in daemons:
                daemon.wait_for(lambda page: page.total(name, **labels) == count, 60)

        return see

    all_see("jobbus_collector_up")(1)
    failed = [slurm.submit("--gpus=1", script="exit 3"), slurm.submit(script="kill -9 $$")]
    requeued, array = slurm.submit(), slurm.submit("--array=1-5%1")
    slurm.wait_for("FAILED", *failed)
    all_see("jobbus_jobs", state="running")(2)
    slurm.run("scontrol", "requeuehold", f"{requeued},{array}_1")
    slurm.wait_for("RUNNING", f"{array}_2")
    submit_assorted_jobs(slurm)
    submit_what_text_tells_badly(slurm)

    def same_series():
        text, json = map(series, daemons)
        assert sum(key[0] == "slurm_jobs" for key in json) == 44
        assert text == json

    def facts(form):
        lines = read_json_lines(sandbox.folder / f"{form}.jsonl")
        return {line["id"]: line for line in lines}

    def same_facts():
        assert facts("text") == facts("json")

    eventually(same_series, 60)
    eventually(same_facts)
    endings = [it["outcome"] for it in facts("text").values() if it["type"] == "job_ended"]
    assert sorted(endings) == ["cancelled"] * 9 + ["failed"] * 2
    assert all("ERROR" not in it.log and "WARNING" not in it.log for it in daemons)
