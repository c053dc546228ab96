"""The command must not be able to tell that it is wrapped."""

import os
import shlex
import signal
import subprocess
import sys
import termios

import psutil
import pytest

from tests.support.daemon import run_jobbus
from tests.support.waiting import eventually
from tests.support.wrapped import EXEC, SIGNAL_PRINTER, Output, python, report_on


def test_bytes_arguments_and_status():
    data = bytes(range(256)) * 4096
    script = 'cat; printf "[%s]" "$@" >&2; exit 3'
    words = [b"--report", b"-h", b"--", b"", b"\xff %j"]
    command = [*EXEC, "sh", "-c", script, "sh", *words]
    result = subprocess.run(command, input=data, capture_output=True, timeout=60)
    assert (result.returncode, result.stdout) == (3, data)
    assert result.stderr.startswith(b"[--report][-h][--][][\xff %j]jobbus: sh failed with status 3")


def test_it_inherits_what_it_would_have_unwrapped(tmp_path):
    def unusual_parent():
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGCHLD):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        os.close(0)

    def seen(*command):
        how = {"env": {"PATH": os.defpath, "ODD": b"\xff"}, "preexec_fn": unusual_parent}
        with (tmp_path / "extra").open("w") as extra:
            return subprocess.check_output(command, pass_fds=[extra.fileno()], **how)

    signals = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
    for probe in [signals, ["ls", "/proc/self/fd"]]:
        assert seen(*EXEC, "--", *probe) == seen(*probe)
    assert seen(*EXEC, "env") == seen("env") + b"PYTHONUNBUFFERED=1\n"
    assert seen(*EXEC, "--no-progress", "env") == seen("env")


def test_closing_its_output_is_seen_while_it_runs(wrap):
    wrapped = wrap("sh", "-c", "echo last; exec >&-; read line; exit 4")
    assert wrapped.process.stdout.read() == b"last\n"
    assert wrapped.finish()[0] == 4


def test_a_reader_that_leaves_ends_it_with_sigpipe(wrap):
    wrapped = wrap("yes")
    wrapped.output.until("y")
    wrapped.process.stdout.close()
    wrapped.process.stderr.close()
    assert wrapped.process.wait(40) == -signal.SIGPIPE


def test_death_by_a_signal_is_repeated(tmp_path):
    result, report = report_on(tmp_path, "sh", "-c", "kill -KILL $$")
    assert result.returncode == -9
    assert (report["exit_code"], report["signal"], report["outcome"]) == (137, 9, "failed")


@pytest.mark.parametrize(
    ("mode", "status", "said"),
    [(None, 127, "No such file"), (0o644, 126, "Permission denied"), (0o755, 5, "status 5")],
)
def test_a_missing_file_a_plain_one_and_a_bare_script(tmp_path, mode, status, said):
    if mode:
        (tmp_path / "tool").write_text("exit 5\n")
        (tmp_path / "tool").chmod(mode)
    result = run_jobbus("exec", tmp_path / "tool")
    assert result.returncode == status
    assert said in result.stderr


@pytest.mark.parametrize("leaves_the_group", [False, True])
def test_each_signal_arrives_once_however_it_is_sent(wrap, leaves_the_group):
    wrapped = wrap(*python("import os; os.setpgid(0, 0)" * leaves_the_group + SIGNAL_PRINTER))
    wrapped.await_command()
    eventually(lambda: "signal-witness" in {it.name() for it in wrapped.children})

    def to_each_process(pid, number):
        for process in [psutil.Process(pid), *wrapped.children]:
            process.send_signal(number)

    def by_name(pid, number):
        for process in [psutil.Process(pid), *wrapped.children]:
            if "jobbus" in " ".join([process.name(), *process.cmdline()[1:]]):
                process.send_signal(number)

    for send in [os.killpg, os.kill, by_name] + [to_each_process] * (not leaves_the_group):
        for name in ["SIGTERM", "SIGINT", "SIGUSR1", "SIGHUP"]:
            send(wrapped.pid, signal.Signals[name])
            assert wrapped.output.until("\n") == f"got {name}\n"
        os.kill(wrapped.pid, signal.SIGWINCH)  # jobbus takes it after all of those
        assert wrapped.output.until("\n") == "got SIGWINCH\n"
    os.kill(wrapped.pid, signal.SIGRTMIN)
    assert wrapped.output.until("\n") == "done\n"
    status, errors = wrapped.finish()
    assert status == 0
    assert "did not finish" not in errors


