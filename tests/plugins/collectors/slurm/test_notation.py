import contextlib
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobbus.model import GpuGrant
from jobbus.model.ranges import count_indexes
from jobbus_plugins.common.slurm_notation import (
    expand_hosts,
    parse_array_tasks,
    parse_gpus,
    parse_tres,
)


@pytest.mark.parametrize(
    ("hostlist", "hosts"),
    [
        ("", []),
        ("gpu[08-10],cpu1", ["gpu08", "gpu09", "gpu10", "cpu1"]),
        ("n[9-10,007]", ["n9", "n10", "n007"]),
        ("r[1-2]n[1,3]x", ["r1n1x", "r1n3x", "r2n1x", "r2n3x"]),
    ],
)
def test_host_lists(hostlist, hosts):
    assert expand_hosts(hostlist) == hosts


@pytest.mark.parametrize("bad", ["n[1-999999999]", "n[1-999]m[1-999]", "n[2-1]", "n[1", "n[a]"])
def test_a_bad_or_huge_host_list_is_refused(bad):
    with pytest.raises(ValueError, match=r"host list|range"):
        expand_hosts(bad)


@pytest.mark.parametrize(
    ("text", "count", "truncated"),
    [("3-99%3", 97, False), ("1-19:3", 7, False), ("0", 1, False), ("1,4,9,1...", 3, True)],
)
def test_array_indexes(text, count, truncated):
    tasks = parse_array_tasks("6", text)
    assert (count_indexes(tasks.indexes), tasks.truncated) == (count, truncated)


def test_an_array_past_slurms_own_limit_is_refused():
    with pytest.raises(ValueError, match="highest index"):
        parse_array_tasks("6", "0-99999999999:2")


@pytest.mark.parametrize(
    ("gres", "grants"),
    [
        ("gpu:a100:1(IDX:0),gpu:t4:0(IDX:)", [(1, "a100", (0,)), (0, "t4", ())]),
        ("gpu:3(IDX:0-1,5),shard:4", [(3, "", (0, 1, 5))]),
        ("gpu:1g.10gb:21(S:1)", [(21, "1g.10gb", ())]),
        ("gpu:(null):2(IDX:N/A)", [(2, "", ())]),
        ("gres/gpu:a100", [(1, "a100", ())]),
        ("gres/gpumem=4G,gres/gpuutil=1,mps:100", []),
    ],
)
def test_gres(gres, grants):
    assert parse_gpus(gres) == tuple(GpuGrant(*grant) for grant in grants)


def test_tres():
    assert parse_tres("cpu=4,mem=62.50G,gres/gpu=2,gres/gpu:a100=2") == (4, 64000 << 20, 2)
    assert parse_tres("cpu=1,node=1") == (1, None, None)


@given(st.sets(st.integers(0, 300), min_size=1))
def test_any_set_of_tasks_is_counted_right(indexes):
    assert count_indexes(parse_array_tasks("6", ",".join(map(str, indexes))).indexes) == len(
        indexes
    )


@pytest.mark.parametrize(
    "parse", [expand_hosts, partial(parse_array_tasks, "6"), parse_gpus, parse_tres]
)
@given(st.lists(st.sampled_from([*"[],-:%()=.n019K", "gpu", "IDX:", "mem=", "gres/"])).map("".join))
def test_nonsense_gives_a_result_or_a_value_error(parse, text):
    with contextlib.suppress(ValueError):
        assert parse(text) is not None
