"""Oversized input is refused in little memory and CPU time. It needs no server, but is slow."""

import subprocess
import sys
from pathlib import Path

from tests.fuzz import oversized


def test_input_past_each_limit_is_refused_under_a_memory_cap(http_stub):
    body, headers = oversized.bomb(oversized.GZIP_HEADER), {"Content-Encoding": "gzip"}
    server = http_stub(lambda request: request.reply(body, headers=headers))
    command = [sys.executable, "-m", oversized.__name__, server.url]
    child = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert child.returncode == 0, child.stdout + child.stderr

    outcomes = dict(line.split(": ", 1) for line in child.stdout.splitlines())
    expected = {name: it[1] for cases in oversized.CASES.values() for name, it in cases.items()}
    assert {name: outcomes[name] for name in expected if expected[name] not in outcomes[name]} == {}
