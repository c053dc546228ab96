"""A private Slurm: a controller, three live nodes, one that is down, and pretend GPUs."""

from tests.support.waiting import eventually

SUITES = {"22.05": "bookworm", "24.11": "trixie"}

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
_DBD_CONF = """
DbdHost=ctl
SlurmUser=root
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=slurm
"""
_LIVE_NODES = ("gpu01", "gpu02", "cpu01")


class Slurm:
    def __init__(self, sandbox, release, settings="", accounting=False):
        self.sandbox = sandbox
        self.run = sandbox.run
        cgroups = "cgroup/v1" if release == "22.05" else "disabled"
        self._configure("slurm.conf", _SLURM_CONF + (_ACCOUNTING if accounting else "") + settings)
        self._configure("gres.conf", _GRES_CONF)
        self._configure("cgroup.conf", f"CgroupPlugin={cgroups}")
        assert release in self.run("squeue", "--version")
        self.run("install", "-d", "-o", "munge", "/run/munge")
        self.run("munged", user="munge")
        if accounting:
            self._start_accounting()
        self.start_controller()
        for node in _LIVE_NODES:
            sandbox.start("slurmd", "-D", "-N", node)
        idle = {f"{node} idle" for node in _LIVE_NODES}
        eventually(lambda: idle <= set(self.run("sinfo", "-hNo", "%N %t").splitlines()), 90)

    def start_controller(self):
        self.controller = self.sandbox.start("slurmctld", "-D", "-i")
        eventually(lambda: "UP" in self.run("scontrol", "ping"), 60)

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

    def _start_accounting(self):
        self.run("install", "-d", "-o", "mysql", "/run/mysqld")
        self.sandbox.start("mariadbd", "--user=mysql", "--bind-address=127.0.0.1")
        grant = "create user slurm@localhost; grant all on slurm_acct_db.* to slurm@localhost"
        eventually(lambda: self.run("mariadb", "-e", grant), 90)
        self._configure("slurmdbd.conf", _DBD_CONF).chmod(0o600)
        self.sandbox.start("slurmdbd", "-D")
        eventually(lambda: self.run("sacctmgr", "-i", "add", "cluster", "lab"), 90)
        self.run("sacctmgr", "-i", "add", "account", "physics,ml")
        self.run("sacctmgr", "-i", "add", "user", "alice,bob,monitor", "account=physics,ml")