def test_a_command_that_alone_is_stopped_and_continued_still_ends_jobbus(wrap):
    wrapped = wrap("sh", "-c", "echo ready $$; kill -STOP $$; exit 6")
    command = wrapped.await_command()
    eventually(lambda: command.status() == psutil.STATUS_STOPPED)
    command.resume()
    assert wrapped.finish()[0] == 6


class Terminal:
    """An interactive shell on a real pty."""

    def __init__(self, cleanup):
        self.master, slave = os.openpty()
        environment = os.environ | {"PS1": "prompt> ", "HISTFILE": os.devnull}
        shell = ["setsid", "--ctty", "bash", "--norc", "--noediting", "-i"]
        self.shell = subprocess.Popen(
            shell, stdin=slave, stdout=slave, stderr=slave, env=environment
        )
        os.close(slave)
        cleanup.callback(self.shell.wait, 30)
        cleanup.callback(os.close, self.master)
        self.until = Output(self.master).until
        self.type("stty -echo\n")
        self.until("prompt> ")
        self.until("prompt> ")

    def type(self, text):
        os.write(self.master, text.encode())

    def start(self, folder, source, *options):
        (folder / "program.py").write_text(source)
        self.type(shlex.join([*EXEC, *options, sys.executable, str(folder / "program.py")]) + "\n")
        self.until("ready ")
        return psutil.Process(int(self.until("\n")))


def test_keys_reach_it_once(tmp_path, cleanup):
    terminal = Terminal(cleanup)
    command = terminal.start(tmp_path, SIGNAL_PRINTER)
    for key, name in [("\x03", "SIGINT"), ("\x03", "SIGINT"), ("\x1c", "SIGQUIT")]:
        terminal.type(key)
        assert terminal.until("\n") == f"got {name}\r\n"
    command.parent().send_signal(signal.SIGRTMIN)
    assert terminal.until("\n") == "done\r\n"
    assert "finished in" in terminal.until("prompt> ")


@pytest.mark.parametrize("options", [[], ["--no-progress"]])
def test_it_is_told_of_the_windows_new_size(tmp_path, cleanup, options):
    terminal = Terminal(cleanup)
    source = (
        "import os, signal\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])\n"
        "print('ready', os.getpid())\n"
        "while signal.sigwait([signal.SIGWINCH]) and os.get_terminal_size() != (132, 50): pass\n"
        "print('own terminal:', os.path.sameopenfile(0, 1))"
    )
    terminal.start(tmp_path, source, *options)
    termios.tcsetwinsize(terminal.master, (50, 132))
    assert terminal.until("\n") == f"own terminal: {bool(options)}\r\n"


def test_suspending_resuming_reading_and_interrupting(tmp_path, cleanup):
    terminal = Terminal(cleanup)
    source = (
        "import os, signal\n"
        "signal.signal(signal.SIGINT, signal.SIG_DFL)\n"
        "print('ready', os.getpid())\n"
        "while True: print(input().upper(), *os.get_terminal_size(), all(map(os.isatty, (0, 2))))"
    )
    command = terminal.start(tmp_path, source)
    both = [command, command.parent()]
    terminal.type("\x1a")
    assert "Stopped" in terminal.until("prompt> ")
    assert {it.status() for it in both} == {psutil.STATUS_STOPPED}
    terminal.type("stty rows 40 cols 100; bg; wait %1; echo waited\n")  # reading stops it again
    terminal.until("waited")
    terminal.type("fg\n")
    eventually(lambda: psutil.STATUS_STOPPED not in {it.status() for it in both})
    terminal.type("hello\n")
    terminal.until("HELLO 100 40 True")
    terminal.type("\x03")
    assert "was ended by signal 2" in terminal.until("prompt> ")
    terminal.type("echo status $?\n")
    assert terminal.until("\n") == "status 130\r\n"
