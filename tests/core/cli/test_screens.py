import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from rich.console import Console

from jobbus.cli.screens import words
from jobbus.cli.screens.detail import print_detail
from jobbus.cli.screens.events import event_line
from jobbus.cli.screens.overview import Overview, draw
from jobbus.cli.screens.table import plain_table
from jobbus.jobs import EventView, GpuView, JobDetail, JobList, JobView, NodeView
from jobbus.model import MeterProgress

NOW = 1_800_000_000
BARE = JobView(cluster="lab", scheduler="slurm", id="7", state="running")
BUSY = replace(
    BARE,
    id="4815162_34",
    name="pretrain-large-on-everything",
    user="alice",
    queue="gpu",
    cpus=64,
    gpus=8,
    start_time=NOW - 3600,
    time_limit=86400,
    progress=0.456,
    rate=12.3,
    remaining_seconds=90_000,
    slack_seconds=-7260,
    cpu_ratio=0.31,
    memory_ratio=0.97,
    gpu_ratio=1.0,
    idle_gpus=2,
    flags=("will_be_cut_off", "idle_gpus", "near_memory_limit"),
)
ODD = "[red]:smile:\x1b[2J\n\x9b\u202e"
ODD_AS_SHOWN = r"[red]:smile:\x1b[2J\n\x9b\u202e"


def screen(jobs, width, height=None, **overview):
    listing = JobList(now=NOW, total=len(jobs), jobs=tuple(jobs))
    return draw(Console(width=width, file=io.StringIO()), Overview(listing, **overview), height)


def detail_text(job, **parts):
    console = Console(file=io.StringIO())
    print_detail(console, JobDetail(now=NOW, job=job, **parts))
    return console.file.getvalue()


@pytest.mark.parametrize("width", [80, 100, 200])
def test_a_row_has_its_id_progress_times_use_and_flags(width):
    shown = " ".join(" ".join(line.plain for line in screen([BUSY], width)).split())
    assert "4815162_34 pretrain-" in shown
    assert "45% 12/s" in shown
    assert "1d01h 22h59m 31% 97% 100%" in shown
    assert "will be cut off, 2 idle GPUs, near its memory limit" in shown


@settings(max_examples=25)
@given(st.integers(40, 220), st.integers(8, 30), st.text("a宽 \n", max_size=90), st.integers(0, 15))
def test_the_live_screen_fits_and_counts_what_it_leaves_out(width, height, name, count):
    jobs = [replace(BUSY, name=name, user=name, flags=("stalled",))] * count
    lines = screen(jobs, width, height, notes=("A note.",))
    assert len(lines) == height
    assert max(line.cell_len for line in lines) <= width
    more = count - sum(line.plain.startswith(BUSY.id) for line in lines)
    assert lines[-1].plain == (f"{more} more; q quits" if more else "q quits")


def test_what_is_unknown_is_never_a_zero():
    assert plain_table([BARE], NOW)[1].split() == ["7", "-", "-", "-", "running", *"-" * 9]
    assert screen([BARE], 80)[1].plain.split() == ["JOB", "PROGRESS"]
    assert detail_text(BARE) == "Job 7  running\n  Where      cluster lab, slurm\n"


def test_clusters_are_named_where_there_are_several():
    jobs = [BUSY, replace(BUSY, cluster="beta")]
    assert plain_table(jobs, NOW)[2].startswith("beta ")
    assert screen(jobs, 80)[1].plain.startswith("CLUSTER")


def test_users_text_stays_text_in_every_view():
    job = replace(BARE, id=ODD, name=ODD, user=ODD, queue=ODD, state="pending", reason=ODD)
    parts = {
        "meters": (MeterProgress(name=ODD, done=1, message=ODD),),
        "nodes": (NodeView(name=ODD),),
        "gpus": (GpuView(node="n", uuid=ODD),),
    }
    event = EventView(number=1, type=ODD, time=NOW, fields={"job_name": ODD, "other": ODD})
    views = {
        plain_table([job], NOW)[1]: 5,
        "".join(it.plain for it in screen([job], 300, notes=(ODD,), problem=ODD)): 7,
        detail_text(job, **parts).replace("\n ", "").strip(): 9,
        event_line(event).plain: 2,
    }
    for shown, times in views.items():
        assert shown.isprintable()
        assert shown.count(ODD_AS_SHOWN) == times, shown


def test_a_finish_beyond_the_calendar_is_still_shown():
    assert "a distant date" in detail_text(replace(BUSY, remaining_seconds=1e13))


@pytest.mark.parametrize(
    ("say", "cases"),
    [
        (words.span, {-3: "0s", 59.6: "1m", 61: "1m01s", 3600: "1h", 90_000: "1d01h"}),
        (words.pace, {0: "0/s", 5: "5.0/s", 0.05: "3.0/m", 1e-3: "3.6/h", 999.9: "1.0k/s"}),
        (words.share_done, {0.999: "99%", 0.29: "29%", 1: "100%"}),
    ],
)
def test_figures_in_few_words(say, cases):
    assert {figure: say(figure) for figure in cases} == cases
