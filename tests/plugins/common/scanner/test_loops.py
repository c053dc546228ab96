"""Loops as people write them: what is joined, and what is never believed."""

import pytest
from tqdm import tqdm

from jobbus_plugins.common.scanner import Scanner


def follow(*reads):
    """Return the whole run's share after each read. One that is only assumed has a `?`."""
    scanner, shares = Scanner(), []
    for now, text in enumerate(reads):
        scanner.feed("out", text.encode(), 10 * now)
        whole = [it for it in scanner.meters() if it.whole]
        meter = max(whole, key=lambda it: (not it.assumed, it.time), default=None)
        shares.append(meter and f"{100 * meter.done / meter.total:.1f}{'?' * meter.assumed}")
    return shares


def lines(form, *numbers):
    return [form.format(*(it if isinstance(it, tuple) else (it,))) + "\n" for it in numbers]


def frames(total, title, *counts):
    return "".join("\r" + tqdm.format_meter(it, total, it / 10, prefix=title) for it in counts)


@pytest.mark.parametrize(
    "form",
    [
        "Epoch 3/10 step {}/500 loss=0.3",
        "Epoch [3/10], Step [{}/500], Loss: 0.3",
        "2026-12-25 10:00:01,120 INFO root: epoch 3 of 10 | batch {:4}/ 500 | acc 45/64",
        "[12/25 10:00:01] Epoch: [3/10][{}/500] Loss 0.3",
        "[3/10][{}/500] Loss_D: 0.3",
        "step {}/500 (epoch 3/10)",
        "round 3/10, iteration {}/500",
        "[rank 0/4] correct 9/12 ({0}%) ep 3/10 it {0}/500",
    ],
)
def test_an_epoch_and_a_step_on_one_line(form):
    assert follow(*lines(form, 30, 60, 90, 120))[-1] == "22.4"


@pytest.mark.parametrize(
    "form",
    [
        "iter {}/1000",
        "[{}/1000] loss 0.3",
        "Processed {} of 1,000 files",
        "{}/1000 done",
        "INFO:train:global_step={}/1000",
        "\x1b[32mStep\x1b[0m {}/1000 (10%)",
    ],
)
def test_one_count(form):
    shares = follow(*lines(form, 100, 200, 300, 400))
    assert (shares[0], shares[-1]) == (None, "40.0")


@pytest.mark.parametrize("form", ["{}%", "Progress: {}.0%", "{}% complete", "12:00:01 INFO {} %"])
def test_a_percentage(form):
    assert follow(*lines(form, 15, 32, 45)) == [None, None, "45.0"]


@pytest.mark.parametrize(
    "form",
    [
        "saved 2026/12/{}",
        "{}/12/2026 started",
        "rank {}/64 is ready",
        "Worker {} of 64 started",
        "Test set: Accuracy: {}/100",
        "val acc {}%",
        "{}% accuracy",
        "accuracy on the test images: {} %",
        "GPU memory {}/80 GB",
        "GPU {}%",
        "[{:3}%] Building CXX object f.cpp.o",
        "[{}/200] Building CXX object",
        "| {}%   60C    P2   250W / 350W |",
        "Copying file {}/100 to scratch",
        "Equilibration step {}/1000",
        "d2.evaluation.evaluator INFO: Inference done {}/500.",
        "Step {}/12: align",
        "Epoch {0}: 80{0:02} / 10000",
        "Train: 0 [{}/1251 ( 1%)]",
        "Epoch(train)  [1][ {}/1000]",
        "success rate 13.5% ({}/200)",
        "{}/100 images correct",
        "Accuracy on the images: {}/100",
        "retry {}/20",
        "EarlyStopping counter: {} out of 20",
        "Loading file {}/20",
        "Validation step {}/20",
        "Epoch 3 step {}/500",
        "wrote /data/{}/20/out",
    ],
)
def test_what_rises_and_is_not_the_jobs_progress(form):
    assert not any(follow(*lines(form, *range(1, 12))))


def test_an_unknown_word_must_rise_evenly_and_over_time():
    assert follow(*lines("galaxy {}/50", 1, 2, 3, 4))[-1] == "8.0?"
    assert not any(follow(*lines("{}%", 80, 81, 82, 83)))
    assert not any(follow(*lines("solved {}/50", 11, 19, 22, 27, 28)))
    assert not any(follow("".join(lines("[{}/8] hello", *range(8))), "", ""))


def test_a_total_among_the_settings():
    steps = lines("Epoch: [2][{}/100]", 10, 20, 30)
    assert (
        follow("Namespace(epochs=9, warmup_epochs=2)\n", "Epoch: [0][1/100]\n", *steps)[-1]
        == "25.6"
    )
    assert follow("warmup epochs: 5\n", *steps)[-1] is None
    assert follow("epochs: 5\nepochs: 50\n", *steps)[-1] is None
    assert follow("epochs: 3\n", *lines("Epoch {}", 1, 2, 3, 4, 5))[-1] is None
    assert follow(*lines('{{"step": {}, "max_steps": 900}}', 30, 60, 90))[-1] == "10.0"


def test_an_epochs_line_comes_before_it_or_after_it():
    assert follow(*lines("Epoch {}/10", 1, 2, 3, 10))[2:] == ["20.0", "90.0"]
    assert follow(*lines("Epoch {}/10 loss=0.3", 1, 2, 3, 10))[2:] == ["30.0", "100.0"]
    assert follow(*lines("Epoch {}/24", 0, 1, 2))[-1] == "8.0"


