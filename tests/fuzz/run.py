"""`make fuzz`: run atheris on each target in turn, or on one."""

import argparse
import logging
import re
import subprocess
import sys
from pathlib import Path
from random import Random

import atheris

from tests.fuzz.mutation import mutate

FOLDER = Path("build/fuzz")
GROWTH_BYTES = 400
"""Long inputs are slow, and find no more."""
LIMITS = ["-timeout=10", "-rss_limit_mb=1024"]


def fuzz(name, seconds):
    """libFuzzer ends the process."""
    with atheris.instrument_imports(include=["jobbus", "jobbus_plugins"]):
        from tests.fuzz.targets import TARGETS

        target = TARGETS[name]
        seeds = target.seeds()
        target.check(seeds[0])  # for the modules that are imported where they are used
    corpus = FOLDER / name
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)

    def mutate_either_way(data, max_size, seed):
        if seed % 2:
            return atheris.Mutate(data, max_size)
        return mutate(data, target.words, Random(seed))[:max_size]

    logging.disable()
    options = [f"-max_total_time={seconds}", f"-artifact_prefix={corpus}-", "-print_final_stats=1"]
    longest = f"-max_len={max(map(len, seeds)) + GROWTH_BYTES}"
    arguments = [sys.argv[0], str(corpus), *options, longest, *LIMITS]
    atheris.Setup(arguments, target.check, custom_mutator=mutate_either_way)
    atheris.Fuzz()


def survives(name, seconds):
    log = FOLDER / f"{name}.log"
    with log.open("wb") as file:
        command = [sys.executable, "-m", __spec__.name, "--child", f"--seconds={seconds}", name]
        status = subprocess.run(command, stdout=file, stderr=file).returncode
    runs = re.search(rb"number_of_executed_units: (\d+)", log.read_bytes())
    verdict = f"FAILED: see {log}" if status else "ok"
    print(f"{name:24} {int(runs[1]) if runs else 0:>10,} inputs  {verdict}", flush=True)
    return status == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TARGET")
    parser.add_argument("--seconds", type=int, default=20, help="for each target")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        fuzz(options.names[0], options.seconds)

    from tests.fuzz.targets import TARGETS

    if unknown := set(options.names) - TARGETS.keys():
        parser.error(f"there is no target {min(unknown)}; choose from {', '.join(TARGETS)}")
    FOLDER.mkdir(parents=True, exist_ok=True)
    results = [survives(name, options.seconds) for name in options.names or TARGETS]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
