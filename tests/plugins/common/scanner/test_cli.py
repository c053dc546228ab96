import pytest
from click.testing import CliRunner

from jobbus.cli import main


@pytest.fixture
def scan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log").write_text("".join(f"tree {it:02}\n" for it in range(1, 41)))
    return lambda *options: CliRunner().invoke(main, ["scan", *options, "log"])


def test_a_pattern_is_tried_on_a_saved_log(scan):
    lines = scan("--pattern", r"tree (?P<done>\d+)", "--total", "50").output.splitlines()
    assert lines[0] == " 10% into the log  pattern: 4 of 50, 8% of the whole run"
    assert lines[-1] == "100% into the log  pattern: 40 of 50, 80% of the whole run"


def test_the_patterns_of_a_configuration(scan, tmp_path):
    config = "collectors: {slurm: null, logs: {patterns: [{regex: 'tree (?P<done>..)'}]}}"
    (tmp_path / "j.yaml").write_text(config)
    assert scan("-c", "j.yaml").output.endswith("pattern: 40, with no total\n")


@pytest.mark.parametrize(
    ("options", "status", "said"),
    [
        ([], 1, "no progress was found in log"),
        (["--pattern", "x(?P<done>.)"], 1, "fits the pattern"),
        (["--pattern", "("], 2, "RE2's syntax"),
    ],
)
def test_what_finds_nothing_says_so(scan, options, status, said):
    result = scan(*options)
    assert (result.exit_code, said in result.output) == (status, True)
