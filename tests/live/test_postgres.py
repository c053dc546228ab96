"""The history's own tests, on a real PostgreSQL."""

from contextlib import closing

import pytest

from tests.core.history.test_import import *  # noqa: F403
from tests.core.history.test_store import *  # noqa: F403
from tests.core.history.test_writer import *  # noqa: F403
from tests.live.network import private_network
from tests.live.postgres import Postgres
from tests.live.sandbox import Sandbox


@pytest.fixture(scope="module")
def postgres(tmp_path_factory):
    with private_network(), closing(Sandbox("bookworm", tmp_path_factory.mktemp("pg"))) as sandbox:
        yield Postgres(sandbox)


@pytest.fixture
def location(postgres):
    return postgres.new_database()
