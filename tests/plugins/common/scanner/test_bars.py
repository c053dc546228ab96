"""tqdm's own frames: which bars cover the run, restarts, and ranks as `srun` splices them."""

import random
from itertools import zip_longest

import pytest
from tqdm import tqdm

from jobbus_plugins.common.scanner import Scanner


def frame(done, total, title="", pace=0.5, **options):
    return b"\r" + tqdm.format_meter(done, total, done * pace, prefix=title, **options).encode()


def bar(total, title="", until=None, **options):
    last = total if until is None else until
    return b"".join(frame(done, total, title, **options) for done in range(last + 1))


def only_meter(scanner):
    (meter,) = (it for it in scanner.meters() if it.name != "epochs")
    return meter


def after(data):
    scanner = Scanner()
    scanner.feed("err", data, 0)
    return only_meter(scanner)


@pytest.mark.parametrize(
    ("title", "name"),
    [
        *((title, "bar") for title in ["", "Training", "Epochs", "patient 17", "val_loss=0.3"]),
        *((title, "epoch") for title in ["Epoch 3", "Train epoch [3/10]"]),
        *((title, "evaluation") for title in ["Evaluating", "Validation DataLoader 0"]),
        *((title, "load") for title in ["Loading checkpoint shards", "Map (num_proc=4)"]),
        *((title, "evaluation") for title in ["val_loop", "Running final validation", "Dev"]),
        ("Fetching 12 files", "download"),
    ],
)
def test_a_title_only_chooses_among_our_names(title, name):
    meter = after(bar(10000, title, until=130, pace=30))
    assert (meter.name, meter.whole, meter.message) == (name, name == "bar", "")
    assert (meter.source, meter.done, meter.elapsed) == ("bar", 130, 3900)


@pytest.mark.parametrize(
    ("before", "whole"),
    [
        (bar(50, "train") + b"\n", False),
        (bar(50, "train", until=30) + b"\r      \r", False),
        (bar(49, "train") + b"\n" + bar(7) + b"\n", False),
        (b"Epoch 1/9\n-----\n", False),
        (bar(50, "indexing") + b"\n", True),
    ],
)
def test_a_bar_that_goes_round_is_not_the_whole_run(before, whole):
    meter = after(before + bar(50, "train", until=5))
    assert (meter.done, meter.total, meter.whole) == (5, 50, whole)


@pytest.mark.parametrize(("first", "total"), [(0, 100), (51, 200)])
def test_a_restart_or_a_new_total_is_believed_once_it_lasts(first, total):
    scanner = Scanner()
    scanner.feed("err", bar(100, until=50, pace=0.1) + b"\nTraceback\n", 0)
    seen = []
    for done in range(first, first + 30):
        scanner.feed("err", frame(done, total, pace=0.1), done - first)
        meter = only_meter(scanner)
        seen.append((meter.done, meter.total, meter.whole))
    assert seen == [(50, 100, True)] * 20 + [(first + n, total, True) for n in range(20, 30)]


def test_a_markers_small_fall_has_to_last_and_a_large_one_need_not():
    scanner, seen = Scanner(), []
    for now, done in [(0, 50), (1, 48), (2, 51), (3, 40), (24, 41), (25, 2)]:
        scanner.feed("out", b"#argo progress=%d/100\n" % done, now)
        seen.append(only_meter(scanner).done)
    assert seen == [50, 50, 51, 51, 41, 2]


def spliced(outputs, label):
    blocks = [[it[at : at + 1024] for at in range(0, len(it), 1024)] for it in outputs]
    for turn in zip_longest(*blocks):
        for rank, block in enumerate(turn):
            if block:
                yield b"%d: %s\n" % (rank, block.removesuffix(b"\n")) if label else block


@pytest.mark.parametrize("label", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_spliced_ranks_neither_fall_nor_jump(seed, label):
    chance = random.Random(seed)
    total, title = chance.choice([400, 10**6]), chance.choice(["", "train", "Validation"])
    frames = [
        [frame(done, total, title, postfix="x" * chance.randrange(4)) for done in range(401)]
        for _ in range(chance.choice([2, 3]))
    ]
    scanner, seen = Scanner(), [0]
    ends = [sum(map(len, frames[0][: done + 1])) for done in range(401)]
    for number, block in enumerate(spliced(map(b"".join, frames), label)):
        for at in range(0, len(block), 50):
            scanner.feed("err", block[at : at + 50], 7.0 * (number // len(frames)))
            if scanner.meters():
                meter = only_meter(scanner)
                written = sum(end <= 1024 * (number // len(frames) + 1) for end in ends)
                assert seen[-1] <= meter.done <= written + 2
                assert (meter.total, meter.whole) == (total, title != "Validation")
                seen.append(meter.done)
    assert seen[-1] == 400


def test_one_keras_ranks_last_step_is_not_put_in_anothers_next_epoch():
    scanner, seen = Scanner(), []
    scanner.feed("out", b"Epoch 1/3\n" * 2, 0)
    for text in [b"9/9 - 1s - 3ms/step\nEpoch 2/3\n"] * 2 + [b"9/9 - 1s - 3ms/step\n"]:
        scanner.feed("out", text, 0)
        seen.append(only_meter(scanner).done)
    assert seen == [9, 9, 18]


@pytest.mark.parametrize("heading", [b"Starting epoch 1 of 10\n", b"Epoch 1/3\nlr: 0.001\n"])
def test_no_bar_covers_the_run_once_there_are_epochs(heading):
    scanner = Scanner()
    for now, data in enumerate([heading + bar(200, until=9), bar(200) + b"\n", bar(50, until=9)]):
        scanner.feed("err", data, now)
        assert not only_meter(scanner).whole


def test_a_bar_that_interrupts_an_unfinished_one_does_not_cover_the_run():
    scanner = Scanner()
    scanner.feed("err", bar(1000, until=400), 0)
    scanner.feed("err", b"\n" + bar(50, until=40), 10)
    assert (only_meter(scanner).total, only_meter(scanner).whole) == (50, False)


def test_a_leap_that_a_bars_own_pace_cannot_explain_is_still_taken_for_a_splice():
    scanner = Scanner()
    scanner.feed("err", bar(1000, until=100), 0)
    leap = b"\r" + tqdm.format_meter(900, 1000, 60, rate=2).encode()
    scanner.feed("err", frame(119, 1000) + frame(120, 1000) + leap, 10)
    assert only_meter(scanner).done == 120
