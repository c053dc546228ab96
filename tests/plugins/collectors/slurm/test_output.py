import pytest

from jobbus_plugins.collectors.slurm.output import OutputFiles
from tests.plugins.collectors.slurm.test_jobs import RELEASES, one_job, recorded

TASK = {"array_job_id": 5, "array_task_id": 12}
FROM_24_11 = {"priority_by_partition": []}


def paths(**fields):
    common = {"batch_flag": True, "current_working_directory": "/w%j", "name": "a%j"}
    reader = OutputFiles()
    reader.hosts = {"n1": "host.example"}
    return [it.path for it in reader.streams(one_job(user_name="al", **common | fields))]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, ["/w%j/slurm-7.out"]),
        (TASK, ["/w%j/slurm-5_12.out"]),
        ({"standard_output": "/w%j/slurm-7.out"}, ["/w%j/slurm-7.out"]),
        ({"standard_output": "/l/%x-%u-%N-%4j-%%j-%q"}, ["/l/a%j-al-host-0007-%j-%q"]),
        ({"standard_output": "%A-%3a-%b-%j", **TASK}, ["/w%j/5-012-2-7"]),
        ({"standard_output": "/%99999j"}, ["/0000000007"]),
        ({"standard_output": "/a\\%j"}, ["/a%j"]),
        ({"standard_output": "/%j", "standard_error": "/7"}, ["/7"]),
        ({"standard_output": "/dev/null", "standard_error": "e"}, ["/w%j/e"]),
        ({"standard_output": "/w%j/5%aug-%N-%2t", **FROM_24_11}, ["/w%j/5%aug-host-00"]),
        ({"standard_output": "/%j", "stdout_expanded": "/7", **FROM_24_11}, ["/7"]),
        ({"standard_output": "/%j-%r", "restart_cnt": 2}, ["/7-2"]),
        ({"standard_output": "/%S", "stdout_expanded": "/s5K1", **FROM_24_11}, ["/s5K1"]),
        ({"current_working_directory": ""}, []),
        ({"batch_flag": False}, []),
        ({"het_job_id": 6, "het_job_offset": 1}, []),
    ],
)
def test_file_name_patterns(fields, expected):
    assert paths(**fields) == expected


@pytest.mark.parametrize("release", RELEASES)
def test_only_active_jobs_carry_paths(release):
    jobs = recorded(release).values()
    assert {job.active for job in jobs if job.output_paths} == {True}
    found = [it.path for job in jobs for it in OutputFiles().streams(job)]
    assert "/home/carol/logs/6_0.out" in found
    assert not [path for path in found if "%" in path]
