import os
from contextlib import closing

import pytest

from tests.support.wrapped import Wrapped


@pytest.fixture(autouse=True)
def _outside_slurm(monkeypatch):
    for name in [name for name in os.environ if name.startswith("SLURM")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("JOBBUS_SOCKET", "")  # nor may this machine's own agent hear of them


@pytest.fixture
def wrap(cleanup, tmp_path):
    return lambda *args, **how: cleanup.enter_context(closing(Wrapped(*args, cwd=tmp_path, **how)))
