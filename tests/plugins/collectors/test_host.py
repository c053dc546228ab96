import psutil
import pytest

from jobbus.model import HostUsage
from jobbus.plugin.mounts import Mount
from jobbus_plugins.collectors.host import HostCollector
from jobbus_plugins.collectors.host.disks import local_disks

MIB = 1 << 20
V2 = {
    "cpu.max": "50000 100000",
    "cpu.stat": "usage_usec 5\n",
    "memory.max": 64 * MIB,
    "memory.current": 30 * MIB,
    "memory.stat": f"anon 1\ninactive_file {10 * MIB}\n",
}
V1 = {
    "cpu/cpu.cfs_quota_us": 50000,
    "cpu/cpu.cfs_period_us": 100000,
    "cpuacct/cpuacct.usage": 5,
    "memory/memory.limit_in_bytes": 64 * MIB,
    "memory/memory.usage_in_bytes": 30 * MIB,
    "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {10 * MIB}\n",
}


@pytest.fixture
def host(tmp_path, open_plugin):
    def with_files(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(str(content))
        return open_plugin(HostCollector, cgroup_root=tmp_path)

    return with_files


@pytest.mark.parametrize("files", [V1, V2], ids=["v1", "v2"])
def test_a_container_reports_its_own_limits_and_leaves_cache_out(host, files):
    bench = host(files)
    first, second = bench.collect()[HostUsage], bench.collect()[HostUsage]
    assert (first.cpus, first.memory_used_bytes, first.memory_limit_bytes) == (
        0.5,
        20 * MIB,
        64 * MIB,
    )
    assert (first.cpu_utilization, second.cpu_utilization) == (None, 0)


@pytest.mark.parametrize(
    "files",
    [
        {},
        V2 | {"cpu.max": "max 100000", "memory.max": "max"},
        V1 | {"cpu/cpu.cfs_quota_us": -1, "memory/memory.limit_in_bytes": 9223372036854771712},
    ],
    ids=["none", "v2", "v1"],
)
def test_with_no_limits_it_reports_the_machine(host, files):
    usage = host(files).collect()[HostUsage]
    assert usage.cpus == psutil.cpu_count()
    assert 0 < usage.memory_used_bytes < usage.memory_limit_bytes == psutil.virtual_memory().total


def test_a_counter_that_goes_back_gives_no_ratio(host, tmp_path):
    bench = host(V2)
    bench.collect()
    (tmp_path / "cpu.stat").write_text("usage_usec 1")
    assert bench.collect()[HostUsage].cpu_utilization is None


def test_disks_leave_out_the_network_and_repeats():
    mounts = [
        Mount("/", "overlay", "overlay"),
        Mount("/data/bind", "/dev/sdb", "xfs"),
        Mount("/data", "/dev/sdb", "xfs"),
        Mount("/home", "nas:/home", "nfs4"),
        Mount("/scratch", "fs0", "gpfs"),
        Mount("/run", "tmpfs", "tmpfs"),
    ]
    assert local_disks(mounts) == ["/", "/data"]
    assert local_disks([Mount("/", "nas:/image", "nfs")]) == []
