"""A private Slurm: a controller, three live nodes, one that is down, and pretend GPUs."""

import json
import os
import re
import socket
import subprocess
from contextlib import closing

from tests.live.sandbox import LAB, Sandbox
from tests.support.samples import Samples
from tests.support.waiting import eventually

SUITES = {"22.05": "bookworm", "24.11": "trixie"}

CONFINING = ("freezer", "devices")

FAIR_SHARE = """
PriorityType=priority/multifactor
AccountingStorageEnforce=limits
"""
QUIET_SCHEDULER = """
SchedulerParameters=bf_interval=1,sched_interval=600,batch_sched_delay=0
"""
"""It runs only when something happens, so that sdiag's figures keep still."""

_NODE = "NodeAddr=127.0.0.1 NodeHostname=ctl"
_SLURM_CONF = f"""
ClusterName=lab
SlurmctldHost=ctl(127.0.0.1)
SlurmUser=root
AuthInfo=cred_expire=5
MessageTimeout=3
StateSaveLocation=/var/tmp/state
SlurmdSpoolDir=/var/tmp/%n
SlurmdPidFile=/run/slurmd-%n.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
SchedulerParameters=bf_interval=1,sched_interval=1,batch_sched_delay=0,requeue_delay=5
ReturnToService=2
DefMemPerCPU=500
MaxArraySize=10001
GresTypes=gpu
NodeName=gpu01 {_NODE} Port=17001 CPUs=32 RealMemory=64000 Gres=gpu:a100:4
NodeName=gpu02 {_NODE} Port=17002 CPUs=32 RealMemory=64000 Gres=gpu:a100:2,gpu:t4:2
NodeName=cpu01 {_NODE} Port=17003 CPUs=4 RealMemory=8000
NodeName=cpu02 {_NODE} Port=17004 CPUs=4 RealMemory=8000 State=DOWN
PartitionName=gpu Nodes=gpu[01-02] Default=YES MaxTime=INFINITE
PartitionName=short Nodes=gpu[01-02] MaxTime=60
PartitionName=cpu Nodes=cpu[01-02] MaxTime=1-0
PartitionName=secret Nodes=gpu01 Hidden=YES
"""
_GRES_CONF = """
NodeName=gpu01 Name=gpu Type=a100 File=/dev/nvidia[0-3]
NodeName=gpu02 Name=gpu Type=a100 File=/dev/nvidia[0-1]
NodeName=gpu02 Name=gpu Type=t4 File=/dev/nvidia[2-3]
"""
_ACCOUNTING = """
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStorageTRES=gres/gpu,gres/gpu:a100
"""
_IN_CGROUPS = """
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
"""
_JWT = """
AuthAltTypes=auth/jwt
AuthAltParameters=jwt_key=/etc/slurm/jwt.key
"""
_DBD_CONF = """
DbdHost=ctl
SlurmUser=root
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=slurm
"""
_LIVE_NODES = ("gpu01", "gpu02", "cpu01")


def database_sandbox(folder, cleanup):
    """Debian 12, for MariaDB: 24.11's slurmdbd dies on its first query to Debian 13's."""
    (folder / "database").mkdir()
    return cleanup.enter_context(closing(Sandbox("bookworm", folder / "database")))


