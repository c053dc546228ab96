import errno
import json
import os
import shutil

import msgspec
import pytest

from jobbus.model import GroupUsage, NodeUsage, Owner
from jobbus.plugin import PluginError
from jobbus_plugins.collectors.cgroup import CgroupCollector, CgroupSettings, subtree, walk
from jobbus_plugins.collectors.cgroup.reader import OwnerReader
from jobbus_plugins.common.cgroup_layouts import SCHEDULER_LAYOUTS
from tests.plugins.collectors.cgroup.test_layouts import JOB_FOLDERS
from tests.support.daemon import run_jobbus
from tests.support.samples import Samples

SCOPE = "system.slice/slurmstepd.scope"
V1_JOB, V2_JOB = "slurm/uid_5/job_7", f"{SCOPE}/job_7"
PRESSURE = "some avg10=0.00 avg60=0.00 avg300=0.00 total={}\nfull avg10=0.00 total=1\n"
STALLS = {
    "cpu.pressure": PRESSURE.format(1_000_000),
    "memory.pressure": PRESSURE.format(2_000_000),
    "io.pressure": PRESSURE.format(3_000_000),
}
V2 = {
    SCOPE: {"cpu.max": "150000 100000\n", "memory.max": "900\n"},
    V2_JOB: STALLS
    | {
        "cgroup.events": "populated 1\nfrozen 0\n",
        "cpu.stat": "usage_usec 2500000\nnr_throttled 9\nthrottled_usec 500000\n",
        "cpu.max": "max 100000\n",
        "cpuset.cpus.effective": "0-2,8\n",
        "memory.current": "500\n",
        "memory.max": "1000\n",
        "memory.peak": "700\n",
        "memory.stat": "inactive_anon 1\nanon 200\nshmem 30\ninactive_file 100\n",
        "memory.events": "max 40\noom 5\noom_kill 2\noom_group_kill 0\n",
        "io.stat": "8:0 rbytes=1 wbytes=20 rios=7\n8:16 rbytes=2 wbytes=40 rios=7\n",
    },
}
HYBRID = {
    "cpu,cpuacct/slurm": {"cpu.cfs_quota_us": "75000\n", "cpu.cfs_period_us": "50000\n"},
    f"cpu,cpuacct/{V1_JOB}": {
        "cpuacct.usage": "2500000000\n",
        "cpu.stat": "nr_throttled 9\nthrottled_time 500000000\n",
        "cpu.cfs_quota_us": "-1\n",
        "cgroup.procs": "",
    },
    f"cpu,cpuacct/{V1_JOB}/step_0": {"cgroup.procs": "44\n"},
    f"cpuset/{V1_JOB}": {"cpuset.cpus": "0-2,8\n"},
    f"memory/{V1_JOB}": {
        "memory.usage_in_bytes": "500\n",
        "memory.max_usage_in_bytes": "700\n",
        "memory.stat": "rss 0\ninactive_file 0\nhierarchical_memory_limit 900\n"
        "total_rss 200\ntotal_rss_huge 0\ntotal_shmem 30\ntotal_inactive_file 100\n",
        "memory.oom_control": "oom_kill_disable 0\noom_kill 0\n",
    },
    f"memory/{V1_JOB}/step_0": {"memory.oom_control": "oom_kill_disable 0\noom_kill 2\n"},
    f"blkio/{V1_JOB}": {
        "blkio.throttle.io_service_bytes_recursive": "8:0 Read 1\n8:0 Write 20\n8:0 Total 21\n"
        "8:16 Read 2\n8:16 Write 40\n8:16 Total 42\nTotal 63\n"
    },
    f"unified/{V1_JOB}": STALLS | {"cpu.stat": "usage_usec 2400000\n"},
}
FIGURES = {
    "populated": True,
    "cpu_seconds": 2.5,
    "throttled_seconds": 0.5,
    "oom_kills": 2,
    "io_read_bytes": 3,
    "io_written_bytes": 60,
    "cpu_stall_seconds": 1.0,
    "memory_stall_seconds": 2.0,
    "io_stall_seconds": 3.0,
    "cpu_limit": 1.5,
    "memory_working_set_bytes": 400,
    "memory_unreclaimable_bytes": 230,
    "memory_limit_bytes": 900,
    "memory_peak_bytes": 700,
}
both_versions = pytest.mark.parametrize("tree", [V2, HYBRID], ids=["v2", "hybrid"])


