import pytest

from jobbus.storage.history import Location


@pytest.fixture
def location(tmp_path):
    """tests/live/test_postgres.py runs the same tests with another."""
    return Location(str(tmp_path / "history.sqlite"))
