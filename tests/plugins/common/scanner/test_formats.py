"""Markers, recorded bars and patterns, whole and cut anywhere."""

import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobbus.model import MAX_MESSAGE_LENGTH, MAX_METERS
from jobbus_plugins.common.scanner import Pattern, Scanner

RECORDED = Path(__file__).parents[3] / "data" / "progress"
EXPECTED = {
    "hf-trainer.stderr": {"bar": (6, 6, True), "inner": (4, 4, False)},
    "hf-trainer.stdout": {},
    "keras-verbose1.stdout": {"keras": (6, 6, True)},
    "keras-verbose2.stdout": {"keras": (6, 6, True)},
    "lightning-default.stdout": {"lightning": (6, 6, True)},
    "lightning-tqdm.stdout": {"epoch": (3, 3, False), "evaluation": (2, 2, False)},
    "rsync-progress2.stdout": {},
    "snakemake.excerpt": {"snakemake": (4, 4, True)},
    "tqdm-ascii.stderr": {"bar": (3, 3, True)},
    "tqdm-basic.stderr": {"bar": (4, 4, True)},
    "tqdm-interleaved.stderr": {"bar": (2, 2, True)},
    "tqdm-nested.stderr": {"bar": (2, 2, True), "inner": (3, 3, False)},
    "tqdm-nototal.stderr": {"bar": (3, None, False)},
    "tqdm-overrun.stderr": {"bar": (3, None, False)},
    "tqdm-resumed.stderr": {"stage": (902, 1000, False)},
    "tqdm-scaled.stderr": {"download": (3e9, 3e9, False)},
}
MEGATRON = Pattern(regex=r"^ iteration +(?P<done>[\d,]+)/ *(?P<total>\d+) \|", meter="iterations")


def scan(*chunks, patterns=()):
    scanner = Scanner(patterns)
    for chunk in chunks:
        scanner.feed("out", chunk, 0.0)
    return scanner


def counts(scanner):
    return {it.name: (it.done, it.total, it.whole) for it in scanner.meters()}


def as_printed(scanner):
    """Leave out what is inferred from how counts behave, which more reads can show better."""
    printed = (it for it in scanner.meters() if it.name not in ("epochs", "folds", "count"))
    return [(it.name, it.done, it.total, it.elapsed, it.message) for it in printed]


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize("name", EXPECTED)
def test_recorded_output_byte_by_byte_and_at_once(name, newline):
    data = (RECORDED / name).read_bytes().replace(b"\n", newline)
    assert counts(scan(data)) == EXPECTED[name]
    slowly = Scanner()
    for end in range(1, len(data) + 1):
        slowly.feed("out", data[end - 1 : end], 0.0)
        if end % 7 == 0 or end == len(data):
            assert as_printed(slowly) == as_printed(scan(data[:end])), data[:end]


@pytest.mark.parametrize(
    ("name", "until", "expected"),
    [
        ("tqdm-basic.stderr", b"6.28it/s]", {"bar": (2, 4, True)}),
        ("hf-trainer.stderr", b"10.22it/s]\x1b[A\r", {"bar": (3, 6, True), "inner": (4, 4, False)}),
        ("keras-verbose1.stdout", b"0.4633", {"keras": (5, 6, True)}),
    ],
)
def test_in_the_middle_of_a_run(name, until, expected):
    before, found, _ = (RECORDED / name).read_bytes().partition(until)
    assert found
    assert counts(scan(before + found)) == expected


def test_a_keras_evaluation_is_no_part_of_the_epoch():
    log = b"Epoch 2/5\n30/100 - 1s - 3ms/step\n4/4 - 0s - 2ms/step\n"
    assert counts(scan(log)) == {"keras": (130, 500, True)}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("#argo progress=25/100", ("job", 25, 100, True, "")),
        ("#jobbus progress=0.5/2 message=two words ", ("job", 0.5, 2, True, "two words")),
        ("#argo progress=1/2 message=a b meter=files", ("files", 1, 2, False, "a b")),
        (r'#argo message="a \"b\" meter=c" progress=1/2', ("job", 1, 2, True, 'a "b" meter=c')),
        ("12: INFO #argo meter=x later=1 progress=1/2\r", ("x", 1, 2, False, "")),
        ("#argo progress=1/2 message=\x1b[1mé\x07!", ("job", 1, 2, True, "é !")),
        ("#argo progress=1/2 message=" + "x" * 900, ("job", 1, 2, True, "x" * MAX_MESSAGE_LENGTH)),
    ],
)
def test_markers(line, expected):
    (it,) = scan(f"{line}\n".encode()).meters()
    assert (it.name, it.done, it.total, it.whole, it.message) == expected
    assert it.source == "report"


@pytest.mark.parametrize(
    "line",
    [
        *(f"#argo progress={it}" for it in ["5/0", "0/0", "7/5", "2026/12/25", "-1/5", "nan/5"]),
        f"#argo progress=1/{'9' * 400}",
        "#argo progress=1/2 meter=<b>",
        "#argonaut progress=1/2",
        "+ echo '#argo progress=1/2'",
        "saved 2026/12/25 shard 1/8",
        "\r140%|##########| 7/5 [00:01<00:00,  1.00it/s]",
        "\r  0%|          | 5/0 [00:01<00:00,  1.00it/s]",
        "7 of 5 steps (140%) done",
        " iteration 7/5 |",
    ],
)
def test_what_is_no_progress_changes_nothing(line):
    log = f"#argo progress=1/9\n{line}\n".encode()
    assert counts(scan(log, patterns=[MEGATRON])) == {"job": (1, 9, True)}