def write(root, tree):
    for folder, files in tree.items():
        (root / folder).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (root / folder / name).write_text(content)


def known(group: GroupUsage):
    return {name: getattr(group, name) for name in FIGURES if getattr(group, name) is not None}


def groups(bench):
    return bench.collect()[NodeUsage].groups


@pytest.fixture
def root(tmp_path):
    return tmp_path / "cgroup"


@pytest.fixture
def node(root, tmp_path, open_plugin):
    def with_tree(tree, **settings):
        write(root, tree)
        return open_plugin(CgroupCollector, root=root, proc_root=tmp_path / "proc", **settings)

    return with_tree


@pytest.mark.parametrize(
    "name", ["cgroup-exporter-v1", "cgroup-exporter-v2", "coroot-hybrid", "coroot-v2"]
)
def test_public_trees(shared_data, open_plugin, root, name):
    expected = json.loads((shared_data / "public/cgroup/expected.json").read_text())[name]
    shutil.copytree(shared_data / "public/cgroup" / name, root, copy_function=shutil.copyfile)
    for each in expected:
        if each["kind"] == "kubernetes":
            # The sample has files for a container only. A kernel shows the same for its pod.
            container = root / each["path"]
            shutil.copytree(container, container.parent, dirs_exist_ok=True)
            each["path"] = each["path"].rpartition("/")[0]
    patterns = {
        "torque": "torque/{id}",
        "docker": ("docker/{id}", "system.slice/docker-{id}.scope"),
        "systemd": ("system.slice/{id}", "user.slice/{id}"),
    }
    found = {
        it.path: it for it in groups(open_plugin(CgroupCollector, root=root, patterns=patterns))
    }
    assert found.keys() - {SCOPE} == {each["path"] for each in expected}
    for each in expected:
        group = found[each["path"]]
        assert group.owner == Owner(each["kind"], each["id"])
        limits = filter(None, [each["cpuset_cpus"], each["cpu_quota_cores"]])
        assert group.cpu_limit == min(limits, default=None)
        assert group.memory_working_set_bytes == each["working_set_bytes"]
        assert group.memory_unreclaimable_bytes == each["anon_plus_shmem_bytes"]
        for field in ("cpu_seconds", "throttled_seconds"):
            assert getattr(group, field) == (each[field] and pytest.approx(each[field], rel=1e-12))
        for field in ("memory_limit_bytes", "memory_peak_bytes", "oom_kills"):
            assert getattr(group, field) == each[field]


@both_versions
def test_every_figure(node, tree):
    (group,) = groups(node(tree))
    assert (group.owner, known(group)) == (Owner("slurm", "7"), FIGURES)


@pytest.mark.parametrize("hierarchy", ["", "memory/", "unified/"])
def test_every_layout_is_found_and_nothing_inside_a_job(node, hierarchy):
    usage = node({f"{hierarchy}{path}/{V1_JOB}": {} for path in JOB_FOLDERS}).collect()[NodeUsage]
    assert {group.path: group.owner for group in usage.groups} == JOB_FOLDERS
    assert usage.matched == {"slurm": 5, "nomad": 4, "kubernetes": 7}
    assert not any(map(known, usage.groups))


def test_a_cpuset_smaller_than_the_quota_is_the_limit(node):
    (group,) = groups(node(V2 | {SCOPE: {"cpu.max": "800000 100000\n"}}))
    assert (group.cpu_limit, group.memory_limit_bytes) == (4, 1000)


def test_a_missing_controller_takes_only_its_own_figures(node):
    (group,) = groups(node({k: v for k, v in HYBRID.items() if not k.startswith("memory")}))
    of_memory = {name for name in FIGURES if name.startswith("memory") and "bytes" in name}
    assert FIGURES.keys() - known(group).keys() == of_memory | {"oom_kills"}


@both_versions
@pytest.mark.parametrize("junk", ["max\n", "-5\n", "9" * 5000 + "x" * 100_000, "é\0"], ids=len)
def test_files_that_hold_no_number_give_no_memory_or_cpu_time(node, tree, junk):
    (group,) = groups(node({folder: dict.fromkeys(files, junk) for folder, files in tree.items()}))
    assert known(group).keys() <= {"populated", "cpu_limit"}


