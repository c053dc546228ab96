"""Commands that work alone must work under `jobbus exec`."""

import os
import subprocess
import sys
import time
from contextlib import closing

import pytest

from tests.support.terminal import Terminal
from tests.support.wrapped import EXEC, python, report_on

PAGER = """
import os, sys, termios, tty
keys = {keys}
modes = termios.tcgetattr(2)
tty.setcbreak(2)
os.write(1, b"page one\\n")
while os.read(keys, 1) != b"q": pass
termios.tcsetattr(2, termios.TCSANOW, modes)
"""


def test_a_command_can_seek_in_its_redirected_output_and_still_has_its_progress_read(tmp_path):
    source = "import sys; print('#jobbus progress=3/4', flush=True); print(sys.stdout.tell())"
    with (tmp_path / "out").open("wb") as out:
        command = [*EXEC, "--report", "r.json", *python(source)]
        result = subprocess.run(command, stdout=out, stderr=subprocess.PIPE, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "out").read_text() == "#jobbus progress=3/4\n21\n"
    assert b"3 of 4" in result.stderr


@pytest.mark.parametrize("keys", ["0", "os.open(os.ttyname(2), os.O_RDONLY)"])
def test_a_pager_gets_its_keys_wherever_it_reads_them(keys):
    with closing(Terminal([*EXEC, *python(PAGER.format(keys=keys))])) as terminal:
        terminal.wait_for("page one")
        terminal.press(b"q")
        assert (terminal.exit_status(), terminal.as_it_was) == (0, True)


@pytest.mark.parametrize("module", ["click", "msgspec", "json"])
def test_the_commands_own_modules_do_not_replace_ours(tmp_path, module):
    (folder := tmp_path / "project").mkdir()
    (folder / f"{module}.py").write_text("ITS_OWN = True")
    command = [sys.executable, "-c", f"import {module}; assert {module}.ITS_OWN"]
    environment = os.environ | {"PYTHONPATH": str(folder)}
    result, report = report_on(tmp_path, *command, env=environment)
    assert (result.returncode, report["notes"]) == (0, [])


def test_a_program_that_looks_for_keys_now_and_then_gets_them():
    slow = PAGER.format(keys=0).replace("while", "import time; time.sleep(0.5)\nwhile")
    with closing(Terminal([*EXEC, *python(slow)])) as terminal:
        terminal.wait_for("page one")
        terminal.press(b"q")
        assert terminal.exit_status() == 0


def test_a_time_limit_that_a_suspension_has_moved_is_not_reached(tmp_path):
    (squeue := tmp_path / "squeue").write_text("#!/bin/sh\necho 10:00 1:00:00")
    squeue.chmod(0o755)
    now = int(time.time())
    variables = {"ID": 5, "START_TIME": now - 3700, "END_TIME": now - 100}
    environment = os.environ | {f"SLURM_JOB_{name}": str(it) for name, it in variables.items()}
    environment["PATH"] = f"{tmp_path}:{environment['PATH']}"
    result, report = report_on(tmp_path, "sh", "-c", "exit 2", env=environment)
    assert (result.returncode, report["outcome"], report["advice"]) == (2, "failed", [])