class Slurm:
    """`accounting` is True, or a sandbox from `database_sandbox`. `settings` may add nodes.

    In a sandbox with the `CONFINING` controllers, 22.05 keeps each job to its own GPUs.
    """

    def __init__(
        self,
        sandbox,
        release,
        settings="",
        accounting=False,
        more_nodes=(),
        gres=_GRES_CONF,
        cgroup_conf="",
        zone="UTC0",
    ):
        self.sandbox = sandbox
        self.release = release
        self.zone = zone
        """In which slurmdbd adds up each hour."""
        self.run = sandbox.run
        extras = LAB / "slurm-extras" / SUITES[release] / "usr"
        subprocess.run(["cp", "-a", extras, sandbox.path("/")], check=True)
        key = sandbox.path("/etc/slurm/jwt.key")
        key.touch(0o600)
        key.write_bytes(os.urandom(32))
        settings = _JWT + (_ACCOUNTING if accounting else "") + settings
        cgroups = "cgroup/v1" if release == "22.05" else "disabled"
        if sandbox.cgroups:
            settings += _IN_CGROUPS
            cgroups += "\nConstrainDevices=yes"
        self._configure("slurm.conf", _SLURM_CONF + settings)
        self._configure("gres.conf", gres)
        self._configure("cgroup.conf", f"CgroupPlugin={cgroups}\n{cgroup_conf}")
        assert release in self.run("squeue", "--version")
        self.run("install", "-d", "-o", "munge", "/run/munge")
        self.run("munged", user="munge")
        if accounting:
            self._start_accounting(sandbox if accounting is True else accounting)
        self.start_controller()
        nodes = (*_LIVE_NODES, *more_nodes)
        for node in nodes:
            sandbox.start("slurmd", "-D", "-N", node)
        idle = {f"{node} idle" for node in nodes}
        eventually(lambda: idle <= set(self.run("sinfo", "-hNo", "%N %t").splitlines()), 90)

    def start_controller(self):
        self.controller = self.sandbox.start("slurmctld", "-D", "-i")
        eventually(lambda: "UP" in self.run("scontrol", "ping"), 60)

    def serve_on_socket(self, user="monitor"):
        """Start a slurmrestd that takes its own user at their word, and return its URL."""
        path = f"/lab/{user}.sock"
        self._serve(["-a", "rest_auth/local", f"unix:{path}"], user)
        self._wait_to_connect(socket.AF_UNIX, str(self.sandbox.path(path)))
        return f"unix://{path}"

    def serve_with_jwt(self, *options, port=6820):
        """Start a slurmrestd that passes each request's token on, and return its URL."""
        arguments = ["-a", "rest_auth/jwt", *options, f"127.0.0.1:{port}"]
        self._serve(arguments, "monitor", "SLURM_JWT=daemon")
        self._wait_to_connect(socket.AF_INET, ("127.0.0.1", port))
        return f"http://127.0.0.1:{port}"

    def write_token(self, name="jwt", user="monitor", lifespan=3600):
        """Save a token just as `scontrol token` prints it."""
        token = self.run("scontrol", "token", f"username={user}", f"lifespan={lifespan}")
        (self.sandbox.folder / name).write_text(token)

    def _serve(self, arguments, user, *variables):
        environment = ["env", "SLURM_BITSTR_LEN=0", *variables]
        self.rest = self.sandbox.start(*environment, "slurmrestd", *arguments, user=user)

    def _wait_to_connect(self, family, address):
        def connects():
            with socket.socket(family) as client:
                assert client.connect_ex(address) == 0, self.rest.log

        eventually(connects)

    def sources(self):
        """Start slurmrestd both ways, and return the collector's settings for each source."""
        self.write_token()
        return {
            "commands": {},
            "socket": {"url": self.serve_on_socket()},
            "jwt": {"url": self.serve_with_jwt(), "token_file": "jwt"},
        }

    def poll(self, settings, **config):
        """Run `jobbus once` as an ordinary user, and return its page."""
        config |= {"cluster": "lab", "collectors": {"slurm": settings}}
        (self.sandbox.folder / "once.yaml").write_text(json.dumps(config))
        return Samples(self.run("jobbus", "once", "-c", "once.yaml", user="monitor"))

    def run_up_usage(self):
        """Give alice more usage than bob. Needs the `FAIR_SHARE` settings."""
        self.run("sacctmgr", "-i", "add", "account", "vision", "parent=ml", "fairshare=3")
        self.run("sacctmgr", "-i", "add", "user", "bob", "account=vision", "partition=gpu,cpu")
        large = self.submit("-A", "ml", "-c8", script="sleep 2")
        small = self.submit("-A", "physics", "-c2", script="sleep 2", user="bob")
        self.wait_for("COMPLETED", large, small)
        self.controller.stop()  # shares are worked out at the start, and then every five minutes
        self.start_controller()
        eventually(lambda: 0 < self.shares()["ml", ""]["used"] < 1)

    def shares(self):
        """What `sshare` says, by account and user. The partitions of one user are alike here."""
        header, *rows = (line.strip().split("|") for line in self.run("sshare", "-aP").splitlines())
        columns = {"factor": "FairShare", "entitled": "NormShares", "used": "EffectvUsage"}
        return {
            (row["Account"], row["User"]): {
                name: float(row[column]) for name, column in columns.items() if row[column]
            }
            for row in (dict(zip(header, row, strict=True)) for row in rows)
        }

    def statistics(self):
        """What `sdiag` says, by label. Those of the backfill section start with `bf `."""
        main, backfill = self.run("sdiag").split("Backfilling stats")
        return {
            prefix + label: int(figure)
            for prefix, text in [("", main), ("bf ", backfill)]
            for label, figure in re.findall(r"(?m)^\s*([^:\n]+): +(\d+)$", text)
        }

    def submit(self, *options, script="sleep 900", user="alice"):
        output = self.run("sbatch", "--parsable", *options, f"--wrap={script}", user=user)
        return output.strip()

    def queue(self, fields, *options):
        """What `squeue` says in text, one row for each job or array task."""
        listing = self.run("squeue", "-har", "-t", "all", "-o", fields, *options)
        return [line.split("|") for line in listing.splitlines()]

    def wait_for(self, state, *job_ids):
        wanted = {(job_id, state) for job_id in job_ids}
        eventually(lambda: wanted <= set(map(tuple, self.queue("%i|%T"))), 90)

    def _configure(self, name, text):
        path = self.sandbox.path(f"/etc/slurm/{name}")
        path.write_text(text + "\n")
        return path

    def _start_accounting(self, database):
        database.run("install", "-d", "-o", "mysql", "/run/mysqld")
        database.start("mariadbd", "--user=mysql", "--bind-address=127.0.0.1")
        grant = "create user slurm@localhost; grant all on slurm_acct_db.* to slurm@localhost"
        eventually(lambda: database.run("mariadb", "-e", grant), 90)
        self._configure("slurmdbd.conf", _DBD_CONF + _JWT).chmod(0o600)
        self.sandbox.start("env", f"TZ={self.zone}", "slurmdbd", "-D")
        eventually(lambda: self.run("sacctmgr", "-i", "add", "cluster", "lab"), 90)
        self.run("sacctmgr", "-i", "add", "account", "physics,ml")
        self.run("sacctmgr", "-i", "add", "user", "alice,bob,monitor", "account=physics,ml")
