"""The command's output arrives whole, and its progress is read on the way."""

import json
import os
import signal
import socket
import subprocess
import tty
from http.server import BaseHTTPRequestHandler
from socketserver import UnixStreamServer

import pytest

from tests.support.daemon import read_json_lines, run_jobbus
from tests.support.waiting import eventually
from tests.support.wrapped import EXEC, python, report_on

BAR = r"\rsecret:  50%%|#####     | 2/4 [00:00<00:00,  6.28it/s]"
EVERY_BYTE = bytes(range(256)) * 1000


def test_a_bar_with_no_newline_is_reported_and_its_title_goes_nowhere(tmp_path):
    (tmp_path / "j.yaml").write_text("sinks: {json: {path: seen, snapshots: true}}")
    result, report = report_on(tmp_path, "sh", "-c", f"printf '{BAR}' >&2", options=["-cj.yaml"])
    assert report["progress"] == {"done": 2, "total": 4}
    assert "  Progress   2 of 4, 50%\n" in result.stderr
    assert "progress" in {event["type"] for event in read_json_lines(tmp_path / "seen")}
    assert "secret" not in (tmp_path / "seen").read_text()


def test_the_last_marker_counts_after_a_flood_and_beats_a_bar(tmp_path):
    script = f"head -c 9000000 /dev/zero; printf '{BAR}\\n#argo progress=999/1000 message=nearly'"
    result, report = report_on(tmp_path, "sh", "-c", script)
    assert result.stdout.count("\0") == 9000000
    assert report["progress"] == {"done": 999, "total": 1000}
    assert "999 of 1,000, 99%: nearly" in result.stderr


def test_a_pattern_from_the_file(tmp_path):
    pattern = {"regex": r"(?P<done>\d+) out of (?P<total>\d+)", "jobs": ["ech*"]}
    (tmp_path / "j.yaml").write_text(
        json.dumps({"collectors": {"command": {"patterns": [pattern]}}})
    )
    _, report = report_on(tmp_path, "echo", "3 out of 8", options=["-cj.yaml"])
    assert report["progress"] == {"done": 3, "total": 8}


def test_no_progress_hands_the_descriptors_on(tmp_path):
    script = "echo '#argo progress=1/2'; test -f /dev/stdout"
    with (tmp_path / "log").open("w") as log:
        command = [*EXEC, "--no-progress", "--report", "r.json", "sh", "-c", script]
        subprocess.run(command, stdout=log, cwd=tmp_path, check=True, timeout=60)
    assert json.loads((tmp_path / "r.json").read_text())["progress"] is None


def test_two_streams_into_one_file_keep_their_order_and_come_before_the_summary(tmp_path):
    source = "import os\nfor n in range(20000): os.write(1 + n % 2, b'%d\\n' % n)"
    with (tmp_path / "log").open("w") as log:
        subprocess.run([*EXEC, *python(source)], stdout=log, stderr=log, check=True, timeout=60)
    expected = "".join(f"{number}\n" for number in range(20000))
    assert (tmp_path / "log").read_text().startswith(f"{expected}jobbus: ")


@pytest.mark.parametrize("kind", ["pty", "non-blocking pipe"])
def test_bytes_are_exact(kind, cleanup):
    reader, writer = os.openpty() if kind == "pty" else os.pipe()
    cleanup.callback(os.close, reader)
    if kind == "pty":
        tty.setraw(writer)
    else:
        os.set_blocking(writer, False)
    source = "import sys; sys.stdout.buffer.write(bytes(range(256)) * 1000)"
    process = subprocess.Popen([*EXEC, *python(source)], stdout=writer)
    os.close(writer)
    with open(reader, "rb", closefd=False) as stream:
        assert stream.read(len(EVERY_BYTE)) == EVERY_BYTE
    assert process.wait(40) == 0


def test_a_stopped_observer_holds_nothing_up(wrap):
    wrapped = wrap("sh", "-c", "echo ready $$; read line; seq 1000000; read line")
    wrapped.await_command()
    observer = wrapped.observer
    observer.suspend()
    try:
        os.write(wrapped.process.stdin.fileno(), b"\n")
        expected = "".join(f"{number}\n" for number in range(1, 1000001)).encode()
        assert wrapped.process.stdout.read(len(expected)) == expected
    finally:
        observer.kill()