def test_a_step_that_runs_on_through_the_epochs_is_the_jobs():
    steps = [(1 + it // 500, it) for it in range(100, 1700, 100)]
    assert follow(*lines("Epoch {}/10 step {}/5000", *steps))[-1] == "32.0"
    assert follow(*lines("Epoch {} step {}/5000", *steps))[-1] == "32.0"


def test_a_step_that_may_yet_prove_to_run_on_gives_no_pace():
    scanner = Scanner()
    scanner.feed("out", "".join(lines("Epoch 1/10 step {}/5000", 100, 200, 300)).encode(), 0)
    assert [it.caveat for it in scanner.meters() if it.whole] == ["unsure"]


def test_a_bar_under_a_heading_is_joined_and_its_validation_is_not():
    assert follow(
        "Epoch 1/4\n" + frames(99, "", 0, 33),
        frames(99, "", 99) + "\n" + frames(20, "", 0, 10),
        frames(20, "", 20) + "\nEpoch 2/4\n",
        frames(99, "", 0, 66),
    ) == ["8.3", "25.0", "25.0", "41.7"]


def test_a_bar_that_is_cleared_early_is_not_put_in_the_next_epoch():
    reads = frames(99, "", 0, 50), frames(99, "", 97) + "\r   \rEpoch 2/4\n"
    assert follow("Epoch 1/4\n", *reads)[-1] == "25.0"


def test_headings_that_are_held_in_a_buffer_give_no_share():
    second_round = frames(99, "", 99) + "\n" + frames(99, "", 0, 33)
    assert follow("Epoch 1/4\n" + frames(99, "", 0, 33), second_round) == ["8.3", None]


def test_one_bar_whose_title_names_each_epoch_in_turn():
    reads = (frames(1000, f"Epoch {it // 100}", it) for it in (0, 150, 250, 350))
    assert follow(*reads)[-1] == "35.0"


def test_folds_around_epochs_around_steps():
    reads = [
        f"Fold {fold}/4\n" * (epoch == 1 and step == 10) + f"Epoch {epoch}/5 step {step}/40\n"
        for fold in (1, 2)
        for epoch in range(1, 6)
        for step in (10, 20, 30, 40)
    ]
    shares = list(map(float, follow(*reads)[2:]))
    assert shares == pytest.approx([100 * it / 80 for it in range(3, 41)], abs=0.06)


def test_a_job_that_may_have_only_one_of_the_folds_gives_no_share():
    assert not any(follow("Fold 3/5\n", *lines("Epoch {}/10", 1, 2, 3, 4)))


def test_a_program_in_a_loop_over_files_is_not_known_to_be_the_job():
    assert follow("Processing file 1/20\n", "[####      ] | 40% Completed | 9 s\n")[-1] is None


def test_an_outer_count_with_any_word_is_joined_once_it_has_risen():
    epochs = lines("Epoch {}/20 loss 0.3", *range(1, 21))
    shares = follow("=== Config 1/5 ===\n", *epochs, "=== Config 2/5 ===\n", *epochs[:10])
    assert (any(shares[:21]), shares[-1]) == (False, "30.0")


def test_an_arrays_task_may_have_only_the_first_fold():
    scanner = Scanner(is_array_task=True)
    for now, text in enumerate(["Fold 1/5\n", *lines("Epoch {}/10", 1, 2, 3, 4)]):
        scanner.feed("out", text.encode(), now)
    assert [it.whole for it in scanner.meters()] == [False]


def test_a_list_of_seeds_means_that_one_training_is_not_the_job():
    assert not any(follow("lr=0.1 seeds=[0, 42]\n", frames(200, "epochs", 0, 50)))


def test_a_checkpoints_epoch_is_not_the_current_one():
    reads = "epochs=100\n=> loaded checkpoint (epoch 90)\n", frames(200, "", 0, 50)
    assert not any(follow(*reads))


def test_a_loop_that_has_stopped_early_has_no_share():
    assert follow(*lines("Epoch {}/100", 1, 2, 3), "Early stopping\n")[-2:] == ["2.0", None]


def test_a_later_stage_of_like_length_is_not_the_job():
    first = frames(3000, "Simulate", 0, 3000) + "\n"
    assert follow(first, frames(4000, "Analyse", 0, 1000))[-1] is None


@pytest.mark.parametrize(
    ("line", "is_bad"),
    [
        ("step 5 loss=nan", True),
        ("{'loss': 'nan', 'epoch': '1'}", True),
        ("lm loss: -INF |", True),
        ("train/loss tensor(nan, grad_fn=x)", True),
        (frames(9, "", 0) + frames(9, "", 1)[:-1] + ", train_loss=nan]", True),
        ("Loss is nan, stopping training", True),
        ("minibatch loss_cls: nan", True),
        ("loss: 0.3, best (val) loss: inf", False),
        ("loss NaN count: 0", False),
        ("val_loss improved from inf to 0.3", False),
        ("loss scale: 1024 | number of nan iterations: 0 | loss info", False),
        ("loss=nan\nloss=0.3", False),
    ],
)
def test_a_loss_that_is_not_finite(line, is_bad):
    scanner = Scanner()
    scanner.feed("out", line.encode() + b"\n" * (not line.startswith("\r")), 0)
    assert scanner.loss_not_finite == is_bad
    scanner.feed("out", b"\nsaving\n", 1)
    assert scanner.loss_not_finite == is_bad


def test_output_that_comes_in_blocks_is_buffered_until_a_line_comes_alone():
    scanner, caveats = Scanner(), []
    text = "".join(lines("iter {}/9000 loss=0.3", *range(2000))).encode()
    for now, (start, end) in enumerate([(0, 8192), (8192, 16384), (16384, 16484)]):
        scanner.feed("out", text[start:end], now)
        caveats += [it.caveat for it in scanner.meters()]
    assert caveats == ["buffered", "buffered", ""]
