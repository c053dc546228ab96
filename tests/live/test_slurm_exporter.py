"""Every family of the `slurm_exporter` profile, against the text of Slurm's commands."""

import re
from collections import Counter, defaultdict

from jobbus_plugins.processors.compat.slurm import SlurmExporter
from tests.live.slurm import FAIR_SHARE, QUIET_SCHEDULER, database_sandbox
from tests.support.waiting import eventually

NODES = [f"n{number:02}" for number in range(1, 15)]
_HARDWARE = "NodeAddr=127.0.0.1 NodeHostname=ctl CPUs=4 RealMemory=4000"
SETTINGS = f"""
{FAIR_SHARE}{QUIET_SCHEDULER}
PriorityFlags=NO_FAIR_TREE
KillWait=600
ReturnToService=0
RebootProgram=/bin/true
SuspendProgram=/bin/true
ResumeProgram=/bin/true
{"".join(f"NodeName={name} {_HARDWARE} Port=171{name[1:]}{chr(10)}" for name in NODES)}
NodeName=future {_HARDWARE} Port=17201 State=FUTURE
NodeName=unlisted {_HARDWARE} Port=17202 State=DOWN
NodeName=hidden {_HARDWARE} Port=17203 State=DOWN
NodeName=cloud {_HARDWARE} Port=17204 State=CLOUD
PartitionName=private Nodes=hidden Hidden=YES
PartitionName=rented Nodes=cloud SuspendTime=600
PartitionName=many Nodes={",".join(NODES)},future
"""
STATUSES = {
    "gpu01": "mixed",
    "cpu01": "idle",
    "n01": "allocated",
    "n02": "drained",
    "n03": "draining",
    "n04": "down",
    "n05": "reserved",
    "n06": "maint",
    "n07": "mixed$",
    "n08": "fail",
    "n09": "failing",
    "n10": "completing",
    "n11": "mixed@",
    "n12": "draining",
}
QUEUE_STATES = (
    *("pending", "running", "suspended", "cancelled", "completing", "completed"),
    *("configuring", "failed", "timeout", "preempted", "node_fail"),
)
SDIAG = {
    "threads": "Server thread count",
    "queue_size": "Agent queue size",
    "dbd_queue_size": "DBD Agent queue size",
    "last_cycle": "Last cycle",
    "mean_cycle": "Mean cycle",
    "cycle_per_minute": "Cycles per minute",
    "backfill_last_cycle": "bf Last cycle",
    "backfill_mean_cycle": "bf Mean cycle",
    "backfill_depth_mean": "bf Depth Mean",
    "backfilled_jobs_since_start_total": "bf Total backfilled jobs (since last slurm start)",
    "backfilled_jobs_since_cycle_total": "bf Total backfilled jobs (since last stats cycle start)",
    "backfilled_heterogeneous_total": "bf Total backfilled heterogeneous job components",
}
LABELS = {family.name: family.labels for family in SlurmExporter.families}


def fill_the_cluster(slurm):
    def on(node, *options, **others):
        return slurm.submit("-p", "many", "-w", node, "-t30", *options, **others)

    def reserve(name, nodes, *flags):
        when = ["starttime=now", "duration=60", "users=root"]
        slurm.run("scontrol", "create", f"reservation={name}", f"nodes={nodes}", *when, *flags)

    first = slurm.submit("-A", "ml", "-w", "gpu01", "--gres=gpu:a100:2", "-c4", "--mem=8G")
    array, het = slurm.submit("--array=0-9%2", "-c2"), slurm.submit("-c2", ":", "--gres=gpu:t4:1")
    suspended, cancelled = slurm.submit("-A", "physics", user="bob"), slurm.submit("-c3")
    stubborn = on("n10", script="trap '' TERM; touch trapped; sleep 900")
    lost = on("n04", "--no-requeue")
    slurm.wait_for(
        "RUNNING",
        *(first, f"{array}_0", f"{array}_1", f"{het}+0", f"{het}+1"),
        *(suspended, cancelled, stubborn, lost),
        slurm.submit("-N2", "--ntasks-per-node=2", "--mem-per-cpu=1G", "-J", "a b", user="bob"),
        slurm.submit("-p", "secret", "-A", "physics"),
        *(on(node, "-c4") for node in ("n01", "n09", "n12")),
        *(on(node) for node in ("n03", "n07", "n11", "n13")),
    )
    slurm.submit(f"--dependency=afterok:{first}", "--array=1-3", "-A", "physics", user="bob")
    slurm.submit("-H", "-p", "gpu,short")
    failed, withdrawn = slurm.submit(script="exit 3"), slurm.submit("-H", "--array=1-4")
    eventually((slurm.sandbox.folder / "trapped").exists)
    slurm.run("scontrol", "suspend", suspended)
    slurm.run("scancel", cancelled, stubborn, withdrawn)
    for state, nodes in {"drain": "n02,n03,n12", "down": "n04", "fail": "n08,n09,n13"}.items():
        slurm.run("scontrol", "update", f"nodename={nodes}", f"state={state}", "reason=test")
    slurm.run("scontrol", "update", "nodename=n14", "state=drain", "reason=test")
    reserve("course", "n05")
    reserve("repair", "n06,n07,n14", "flags=maint,ignore_jobs")
    slurm.run("scontrol", "reboot", "n11")
    slurm.wait_for("FAILED", failed)
    slurm.wait_for("CANCELLED", cancelled)
    slurm.wait_for("NODE_FAIL", lost)


def rows(slurm, *command):
    return [line.split("|") for line in slurm.run(*command).splitlines()]


def partitions(slurm):
    """Those with nodes, since jobbus knows of no others. 22.05 hides a cloud node that is off."""
    listed = rows(slurm, "sinfo", "-aho", "%R|%C")
    return {name: cpus for name, cpus in listed if cpus != "0/0/0/0"}


