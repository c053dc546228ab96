import pytest
from msgspec.structs import replace

from jobbus.jobs.advice import advise
from jobbus.jobs.summary import describe
from jobbus.model import Job, JobSummary, job_fact_fields
from jobbus.wording import duration, printable, size
from jobbus_plugins.common.slurm_notation import REQUEST_FLAGS

GIB = 1 << 30
WASTEFUL = JobSummary(
    **job_fact_fields("lab", "slurm", Job(id="42", state="ended")),
    time=0,
    outcome="completed",
    run_seconds=3000,
    time_limit=86400,
    nodes=1,
    sampled_nodes=1,
    sampled_ratio=1.0,
    cpus=16,
    cpu_seconds=9600,
    cpu_efficiency=0.2,
    memory_bytes=64 * GIB,
    peak_memory_bytes=8 * GIB,
    peak_node_memory_bytes=8 * GIB,
    peak_node_memory_with_cache_bytes=8 * GIB,
    gpu_observed_seconds=6000,
    memory_efficiency=0.125,
    gpus=2,
    gpus_used=1,
    gpu_efficiency=0.45,
    peak_gpu_memory_bytes=30 * GIB,
    gpu_energy_joules=1_080_000,
)
FITTING = replace(WASTEFUL, cpus=4, cpu_efficiency=0.8, memory_bytes=10 * GIB, gpus=1)
FITTING = replace(FITTING, time_limit=4500)


def test_the_lines():
    assert describe(WASTEFUL) == [
        ("CPU", "2h 40m, 3.2 cores on average, 20% of 16 CPUs"),
        ("Memory", "8 GiB at its peak, 12% of 64 GiB"),
        ("GPU", "1 of 2 used, 45% busy, 30 GiB at most on one, 300.0 Wh"),
        ("Time", "3% of the job's limit of 24h"),
    ]


def test_advice_is_what_was_used_with_headroom():
    assert advise(WASTEFUL, REQUEST_FLAGS) == [
        "ask for 4 CPUs (not 16), 10 GiB of memory (not 64 GiB), a limit of 2h (not 24h), "
        "1 GPU (not 2)",
        "--mem=10G --cpus-per-task=4 --time=2:00:00",
    ]
    assert advise(FITTING) == []
    unscheduled = replace(WASTEFUL, cpus=None, memory_bytes=None, gpus=None, time_limit=None)
    assert advise(unscheduled) == ["ask for 4 CPUs, 10 GiB of memory, a limit of 1h 15m, 1 GPU"]


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"outcome": "oom"}, "ask for more memory than 10 GiB, such as twice that: it ran out"),
        ({"outcome": "timeout"}, "ask for more time than 1h 15m: it was cut off"),
        ({"memory_bytes": 8 * GIB}, "ask for 10 GiB of memory (not 8 GiB)"),
        ({"time_limit": 3060}, "ask for a limit of 1h 15m (not 51m)"),
        ({"gpus_used": 0}, "ask for no GPU (not 1)"),
        (
            {"gpu_efficiency": 0.1},
            "see what the GPUs wait for, such as data: they were mostly idle",
        ),
    ],
)
def test_one_thing_to_change(change, advice):
    assert advise(replace(FITTING, **change)) == [advice]


@pytest.mark.parametrize(
    ("change", "note"),
    [
        ({"nodes": 2}, "These figures cover only 1 of the job's 2 nodes, so there is no advice."),
        ({"sampled_ratio": 0.4}, "These figures cover only 40% of the job's run."),
        ({"run_seconds": 20}, None),
        ({"outcome": "failed"}, None),
    ],
)
def test_thin_evidence_gives_no_advice(change, note):
    summary = replace(WASTEFUL, **change)
    assert advise(summary) == []
    assert dict(describe(summary)).get("Note") == note


@pytest.mark.parametrize(
    ("change", "flags"),
    [
        ({"peak_node_memory_with_cache_bytes": None}, "--mem=64G --cpus-per-task=4"),
        ({"peak_node_memory_with_cache_bytes": 40 * GIB}, "--mem=64G --cpus-per-task=4"),
        ({"peak_node_memory_with_cache_bytes": 20 * GIB}, "--mem=25G --cpus-per-task=4"),
        ({"ranks": 8}, "--mem=10G --cpus-per-task=1"),
        ({"ranks": 2, "nodes": 2, "sampled_nodes": 2}, "--mem=10G --cpus-per-task=2"),
        ({"outcome": "oom", "nodes": 2, "sampled_nodes": 2}, "--mem=64G"),
    ],
)
def test_the_flags_are_a_whole_request_that_the_job_fits_in(change, flags):
    assert advise(replace(WASTEFUL, **change), REQUEST_FLAGS)[1].startswith(flags)


def test_no_cpus_are_cut_below_the_ranks_and_no_gpu_that_was_not_seen():
    summary = replace(WASTEFUL, ranks=16, gpu_observed_seconds=3000)
    assert advise(summary) == ["ask for 10 GiB of memory (not 64 GiB), a limit of 1h 15m (not 24h)"]


def test_a_job_that_was_cut_off_is_told_how_long_its_progress_would_take():
    summary = replace(FITTING, outcome="timeout", run_seconds=70, time_limit=60)
    assert advise(summary, REQUEST_FLAGS, 657 / 3000) == [
        "ask for a limit of 10m (not 1m): it was cut off at 21%",
        "--time=0:10:00",
    ]


def test_units_round_into_the_next():
    assert list(map(duration, [0.104, 59.96, 3599.7, 90061])) == ["0.10s", "1m", "1h", "25h 1m"]
    assert list(map(size, [5, GIB - 1, 1.5 * GIB])) == ["1 MiB", "1 GiB", "1.5 GiB"]


def test_a_name_cannot_forge_a_line():
    assert printable("né\n\x1b[2J\udcff") == r"né\n\x1b[2J\udcff"


def test_memory_is_asked_for_as_on_the_node_that_had_most():
    uneven = replace(WASTEFUL, nodes=4, sampled_nodes=4, memory_bytes=40 * GIB, outcome="oom")
    assert advise(replace(uneven, node_memory_bytes=28 * GIB), REQUEST_FLAGS)[1] == "--mem=56G"


def test_time_allows_for_every_cpu_having_been_busy_while_no_sample_was_taken():
    late = replace(WASTEFUL, run_seconds=3600, sampled_ratio=5 / 6, cpu_efficiency=1 / 16)
    assert advise(late, REQUEST_FLAGS)[1] == "--mem=10G --cpus-per-task=1 --time=6:30:00"


def test_a_sample_is_not_called_the_peak_if_the_kernel_saw_much_more():
    spiked = dict(describe(replace(WASTEFUL, peak_memory_with_cache_bytes=30 * GIB)))
    assert spiked["Memory"] == (
        "8 GiB in its highest sample, 12% of 64 GiB, at most 30 GiB with spikes and page cache"
    )
