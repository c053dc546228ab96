"""Replays what real programs printed through the scanner and the `progress` processor."""

import json
import lzma
import os
from dataclasses import dataclass
from pathlib import Path

from jobbus.model import JobMeters, Progress, ProgressFact
from jobbus_plugins.common.scanner import ProgramFiles, Scanner
from tests.support.jobs import job, queue
from tests.support.rig import START, Rig

RECORDINGS = Path(__file__).parents[1] / "data" / "programs"
TOLERANCE = 0.25
"""A share that is further than this from the share of the time is wrong."""


@dataclass(frozen=True)
class Poll:
    seconds: float
    ratio: float | None
    remaining: float | None


class Recording:
    def __init__(self, path, label):
        self.name, self.label = path.name.partition(".")[0], label
        *self.lines, (self.seconds, _, _) = map(
            json.loads, lzma.decompress(path.read_bytes()).splitlines()
        )

    def of_the_work(self, seconds):
        """Say how far into the main work a moment is, from 0 to 1."""
        return (seconds - self.label["began"]) / (self.seconds - self.label["began"])

    def error(self, poll):
        """A share may count the time before the main work began, or leave it out."""
        before = self.label.get("resumed_at", 0)
        low, high = (
            before + (1 - before) * max(0, it)
            for it in (self.of_the_work(poll.seconds), poll.seconds / self.seconds)
        )
        return max(0, low - poll.ratio, poll.ratio - high)

    def scan(self, folder, every, one_file=False):
        """Yield the seconds and the scanner at each poll."""
        folder.mkdir(parents=True)
        scanner, files, lines = (
            Scanner(),
            ProgramFiles(str(folder), os.getuid(), 0),
            self.lines[::-1],
        )
        for poll in range(1, int(self.seconds / every) + 1):
            seconds, output = poll * every, {}
            while lines and lines[-1][0] <= seconds:
                _, stream, text = lines.pop()
                if stream.startswith("file:"):
                    (path := folder / stream.removeprefix("file:")).parent.mkdir(exist_ok=True)
                    with path.open("a") as file:
                        file.write(text)
                else:
                    stream = "stdout" if one_file else stream
                    output[stream] = output.get(stream, "") + text
            for stream in ("stdout", "stderr"):
                scanner.feed(stream, output.get(stream, "").encode(), START + seconds)
            scanner.feed_files(files.read(scanner.wanted_files()), START + seconds)
            yield seconds, scanner

    def replay(self, folder, limit_factor, every=1, one_file=False):
        """Return each poll's figures, and the alarms.

        The run stands for one of an hour, so `stall_after` is shortened in proportion.
        """
        folder.mkdir(parents=True)
        rig = Rig(folder, f"processors: {{progress: {{stall_after: {self.seconds / 12:.1f}s}}}}")
        running, polls = queue(job(7, start_time=START, time_limit=limit_factor * self.seconds)), []
        for seconds, scanner in self.scan(folder / "job", every, one_file):
            said = JobMeters(
                scheduler="slurm",
                job_id="7",
                meters=scanner.meters(),
                loss_not_finite=scanner.loss_not_finite,
            )
            page = rig.tick(running, Progress((said,)), after=every)
            figures = (
                page.value(f"jobbus_job_{it}") for it in ("progress_ratio", "remaining_seconds")
            )
            polls.append(Poll(seconds, *figures))
        alarms = {it.kind for it in rig.facts(ProgressFact)} - {
            "job_moving_again",
            "job_back_on_time",
        }
        rig.close()
        return polls, alarms

    def verdict(self, polls):
        """`wrong` if any share ever is; `right` if it has one for half of the main work or more."""
        if any(it.ratio is not None and self.error(it) > TOLERANCE for it in polls):
            return "wrong"
        during = [it.ratio is not None for it in polls if self.of_the_work(it.seconds) > 0]
        return "right" if sum(during) >= len(during) / 2 else "none"


def recordings(folder):
    labels = json.loads((RECORDINGS / folder / "labels.json").read_text())
    return [
        Recording(RECORDINGS / folder / f"{name}.jsonl.xz", labels[name]) for name in sorted(labels)
    ]
