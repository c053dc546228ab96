import pytest

from jobbus.model import Owner
from jobbus.plugin.cgroups import cgroup_paths, owner_of_path, owner_of_process
from jobbus_plugins.common.cgroup_layouts import SCHEDULER_LAYOUTS as LAYOUTS

UID = "8712f785-1a3e-41ec-a00b-e2dcc77431cb"
SLICED = UID.replace("-", "_")
SLURM, NOMAD, POD = Owner("slurm", "7"), Owner("nomad", UID), Owner("kubernetes", UID)
JOB_FOLDERS = {
    "slurm/uid_1000/job_7": SLURM,
    "slurm_gpu01/uid_0/job_7": SLURM,
    "system.slice/slurmstepd.scope/job_7": SLURM,
    "hpc.slice/gpu01_slurmstepd.scope/job_7": SLURM,
    "system.slice/slurmstepd.scope/s5K1KKYAYG5D00": Owner("slurm", "s5K1KKYAYG5D00"),
    f"nomad/{UID}.web": NOMAD,
    f"nomad.slice/{UID}.web.scope": NOMAD,
    f"nomad.slice/share.slice/{UID}.v1.2.scope": NOMAD,
    f"nomad.slice/reserve.slice/{UID}.web.scope": NOMAD,
    f"kubepods/pod{UID}": POD,
    f"kubepods/burstable/pod{UID}": POD,
    f"kubelet/kubepods/besteffort/pod{UID}": POD,
    f"kubepods/burstable/pod{'a' * 32}": Owner("kubernetes", "a" * 32),
    f"kubepods.slice/kubepods-pod{SLICED}.slice": POD,
    f"kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{SLICED}.slice": POD,
    f"kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod{SLICED}.slice": POD,
}


@pytest.mark.parametrize(("path", "owner"), JOB_FOLDERS.items())
def test_a_jobs_folder_and_all_below_it_are_the_jobs(path, owner):
    assert owner_of_path(LAYOUTS, path) == owner
    nested = Owner("slurm", "99") if owner.scheduler == "kubernetes" else owner  # slurmd in a pod
    assert owner_of_path(LAYOUTS, f"{path}/slurm/uid_1/job_99") == nested
    assert owner_of_path(LAYOUTS, f"docker/abc/{path}/step_0") == owner
    assert owner_of_path(LAYOUTS, path.rpartition("/")[0]) is None


@pytest.mark.parametrize(
    "path",
    [
        "",
        "job_1",
        "system.slice/slurmstepd.scope/system",
        "system.slice/slurmd.service/job_1",
        "user.slice/user-5.slice/user@5.service/app.slice/slurmstepd.scope/job_1",
        "nomad/share",
        "../../init.scope",
    ],
)
def test_lookalikes_are_nobodys(path):
    assert owner_of_path(LAYOUTS, path) is None


@pytest.mark.parametrize(
    "path", [f"../../pod{UID}/abc", f"../../kubepods-burstable-pod{SLICED}.slice/crio-abc.scope"]
)
def test_a_pod_is_recognised_from_inside_another(path):
    assert owner_of_path(LAYOUTS, path) == POD


def test_a_process_is_found_in_any_hierarchy(tmp_path):
    (tmp_path / "5").mkdir()
    (tmp_path / "5/cgroup").write_text(
        "4:cpu:/\n3:pids:/a:b\n2:blkio:/a:b\n1:memory:/slurm/uid_1/job_7 (deleted)\n0::/\n"
    )
    assert cgroup_paths(5, tmp_path) == ["a:b", "slurm/uid_1/job_7"]
    assert owner_of_process(LAYOUTS, 5, tmp_path) == SLURM
    assert (cgroup_paths(6, tmp_path), owner_of_process(LAYOUTS, 6, tmp_path)) == ([], None)


def test_public_processes(shared_data):
    proc = shared_data / "public/cgroup/coroot-proc/proc"
    owners = {int(it.name): owner_of_process(LAYOUTS, int(it.name), proc) for it in proc.iterdir()}
    assert {pid: owner.key for pid, owner in owners.items() if owner} == {
        300: "6a4ce4a0-ba47-11ea-b2a7-0cc47ac5979e",
        400: UID,
        2000: "8833712d-6e69-4f5c-95f3-aebd020ce2e7",
    }
