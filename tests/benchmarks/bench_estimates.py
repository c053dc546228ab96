"""The error of the time remaining: ours, tqdm's own, and elapsed time over the fraction done."""

import io
import random
from bisect import bisect_right
from itertools import accumulate
from statistics import median

from tqdm import tqdm

from jobbus.model import Meter
from jobbus_plugins.processors.progress import tracks

STEPS = 4000
POLL_SECONDS = 10
SEEDS = range(30)


def steady(chance):
    """Return the step at which the run starts, and each step's seconds."""
    pace, scatter = chance.uniform(0.5, 3), chance.uniform(0.05, 0.3)
    return 0, [pace * chance.lognormvariate(0, scatter) for _ in range(STEPS)]


def slow_start(chance):
    _, steps = steady(chance)
    warm, factor = chance.uniform(10, 100), chance.uniform(3, 10)
    steps = [it * (1 + factor * 0.5 ** (index / warm)) for index, it in enumerate(steps)]
    steps[0] += chance.uniform(60, 600)
    return 0, steps


def checkpoints(chance):
    _, steps = steady(chance)
    period = chance.randint(100, 400)
    pause = sum(steps[:period]) * chance.uniform(0.1, 0.4)
    return 0, [it + pause * (index % period == period - 1) for index, it in enumerate(steps)]


def slow_down(chance):
    _, steps = steady(chance)
    onset, factor = chance.uniform(0.2, 0.5) * STEPS, chance.uniform(1.5, 3)
    return 0, [it * (factor if index > onset else 1) for index, it in enumerate(steps)]


def resumed(chance):
    first = int(chance.uniform(0.3, 0.7) * STEPS)
    return first, steady(chance)[1][first:]


KINDS = [steady, slow_start, checkpoints, slow_down, resumed]


def tqdm_rates(first, times):
    """Drive the real tqdm on a pretend clock, and note its rate after each step."""
    clock = [0.0]
    with tqdm(total=STEPS, initial=first, file=io.StringIO()) as bar:
        bar.display = lambda *_, **__: None
        bar._time = lambda: clock[0]
        bar.start_t = bar.last_print_t = 0.0
        for clock[0] in times:
            bar.update()
            yield bar.format_dict["rate"]


def errors(kind, seed):
    """Yield the three relative errors at each poll from 10% to 90% of the run."""
    first, steps = kind(random.Random(f"{kind.__name__} {seed}"))
    times = list(accumulate(steps))
    shown = list(tqdm_rates(first, times))
    track = None
    for now in range(POLL_SECONDS, int(0.9 * times[-1]), POLL_SECONDS):
        count = bisect_right(times, now)
        done = first + count
        # jobbus knows only at which poll it first saw each count.
        meter = Meter(name="job", source="report", done=done, total=STEPS, whole=True, time=now)
        track = tracks.advance(track, meter, now)
        if now >= 0.1 * times[-1] and count and track.rate:
            left, truth = STEPS - done, times[-1] - now
            guesses = left / track.rate, left / shown[count - 1], left * now / done
            yield [abs(guess - truth) / truth for guess in guesses]


def main():
    print("Median relative error of the time remaining")
    print(f"{'':12}{'jobbus':>9}{'tqdm':>9}{'elapsed/fraction':>18}")
    runs = {
        kind.__name__: [
            [median(it) for it in zip(*errors(kind, seed), strict=True)] for seed in SEEDS
        ]
        for kind in KINDS
    }
    runs["all"] = [run for its in runs.values() for run in its]
    for name, its in runs.items():
        ours, theirs, naive = map(median, zip(*its, strict=True))
        print(f"{name:12}{ours:9.1%}{theirs:9.1%}{naive:18.1%}")


if __name__ == "__main__":
    main()
