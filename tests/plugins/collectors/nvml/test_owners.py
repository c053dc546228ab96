import pytest

from jobbus.model import GroupUsage, NodeUsage, Owner
from jobbus.plugin import ProcessOwners
from jobbus.transport.codec import EnvelopeFactory
from tests.support.nvml import GIB
from tests.support.waiting import eventually

IN_SLURM = "system.slice/slurmstepd.scope/job_7/step_0"


@pytest.fixture
def add_process(tmp_path):
    def add(pid, parent=1, cgroup=""):
        (folder := tmp_path / "proc" / str(pid)).mkdir(parents=True)
        (folder / "stat").write_bytes(b"%d (odd) \xff 99) S %d 1 1" % (pid, parent))
        (folder / "cgroup").write_text(f"0::/{cgroup}\n")
        return folder

    return add


def usage(node, key, **where):
    groups = (GroupUsage(owner=Owner("other", key), **where),)
    return EnvelopeFactory(node).stamp(NodeUsage(clock=0, groups=groups), "lab", "test", 30, "")


def test_descent_comes_first_then_the_layouts_then_a_groups_path(collector, add_process, tmp_path):
    add_process(20, cgroup=IN_SLURM)
    add_process(21, 20, IN_SLURM)
    add_process(22, 21, IN_SLURM)
    add_process(30, cgroup=IN_SLURM)
    add_process(40, cgroup="system.slice/train.service/worker")
    add_process(50, cgroup="user.slice/train.service")
    add_process(60, 60)
    snapshots = [
        usage("n1", "tree", root_pid=20),
        usage("n1", "slice", path="system.slice"),
        usage("n1", "unit", path="system.slice/train.service"),
        usage("n2", "elsewhere", root_pid=50, path="user.slice"),
    ]
    owners = ProcessOwners(collector(snapshots=snapshots).context, tmp_path / "proc")
    keys = {pid: (it := owners.of(pid)) and it.key for pid in (20, 22, 30, 40, 50, 60, 4_000_000)}
    assert keys == {
        20: "tree",
        22: "tree",
        30: "7",
        40: "unit",
        50: None,
        60: None,
        4_000_000: None,
    }


def test_a_fault_names_a_process_that_it_has_ended(nvml, collector, add_process):
    folder = add_process(30, cgroup=IN_SLURM)
    nvml.set(1, processes={30: GIB, 4_000_000: GIB})
    bench = collector(sample_interval=3600)
    assert [it.owner for it in bench.gpus()["GPU-1"].processes] == [Owner("slurm", "7"), None]
    (folder / "cgroup").unlink()
    nvml.xid(1, 31)
    (fault,) = eventually(lambda: bench.published or False)
    assert (fault.node, fault.uuid, fault.code) == ("n1", "GPU-1", 31)
    assert fault.owners == (Owner("slurm", "7"),)


def test_a_storm_is_counted_whole_but_is_one_fact_a_poll(nvml, collector):
    nvml.partition(1, 0, 2)
    bench = collector()
    bench.gpus()
    for _ in range(500):
        nvml.xid(0, 13)
    nvml.xid(1, 94, instance=2)
    eventually(lambda: len(bench.published) == 2)
    counts = {uuid: gpu.xid_errors for uuid, gpu in bench.gpus().items() if gpu.xid_errors}
    assert counts == {"GPU-0": {13: 500}, "MIG-1-2": {94: 1}}
    assert bench.drops == {"repeated_xid": 499}
    nvml.xid(0, 13)
    eventually(lambda: len({fault.id for fault in bench.published}) == 3)


@pytest.mark.parametrize(
    ("namespace", "pids", "credited"),
    [(4026531836, "9", [30, 31]), (4026532999, "9", [31]), (4026532999, "900\t9", [30, 31])],
    ids=["host", "container", "hosts-proc-in-a-container"],
)
def test_in_a_container_a_pid_may_be_anothers(
    nvml, collector, add_process, namespace, pids, credited
):
    (own := add_process(9).parent / "self").symlink_to("9")
    (own / "status").write_text(f"Name:\tjobbus\nNSpid:\t{pids}\n")
    (own / "ns").mkdir()
    (own / "ns/pid").symlink_to(f"pid:[{namespace}]")
    for pid, library in [(30, "libc.so.6"), (31, "libcuda.so.580.1")]:
        maps = add_process(pid, cgroup=IN_SLURM) / "maps"
        maps.write_text(f"7f00-7f01 r-xp 0 08:01 5 /usr/lib/{library}\n")
    nvml.set(0, processes={30: GIB, 31: GIB})
    assert [it.pid for it in collector().gpus()["GPU-0"].processes if it.owner] == credited
