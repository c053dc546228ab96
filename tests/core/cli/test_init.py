import pytest

from jobbus.config import load_config
from tests.support.daemon import run_jobbus
from tests.support.rig import registry_with


@pytest.mark.parametrize("hub", ["hub1.example.org", "192.0.2.1", "2001:db8::1", "localhost"])
def test_the_files_are_valid_wherever_they_are_moved(tmp_path, hub):
    assert run_jobbus("init", tmp_path / "a", "--cluster", "007", "--hub", hub).returncode == 0
    folder = (tmp_path / "a").rename(tmp_path / "b: c")
    for role in ("hub", "poller", "agent"):
        daemon = load_config(folder / f"{role}.yaml", registry_with()).daemon
        assert (daemon.cluster, daemon.bus.key_file.stat().st_mode & 0o777) == ("007", 0o600)
    assert (folder / "scrape-token").stat().st_mode & 0o777 == 0o600


def test_nothing_is_written_if_one_file_is_there(tmp_path):
    (tmp_path / "node.key").write_text("mine")
    result = run_jobbus("init", tmp_path)
    assert (result.returncode, "already has node.key" in result.stderr) == (1, True)
    assert [it.read_text() for it in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("option", ["--hub=hub1:9781", "--hub=a b", "--cluster=x\nsinks:"])
def test_a_wrong_name_is_refused(tmp_path, option):
    result = run_jobbus("init", tmp_path / "site", option)
    assert (result.returncode, "expected" in result.stderr, list(tmp_path.iterdir())) == (
        2,
        True,
        [],
    )