def test_a_file_that_fails_when_read_is_absent(node, monkeypatch):
    bench, real_read = node(V2), os.read

    def read(descriptor, size):
        if (content := real_read(descriptor, size)).startswith(b"some "):
            raise OSError(errno.EOPNOTSUPP, "pressure is switched off")
        return content

    monkeypatch.setattr(os, "read", read)
    assert known(*groups(bench)) == {k: v for k, v in FIGURES.items() if "stall" not in k}


def test_a_job_that_goes_while_it_is_read_is_left_out(node, root, monkeypatch):
    bench, real_open = node(V2 | {f"{SCOPE}/job_8": V2[V2_JOB]}), os.open

    def open_after_removal(path, *arguments):
        if path.endswith("job_7/memory.current"):
            (root / V2_JOB).rename(root / "gone")
        return real_open(path, *arguments)

    monkeypatch.setattr(os, "open", open_after_removal)
    assert [(it.owner.key, known(it)) for it in groups(bench)] == [("8", FIGURES)]


def test_a_half_removed_job_is_not_new_but_a_requeued_one_is(node, root):
    bench = node(HYBRID)
    (first,) = groups(bench)
    (root / "cpu,cpuacct" / V1_JOB).rename(root / "gone")
    assert groups(bench) == groups(bench) == ()
    write(root, HYBRID)
    (again,) = groups(bench)
    assert again.instance != first.instance


def test_v1_remembers_the_kills_of_a_removed_step(node, root):
    bench, job = node(HYBRID), root / "memory" / V1_JOB
    assert groups(bench)[0].oom_kills == 2
    (job / "step_0").rename(root / "gone")
    write(job, {"step_0/task_0": {"memory.oom_control": "oom_kill 1\n"}})
    assert groups(bench)[0].oom_kills == groups(bench)[0].oom_kills == 3


def test_v1_is_empty_only_with_no_process_and_no_sign_of_a_hidden_one(node, root):
    bench = node(HYBRID)
    assert groups(bench)[0].populated is True
    write(root, {f"cpu,cpuacct/{V1_JOB}/step_0": {"cgroup.procs": ""}})
    assert groups(bench)[0].populated is None
    write(root, {f"memory/{V1_JOB}": {"memory.stat": "total_rss 0\n"}})
    assert groups(bench)[0].populated is False


def test_a_sluid_is_named_once_its_slurmstepd_can_be_seen(node, root, tmp_path):
    stepd = f"{SCOPE}/s5K1KKYAYG5D00/step_batch/slurm"
    bench = node({stepd: {"cgroup.procs": "0\n"}})
    assert groups(bench)[0].job_id == ""
    write(root, {stepd: {"cgroup.procs": "44\n"}})
    write(tmp_path, {"proc/44": {"cmdline": "slurmstepd: [1007.batch]\0"}})
    assert [(it.owner.key, it.job_id) for it in groups(bench)] == [("s5K1KKYAYG5D00", "1007")]


def test_a_title_that_blocks_costs_only_the_name(node, tmp_path):
    bench = node(V2 | {f"{SCOPE}/s5K1KKYAYG5D00/step_0/slurm": {"cgroup.procs": "44\n"}})
    write(tmp_path, {"proc/44": {}})
    os.mkfifo(tmp_path / "proc/44/cmdline")
    assert [(it.job_id, it.cpu_seconds) for it in groups(bench)] == [("", 2.5), ("", None)]
    (tmp_path / "proc/44/cmdline").write_text("")


def test_a_pattern_is_text_and_a_name_may_be_any_bytes(node):
    odd = os.fsdecode(b'a+b/x/run-"\xff".scope')
    bench = node({odd: {}, "aab/x/run-1.scope": {}}, patterns={"run": "/a+b/*/run-{id}.scope"})
    (group,) = groups(bench)
    assert group.owner == Owner("run", '"\\xff"')
    assert msgspec.json.decode(msgspec.json.encode(group), type=GroupUsage) == group


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        ({"a": "docker/*"}, "exactly once"),
        ({"a": ("{id}", "{id}/{id}")}, "exactly once"),
        ({"a": "**/{id}"}, "each level"),
        ({"a": "../{id}"}, "each level"),
        ({"": "{id}"}, "must be a word"),
    ],
)
def test_a_bad_pattern_is_refused(patterns, message):
    with pytest.raises(ValueError, match=message):
        CgroupSettings(patterns=patterns)


