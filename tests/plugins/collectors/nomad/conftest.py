import os

import pytest

from jobbus.plugin import Url
from jobbus_plugins.collectors.nomad import NomadCollector
from tests.plugins.collectors.nomad.fake import FakeNomad


@pytest.fixture(autouse=True)
def _no_variables(monkeypatch):
    for name in [each for each in os.environ if each.startswith("NOMAD_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def nomad():
    return FakeNomad()


@pytest.fixture
def stub(nomad, http_stub):
    return http_stub(nomad)


@pytest.fixture
def collector(stub, open_plugin):
    return lambda **settings: open_plugin(NomadCollector, address=Url(stub.url), **settings)
