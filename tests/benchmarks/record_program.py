"""Record what a program prints, and when: `record_program.py [--file NAME]... OUT.jsonl COMMAND`.

Both streams go to regular files, as under `sbatch`, so buffering is real. Each line of the
recording is `[seconds, stream, text]`. A stream is `stdout`, `stderr` or `file:NAME`. The last
line is `[seconds, "exit", status]`.
"""

import argparse
import codecs
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from pathlib import Path

_READ_EVERY_SECONDS = 0.1


def record(command, names, scratch):
    """Yield the recording's lines. `names` are files in the working folder to record too."""
    paths = {f"file:{name}": Path(name) for name in names}
    paths |= {name: scratch / name for name in ("stdout", "stderr")}
    decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in paths}
    offsets = dict.fromkeys(paths, 0)
    environment = {name: it for name, it in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with paths["stdout"].open("w") as out, paths["stderr"].open("w") as err:
        began = time.monotonic()
        program = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=environment
        )
    status = None
    while status is None:
        time.sleep(_READ_EVERY_SECONDS)
        status, seconds = program.poll(), round(time.monotonic() - began, 2)
        for name, path in paths.items():
            if path.exists() and (data := path.read_bytes()[offsets[name] :]):
                offsets[name] += len(data)
                text = decoders[name].decode(data).replace(str(Path.cwd()), "/job")
                yield seconds, name, re.sub(rf"\b{re.escape(socket.gethostname())}\b", "n1", text)
    yield seconds, "exit", status


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--file", action="append", default=[])
    parser.add_argument("recording", type=Path)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        lines = list(record(arguments.command, arguments.file, Path(scratch)))
    arguments.recording.write_text("".join(json.dumps(line) + "\n" for line in lines))


if __name__ == "__main__":
    main()