def test_past_max_groups_the_followed_stay_and_the_rest_are_counted(node, root):
    bench = node({f"{SCOPE}/job_{n}": {} for n in (8, 9)}, max_groups=2)
    bench.collect()
    write(root, {f"{SCOPE}/job_{n}": {} for n in (1, 2, 3)})
    usage = bench.collect()[NodeUsage]
    assert [group.owner.key for group in usage.groups] == ["8", "9"]
    assert (usage.matched["slurm"], bench.drops) == (5, {"too_many_groups": 3})


def test_the_search_is_bounded_and_stays_out_of_other_trees(node, root, monkeypatch):
    monkeypatch.setattr(walk, "MAX_FOLDERS", 6)
    bench = node(V2 | {f"docker/{n}": {} for n in range(20)})
    assert (len(groups(bench)), bench.drops) == (1, {})
    write(root, {f"{SCOPE}/job_{n}": {} for n in range(20)})
    assert (len(groups(bench)), bench.drops) == (3, {"too_many_folders": 1})


def test_a_v1_job_with_too_many_folders_has_no_kill_count(node, monkeypatch):
    monkeypatch.setattr(subtree, "MAX_FOLDERS", 3)
    (group,) = groups(node(HYBRID | {f"memory/{V1_JOB}/step_{n}": {} for n in range(1, 4)}))
    assert FIGURES.keys() - known(group).keys() == {"oom_kills"}


def test_a_missing_root_fails_the_poll(node):
    with pytest.raises(PluginError, match="cgroup is not a folder"):
        node({}).collect()


@pytest.mark.parametrize("above", ["", "docker/abc/"])
def test_one_owner_is_read_alone(root, tmp_path, above):
    write(root, {above + path: files for path, files in V2.items()} | {f"{SCOPE}/job_8": {}})
    write(tmp_path, {f"proc/{os.getpid()}": {"cgroup": f"0::/{above}{V2_JOB}/step_0/user\n"}})
    (group,) = (
        OwnerReader(Owner("slurm", "7"), SCHEDULER_LAYOUTS, root, tmp_path / "proc").read().groups
    )
    assert (group.owner, known(group)) == (Owner("slurm", "7"), FIGURES)


def test_the_command_prints_jobs_and_what_matched(root, tmp_path):
    write(root, V2 | {"system.slice/db.service": V2[V2_JOB]})
    (tmp_path / "c.yaml").write_text(
        "collectors: {cgroup: {root: cgroup, patterns: {unit: 'system.slice/{id}.service'}}}"
    )
    page = Samples(run_jobbus("once", "-c", "c.yaml", cwd=tmp_path).stdout)
    assert page.by("job_id", "jobbus_job_cpu_seconds_total") == {"7": 2.5, "db": 2.5}
    matched = page.select("jobbus_cgroup_matched_folders")
    assert {it.labels["scheduler"]: it.value for it in matched} == {
        "slurm": 1,
        "nomad": 0,
        "kubernetes": 0,
        "unit": 1,
    }


def test_a_docker_container_is_found_to_be_a_nomad_allocations(node, tmp_path):
    allocation = "5f1c0e52-9d1b-4c7e-8a55-0123456789ab"
    mounts = {
        "44": f"9 1 8:1 /var/nomad/alloc/{allocation}/alloc /alloc rw - ext4 /dev/sda1 rw\n",
        "45": "9 1 8:1 /srv/data /data rw - ext4 /dev/sda1 rw\n",
    }
    write(tmp_path / "proc", {pid: {"mountinfo": it} for pid, it in mounts.items()})
    tree = {
        f"system.slice/docker-{pid * 32}.scope": V2[V2_JOB] | {"cgroup.procs": f"{pid}\n"}
        for pid in mounts
    }
    found = [(it.owner, it.cpu_seconds) for it in groups(node(tree))]
    assert found == [(Owner("nomad", allocation), 2.5)]
