"""Shares, finish times and alarms for recordings of real programs, beside tqdm's finish times."""

import io
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import median

from tqdm import tqdm

from tests.support.programs import recordings

USUAL_LIMIT, TIGHT_LIMIT = 2.0, 1.25
"""Times the true run time."""
READ_EVERY_SECONDS = 0.1
"""That of the recordings, and tqdm's own."""


_TIME_LEFT = re.compile(r"\d \[[\d:]+<([\d:]+),[^\]]*\](?! *\x1b)")


def tqdm_remaining(recording, folder):
    """Feed the real tqdm the whole run's count, as jobbus found it, as often as it was recorded."""
    clock, bars, left = [0.0], {}, {}
    for clock[0], scanner in recording.scan(folder, READ_EVERY_SECONDS):
        whole = [it for it in scanner.meters() if it.whole and it.total]
        if not (meter := max(whole, key=lambda it: (not it.assumed, it.time), default=None)):
            continue
        bar = bars.get(key := (meter.name, meter.total))
        if bar is None or meter.done < bar.n:
            bar = bars[key] = tqdm(total=meter.total, initial=meter.done, file=io.StringIO())
            bar.display, bar._time = lambda *_, **__: None, lambda: clock[0]
            bar.start_t = bar.last_print_t = clock[0]
        elif meter.done > bar.n:
            bar.update(meter.done - bar.n)
        if bar.last_print_t > bar.start_t and (rate := bar.format_dict["rate"]):
            left[round(clock[0], 1)] = (bar.total - bar.last_print_n) / rate
    return left


def printed_remaining(recording):
    """Give the time left that the program's own outermost tqdm bar showed at each second."""
    left, shown, lines = {}, None, recording.lines[::-1]
    for second in range(1, int(recording.seconds) + 1):
        while lines and lines[-1][0] <= second:
            for clock in _TIME_LEFT.findall(lines.pop()[2])[-1:]:
                shown = sum(int(it) * 60**at for at, it in enumerate(clock.split(":")[::-1]))
        if shown:  # a finished bar says nothing of what follows it
            left[second] = shown
    return left


def median_errors(recording, polls, theirs):
    """From 10% to 90% of the main work, at the polls where both give a time."""
    errors = [
        [
            abs(left / (recording.seconds - it.seconds) - 1)
            for left in (it.remaining, theirs[it.seconds])
        ]
        for it in polls
        if 0.1 <= recording.of_the_work(it.seconds) <= 0.9
        if it.remaining is not None and it.seconds in theirs
    ]
    return [median(it) for it in zip(*errors, strict=True)]


def judge(name, scratch):
    print(f"{name:34} enough  share  worst  jobbus     fed     own   alarms (at a tight limit)")
    verdicts, alarmed = Counter(), Counter()
    errors = {"their own tqdm bar": [], "tqdm, fed the whole run's count": []}
    for recording in recordings(name):
        folder, enough = scratch / name / recording.name, recording.label["prints_enough"]
        polls, alarms = recording.replay(folder / "usual", USUAL_LIMIT)
        tight = recording.replay(folder / "tight", TIGHT_LIMIT)[1] - alarms
        verdict = recording.verdict(polls)
        worst = max((recording.error(it) for it in polls if it.ratio is not None), default=None)
        fed = tqdm_remaining(recording, folder / "tqdm")
        against_fed = median_errors(recording, polls, fed)
        against_own = median_errors(recording, polls, printed_remaining(recording))
        verdicts[enough, verdict] += 1
        alarmed.update({(enough, "usual"): bool(alarms), (enough, "tight"): bool(alarms | tight)})
        for baseline, pair in zip(errors, (against_own, against_fed), strict=True):
            errors[baseline] += [pair] if pair and enough else []
        print(
            f"  {recording.name:32}{'yes' if enough else 'no':>7}{verdict:>7}"
            f"{'' if worst is None else f'{worst:.2f}':>7}"
            f"{''.join(f'{it:8.1%}' for it in against_fed + against_own[1:]):26} ",
            *sorted(alarms),
            *(f"({it})" for it in sorted(tight)),
        )
    for enough in (True, False):
        counts = ", ".join(f"{verdicts[enough, it]} {it}" for it in ("right", "none", "wrong"))
        print(
            f"Those that {'print' if enough else 'do not print'} enough: {counts}; "
            f"{alarmed[enough, 'usual']} with a false alarm ({alarmed[enough, 'tight']})"
        )
    for baseline, pairs in errors.items():
        ours, theirs = map(median, zip(*pairs, strict=True))
        print(
            f"Median error in the time left, of {len(pairs)}: {ours:.1%}; {baseline}: {theirs:.1%}"
        )


def main():
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or ("tuning", "held-out"):
            judge(name, Path(scratch))


if __name__ == "__main__":
    main()
