"""The rows of README.md that no quicker test covers. Like the live tests, these need root."""

import os

import pytest

from tests.faults.site import Site
from tests.live.network import private_network


@pytest.fixture(autouse=True)
def _nothing_of_this_machine(monkeypatch):
    for name in [each for each in os.environ if each.startswith(("NOMAD_", "KUBE", "SLURM_"))]:
        monkeypatch.delenv(name)
    with private_network():
        yield


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)
