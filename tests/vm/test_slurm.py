"""Real Slurm under cgroup v2."""

import re

import pytest

from tests.live.test_advice import HOLD
from tests.support.samples import Samples
from tests.vm.guest import run_in_guest

MIB = 1 << 20
SCRIPT = r"""
ip addr add 127.0.0.2/8 dev lo
mkdir /var/spool/state
cat >/etc/slurm/slurm.conf <<END
ClusterName=lab
SlurmctldHost=vm(127.0.0.1)
SlurmUser=root
StateSaveLocation=/var/spool/state
SlurmdSpoolDir=/var/spool/slurmd
MailProg=/bin/true
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
NodeName=vm NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=all Nodes=vm Default=YES
END
printf '%s\n' CgroupPlugin=cgroup/v2 Constrain{RAM,Swap}Space=yes >/etc/slurm/cgroup.conf
systemctl start munge; slurmctld -c -i; systemctl start slurmd
until [ "$(sinfo -ho %t)" = idle ]; do sleep 1; done

as_alice() { setpriv --reuid=alice --regid=alice --clear-groups "$@"; }
batch() { as_alice sbatch --quiet -o "$1.out" -t600 "${@:3}" --wrap "$2"; }
drain() { while [ -n "$(squeue -h)" ]; do sleep 1; done; }

SPIKE='python3 /lab/hold.py 600 0'
IDLE='until [ -e enough ]; do sleep 1; done'
batch spike "jobbus exec sh -c '$SPIKE; touch spiked; $IDLE'" --mem=6G
until [ -e spiked ]; do sleep 1; done
echo 'collectors: {slurm: {timeout: 60s, interval: 60s}, cgroup: }' >once.yaml
as_alice jobbus once -c once.yaml >page
sleep 60; touch enough; drain
batch again "$SPIKE" $(sed -n 's/.*Next time  --/--/p' spike.out); drain
batch greedy "jobbus exec sh -c 'sleep 30; $SPIKE'" --mem=400M; drain
squeue -h -t all -o '%i %T' >states
show page spike.out greedy.out states
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return run_in_guest(tmp_path_factory.mktemp("vm"), SCRIPT, {"hold.py": HOLD.encode()})


def test_the_high_water_mark_has_a_spike_that_no_sample_saw(files):
    page = Samples(files["page"])
    assert page.value("jobbus_job_memory_unreclaimable_bytes", job_id="1") < 200 * MIB
    assert 600 * MIB < page.value("jobbus_job_memory_peak_bytes", job_id="1") < 900 * MIB
    assert page.value("jobbus_job_memory_limit_bytes", job_id="1") == 6144 * MIB
    assert not page.select("jobbus_events_dropped_total")


def test_a_job_finishes_with_the_cut_that_it_was_advised(files):
    assert re.search(r"Next time  --mem=(1G|1280M) ", files["spike.out"])
    assert "2 COMPLETED" in files["states"]


def test_exec_outlives_an_oom_kill(files):
    assert "3 OUT_OF_MEMORY" in files["states"]
    assert "ran out of memory after" in files["greedy.out"]
    assert "--mem=800M" in files["greedy.out"]