def from_sinfo(slurm):
    def cpus(name, row, text, allocated="alloc"):
        figures = zip((allocated, "idle", "other", "total"), text.split("/"), strict=True)
        for state, figure in figures:
            families[f"slurm_{name}_{state}"][row] = int(figure)

    families = defaultdict(dict)
    cpus("cpus", (), slurm.run("sinfo", "-aho", "%C"))
    for partition, text in partitions(slurm).items():
        cpus("partition_cpus", (partition,), text, "allocated")
    columns = "NodeList:|,StateLong:|,CPUsState:|,AllocMem:|,Memory:|,Gres:|,GresUsed:200"
    nodes = {row[0]: row for row in rows(slurm, "sinfo", "-ahNO", columns)}.values()
    for node, status, text, allocated, total, _, _ in nodes:
        cpus("node_cpu", (node, status), text)
        families["slurm_node_mem_alloc"][node, status] = int(allocated)
        families["slurm_node_mem_total"][node, status] = int(total)
    groups = rows(slurm, "sinfo", "-aho", "%D|%T")
    for state in ("alloc", "comp", "down", "drain", "err", "fail", "idle", "maint", "mix", "resv"):
        start = state.replace("resv", "res")
        families[f"slurm_nodes_{state}"][()] = sum(int(n) for n, s in groups if s.startswith(start))
    total, used = (
        sum(int(count) for node in nodes for count in re.findall(r"gpu:\w+:(\d+)", node[column]))
        for column in (5, 6)
    )
    gpus = {"alloc": used, "idle": total - used, "total": total, "utilization": used / total}
    return families | {f"slurm_gpus_{name}": {(): figure} for name, figure in gpus.items()}


def from_squeue(slurm):
    families = defaultdict(Counter)
    tasks = slurm.queue("%T|%r|%a|%u|%C")
    for state in QUEUE_STATES:
        families[f"slurm_queue_{state}"][()] = sum(task[0] == state.upper() for task in tasks)
    dependent = sum(task[:2] == ["PENDING", "Dependency"] for task in tasks)
    families["slurm_queue_pending_dependency"][()] = dependent
    for state, _, account, user, cpus in tasks:
        for owner, name in {"account": account, "user": user}.items():
            if state in ("PENDING", "RUNNING", "SUSPENDED"):
                families[f"slurm_{owner}_jobs_{state.lower()}"][name,] += 1
            if state == "RUNNING":
                families[f"slurm_{owner}_cpus_running"][name,] += int(cpus)
    for partition in partitions(slurm):
        pending = slurm.queue("%i", "-t", "PD", "-p", partition)
        families["slurm_partition_jobs_pending"][partition,] = len(pending)

    fields = (
        "Account JobID Name tres-alloc State NodeList Partition GroupID GroupName UserID UserName"
    )
    columns = ",".join(f"{field}:|" for field in fields.split())
    for account, job_id, name, tres, state, *rest, _ in rows(
        slurm, "squeue", "-ahO", columns, "-t", "all"
    ):
        held = re.match(r"cpu=(\d+),mem=(\d+)([MG])", tres) if rest[0] else None
        cpus, memory = (held[1], int(held[2]) * {"M": 1, "G": 1024}[held[3]]) if held else (0, 0)
        if state == "COMPLETING" and slurm.release != "22.05":
            state = "CANCELLED COMPLETING"  # the text shows only the flag
        families["slurm_jobs"][
            account, job_id, name, str(cpus), str(memory), f"[{state}]", *rest
        ] = 1
    return families


def from_sdiag_and_sshare(slurm, with_shares):
    sdiag = slurm.statistics()
    families = {f"slurm_scheduler_{k}": {(): sdiag[v]} for k, v in SDIAG.items() if v in sdiag}
    if with_shares:
        families["slurm_account_fairshare"] = {
            (account,): share["factor"]
            for (account, user), share in slurm.shares().items()
            if not user
        }
    return families


def profile(page):
    families = defaultdict(dict)
    for sample in page.all:
        if sample.name.startswith("slurm_"):
            row = tuple(sample.labels.get(label, "") for label in LABELS[sample.name])
            families[sample.name][row] = sample.value
    return families


def series(families):
    return {(name, row, value) for name, its in families.items() for row, value in its.items()}


def test_the_profile_says_what_slurms_commands_say(start_slurm, release, tmp_path, cleanup):
    database = database_sandbox(tmp_path, cleanup)
    slurm = start_slurm(release, settings=SETTINGS, accounting=database, more_nodes=NODES)
    slurm.run_up_usage()
    fill_the_cluster(slurm)

    def has_every_status():
        statuses = dict(rows(slurm, "sinfo", "-hNo", "%N|%T"))
        assert {node: statuses[node] for node in STATUSES} == STATUSES

    eventually(has_every_status)

    def agrees(settings):
        settings = settings | {"collect": ["jobs", "nodes", "scheduler", "fairshare"]}
        page = slurm.poll(settings, processors={"compat": {"profiles": ["slurm_exporter"]}})
        with_shares = "url" not in settings or release != "22.05"
        said = from_sdiag_and_sshare(slurm, with_shares) | from_sinfo(slurm) | from_squeue(slurm)
        ours, slurms = series(profile(page)), series(said)
        assert ours == slurms, f"{settings}\nours: {ours - slurms}\nSlurm's: {slurms - ours}"
        return said

    said = [eventually(lambda it=it: agrees(it), 15) for it in slurm.sources().values()]
    # sdiag has no rate of cycles in its first minute.
    assert LABELS.keys() - said[0].keys() <= {"slurm_scheduler_cycle_per_minute"}
