import pytest

from jobbus.transport import uplink
from tests.support.loops import Network


@pytest.fixture
def network(tmp_path, cleanup, caplog, monkeypatch):
    monkeypatch.setattr(uplink, "_RETRY_SECONDS", 0.05)
    monkeypatch.setattr("jobbus.runtime.links._LAST_DELIVERY_SECONDS", 0.0)
    return Network(tmp_path, cleanup, caplog)