def test_a_marker_waits_for_the_end_of_its_line_or_of_the_output():
    scanner = scan(b"#argo progress=1/10")
    assert not scanner.meters()
    scanner.finish(0.0)
    assert counts(scanner) == {"job": (1, 10, True)}


def test_resumable():
    assert scan(b"#jobbus resumable\n#argo progress=1/2\n").resumable
    assert scan(b"#argo progress=1/2 message=hi resumable=true\n").resumable
    assert not scan(b"#jobbus resumable\n#jobbus resumable=false\n").resumable
    assert not scan(b"#argo progress=1/2 message=not resumable\n").resumable


def test_time_is_when_the_count_was_first_seen():
    scanner = Scanner()
    for now, line in enumerate([b"1/9", b"2/9", b"2/9 message=still"]):
        scanner.feed("out", b"#argo progress=%s\n" % line, now)
    assert [(it.time, it.message) for it in scanner.meters()] == [(1, "still")]


def test_streams_and_skips_are_not_joined():
    scanner = Scanner([MEGATRON])
    scanner.feed("out", b"#argo progress=1", 0)
    scanner.feed("err", b"1/20\n", 0)
    scanner.feed("out", b"2/20\n", 0, continues=False)
    scanner.feed("out", b" iteration 1/2 |\n", 0, continues=False)
    assert not scanner.meters()


def test_the_newest_meters_are_kept_and_the_jobs_own():
    lines = [b"#argo progress=1/2 meter=m%d\n" % number for number in range(100)]
    names = counts(scan(b"#argo progress=1/2\n", *lines)).keys()
    assert len(names) == MAX_METERS
    assert {"job", "m99"} <= names


def test_patterns():
    log = b" iteration 5/ 50000 |\r iteration    1,200/   50000 | loss\n" + b"other\n" * 5000
    assert counts(scan(log, patterns=[MEGATRON])) == {"iterations": (1200, 50000, True)}
    steps = Pattern(regex=r"step (?P<done>\d+)", jobs=("md-*",))
    assert counts(scan(b"step 7\nstep 8", patterns=[steps])) == {"pattern": (7, None, False)}
    assert steps.applies_to("x", "md-run")
    assert not steps.applies_to("train")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"regex": r"(?P<done>\d+)\1"}, "RE2's syntax: invalid escape"),
        ({"regex": r"\d+"}, "needs a group"),
        ({"regex": r"step (?P<don>\d+)", "total": 9}, "needs a group"),
        ({"regex": r"(?P<done>\d+)\pL{300}"}, "too large"),
        ({"regex": r"step (\d+)", "total": 9}, "needs a group"),
        ({"regex": r"(?P<done>\d+)", "earlier": "("}, "`earlier` is not in RE2's syntax"),
        ({"regex": r"(?P<done>\d+)", "log": "{name.x}.log"}, "braces must hold just the name"),
        ({"regex": r"(?P<done>\d+)", "meter": "a b"}, "`meter` must be"),
    ],
)
def test_a_bad_pattern_is_refused(settings, said):
    with pytest.raises(ValueError, match=said):
        Pattern(**settings)


def test_re2_is_loaded_only_when_there_is_output_to_read():
    source = "import sys, jobbus_plugins.common.scanner"
    subprocess.run([sys.executable, "-c", f"{source}; assert 're2' not in sys.modules"], check=True)


def test_a_huge_line_is_not_kept():
    scanner = scan(*[b"7" * (1 << 20)] * 100, b"\n#argo progress=1/2\n", patterns=[MEGATRON])
    assert counts(scanner) == {"job": (1, 2, True)}
    assert len(scanner._streams["out"].text.data) <= 2048


MARKERS = st.builds(
    "#argo progress={}/{}{}\n".format,
    st.integers(0, 12),
    st.integers(0, 12),
    st.sampled_from(["", " meter=a", " meter=b message=é x", " resumable", " resumable=false"]),
)
PIECES = st.one_of(
    st.sampled_from(sorted(EXPECTED)).map(lambda name: (RECORDED / name).read_bytes()),
    MARKERS.map(str.encode),
    st.integers(0, 12).map(lambda done: b" iteration %d/10 |\n" % done),
    st.binary(max_size=40).map(lambda noise: noise + b"\n"),
    st.just(b"x" * 3000),
)


@given(st.lists(PIECES, max_size=8).map(b"".join), st.lists(st.floats(0, 1), max_size=30))
def test_where_chunks_are_cut_makes_no_difference(data, shares):
    cuts = [0, *sorted(int(share * len(data)) for share in shares), len(data)]
    chunks = [data[start:end] for start, end in pairwise(cuts)]
    results = []
    for scanner in (scan(data, patterns=[MEGATRON]), scan(*chunks, patterns=[MEGATRON])):
        scanner.feed("out", b"", 60.0)  # a small fall is believed only once it has lasted
        results.append((as_printed(scanner), scanner.resumable))
    assert results[0] == results[1]
