"""Known programs, what patterns can say, and the files that they name."""

import os

import pytest

from jobbus_plugins.common.scanner import Pattern, ProgramFiles, Scanner
from jobbus_plugins.common.scanner.patterns import known_programs
from tests.support.programs import recordings

PROGRAMS = known_programs()


class Job:
    def __init__(self, folder, *patterns, start_time=0):
        self.folder, self.scanner, self.now = folder, Scanner(patterns), 0
        self.files = ProgramFiles(str(folder), os.getuid(), start_time)

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.folder / name).open("a") as file:
            file.write(text)

    def prints(self, text, continues=True):
        """Return its meters in words."""
        self.now += 10
        self.scanner.feed("out", text.encode(), self.now, continues)
        self.scanner.feed_files(self.files.read(self.scanner.wanted_files()), self.now)
        return ", ".join(
            f"{it.done:g}"
            + (f"/{it.total:g}" if it.total else "")
            + (" of a part" if not it.whole else " if long" * it.assumed)
            for it in self.scanner.meters()
        )


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_each_programs_sample(job, name, newline):
    program = PROGRAMS[name]
    for path, text in program.files.items():
        job.write(path, text.replace("\n", newline))
    assert job.prints(program.sample.replace("\n", newline)) == program.gives
    assert job.scanner.meters()[0].name == name


@pytest.mark.parametrize("recording", recordings("tuning"), ids=lambda it: it.name)
def test_recordings_of_real_programs_with_both_streams_in_one_file(recording, tmp_path):
    polls, alarms = recording.replay(tmp_path / "run", limit_factor=2, every=2, one_file=True)
    verdict = recording.verdict(polls)
    if recording.label["prints_enough"]:
        assert (verdict, alarms) == ("right", set())
    elif recording.name not in ("keras-earlystop", "snakemake"):  # their counts mislead
        assert (verdict != "wrong", alarms) == (True, set())


@pytest.mark.parametrize(
    ("settings", "output", "expected"),
    [
        ({"regex": r"t=(?P<done>\S+)", "total": 2}, "t=5e-1\n", "0.5/2"),
        ({"regex": r"t=(?P<done>\S+)", "total": 2}, "t=3\n", "3 of a part"),
        ({"regex": r"(?P<percent>\d+) pc"}, "\x1b[1m45\x1b[0m pc\n", "45/100"),
        ({"regex": r"at (?P<done>\d+)", "earlier": r"n=(?P<total>\d+)"}, "n=8\nat 2\n", "2/8"),
        ({"regex": r"at (?P<done>\d+)", "earlier": r"n=(?P<total>\d+)"}, "at 2\nn=8\n", ""),
        ({"regex": "^saved", "total": 4}, "saved a\nsaved b\nnot saved\n", "2/4"),
        (
            {"regex": r"(?P<outer>\d+):(?P<outer_total>\d+) (?P<done>\d+):(?P<total>\d+)"},
            "3:10 120:500\n",
            "1120/5000",
        ),
    ],
)
def test_what_a_pattern_can_take(tmp_path, settings, output, expected):
    assert Job(tmp_path, Pattern(**settings)).prints(output) == expected


def test_a_second_run_has_its_own_total_and_may_be_one_of_several(job):
    step = "step {}, remaining wall clock time: 1 s\n".format
    assert job.prints("100 steps, 1.0 ps.\n" + step(90)) == "90/100"
    assert job.prints(step(100) + "9000 steps, 90.0 ps.\n") == "90/100"
    assert job.prints(step(200)) == "200/9000 if long"


def test_a_count_of_lines_is_given_up_once_output_is_skipped(job):
    fit = "[CV] END a=1\n"
    assert job.prints("totalling 30 fits\n" + fit) == "1/30"
    assert job.prints("\n" + fit, continues=False) == ""


def test_a_workflow_has_no_total_while_a_process_has_no_tasks(job):
    redraw = "executor >  local (3)\n[ab/12cd34] process > A (1) [ 50%] 1 of 2\n{}\n".format
    assert job.prints(redraw("[-        ] process > B -")) == "1 of a part"
    assert job.prints(redraw("[0f/aaaaaa] process > B (1) [  0%] 0 of 2")) == "1/4"


def test_ffmpeg_has_finished_at_its_last_line_whatever_the_time_there(job):
    job.prints(PROGRAMS["ffmpeg"].sample)
    assert job.prints("frame= 9 Lsize= 32kB time=00:01:39.88 bitrate= 6kbits/s\n") == "100/100"


def test_ffmpeg_with_two_inputs_has_no_total(job):
    sample = "Input #1, wav\n" + PROGRAMS["ffmpeg"].sample
    assert job.prints(sample) == "15.08 of a part"


@pytest.mark.parametrize(
    "decks",
    [
        {"in.a": "run 1500\n", "in.b": "run 9000\n"},
        {"in.a": "run 1500\nrun ${n}\n"},
        {"in.a": "run 1500\nreset_timestep 0\nrun 100\n"},
        {"in.a": "thermo_style custom time temp\nrun 1500\n"},
        {"in.a": "label a\nrun 1500\njump SELF a\n"},
    ],
)
def test_a_deck_that_leaves_the_total_in_doubt_gives_none(job, decks):
    for name, text in decks.items():
        job.write(name, text)
    assert job.prints("LAMMPS (2024)\n 500 1.0 2.0\n") == "500 of a part"
    job.write("log.lammps", "run ${n}\nrun 1000\n 500 1.0 2.0\n")
    assert job.prints("") == "500/1000 if long"


def test_an_end_that_is_moved_during_the_run_is_followed(job):
    job.write("system/controlDict", "endTime 10;\n")
    assert job.prints("Exec   : simpleFoam\nTime = 5\n") == "5/10"
    (job.folder / "system/controlDict").write_text("endTime 20;\n")
    assert job.prints("") == "5/20"


def test_only_the_users_own_files_in_the_working_folder_are_read(tmp_path):
    (folder := tmp_path / "job").mkdir()
    for case in (tmp_path / "elsewhere", folder / "inside"):
        (case / "system").mkdir(parents=True)
        (case / "system/controlDict").write_text("endTime 10;\n")
    (folder / "link/system").mkdir(parents=True)
    (folder / "link/system/controlDict").symlink_to(folder / "inside/system/controlDict")
    (folder / "out").symlink_to(tmp_path / "elsewhere")

    def read(case, uid=os.getuid()):  # noqa: B008
        job = Job(folder)
        job.files = ProgramFiles(str(folder), uid, 0)
        return job.prints(f"Exec   : icoFoam\nCase   : {case}\nTime = 5\n")

    assert read(folder / "inside") == "5/10"
    assert read(folder / "inside", uid=os.getuid() + 1) == "5 of a part"
    for case in (tmp_path / "elsewhere", "../elsewhere", "link", "out", "a\0b"):
        assert read(case) == "5 of a part"


def test_a_log_that_an_earlier_job_left_is_not_read(tmp_path):
    job = Job(tmp_path, start_time=1000)
    job.write("md.log", "  9000  18.00000\n")
    os.utime(tmp_path / "md.log", (999, 999))
    assert job.prints("10000 steps, 20.0 ps.\n") == ""
    (tmp_path / "md.log").write_text("  100  0.20000\n")
    assert job.prints("") == "100/10000"