def test_a_background_child_is_not_waited_for_and_can_still_write(wrap):
    wrapped = wrap("sh", "-c", "exec 3<&0; (read line <&3; echo late) & echo early")
    assert wrapped.process.wait(40) == 0
    assert wrapped.process.communicate(b"\n", timeout=40)[0] == b"early\nlate\n"


def test_a_slow_reader_is_waited_for_until_a_signal_and_loses_nothing(wrap):
    wrapped = wrap("sh", "-c", "echo ready $$; read line; head -c 100000 /dev/zero")
    command = wrapped.await_command()
    os.write(wrapped.process.stdin.fileno(), b"\n")
    eventually(lambda: not command.is_running())
    assert wrapped.process.poll() is None
    eventually(lambda: wrapped.process.send_signal(signal.SIGTERM) or wrapped.process.poll() == 0)
    assert wrapped.process.stdout.read() == bytes(100000)


def test_output_that_cannot_be_written_is_a_failure():
    with open("/dev/full", "wb") as full:  # noqa: PTH123 - a device
        command = [*EXEC, "echo", "hi"]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, timeout=60)
    assert result.returncode == 1
    assert b"cannot write the command's output: No space left" in result.stderr


def test_the_agent_is_told_again_and_again_and_at_the_end(wrap, tmp_path, monkeypatch):
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            heard.extend((self.path, it["done"], body["resumable"]) for it in body["meters"])
            self.wfile.write(b"HTTP/1.0 204 No Content\r\n\r\n")

    monkeypatch.setenv("JOBBUS_SOCKET", str(tmp_path / "s"))
    script = "echo '#argo progress=1/2'; read line; echo '#argo progress=2/2 resumable'"
    with UnixStreamServer(str(tmp_path / "s"), Handler) as agent:
        agent.timeout = 30
        wrapped = wrap("sh", "-c", script)
        eventually(lambda: agent.handle_request() or heard == [("/v1/progress", 1, False)] * 2)
        os.write(wrapped.process.stdin.fileno(), b"\n")
        eventually(lambda: agent.handle_request() or heard[-1] == ("/v1/progress", 2, True))
        assert wrapped.finish()[0] == 0


def test_an_agent_that_hangs_costs_no_figure(tmp_path, monkeypatch):
    monkeypatch.setenv("JOBBUS_SOCKET", str(tmp_path / "s"))
    with socket.socket(socket.AF_UNIX) as agent:
        agent.bind(str(tmp_path / "s"))
        agent.listen()
        _, report = report_on(tmp_path, "echo", "#argo progress=1/2")
    assert (report["progress"], report["notes"]) == ({"done": 1, "total": 2}, [])


def test_a_python_print_arrives_while_the_command_runs(wrap, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    wrapped = wrap(*python("import os; print('step 1/9'); os.read(0, 1)"))
    assert wrapped.output.until("\n") == "step 1/9\n"


def test_a_pattern_and_a_total_from_the_command_line(tmp_path):
    options = ["--pattern", r"^tree (?P<done>\d+)", "--total", "350"]
    _, report = report_on(tmp_path, "echo", "tree 115", options=options)
    assert report["progress"] == {"done": 115, "total": 350}


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--pattern", "("], "--pattern: `regex` is not in RE2's syntax"),
        (["--pattern", r"tree (\d+)", "--total", "5"], "(?P<done>"),
        (["--total", "5"], "--total needs --pattern"),
        (["--pattern", "x", "--total", "0"], "--total"),
    ],
)
def test_a_bad_pattern_is_refused_before_the_command_starts(tmp_path, options, said):
    result = run_jobbus("exec", *options, "touch", "ran", cwd=tmp_path)
    assert (result.returncode, said in result.stderr) == (2, True), result.stderr
    assert not (tmp_path / "ran").exists()


def test_a_programs_input_is_read_in_the_commands_folder(tmp_path):
    (tmp_path / "in.melt").write_text("run 1000\n")
    _, report = report_on(tmp_path, "printf", r"LAMMPS (2024)\n 250 1.0 2.0\n")
    assert report["progress"] == {"done": 250, "total": 1000}
