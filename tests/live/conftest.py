"""Real servers. One that cannot start fails its test; nothing here skips."""

from contextlib import ExitStack, closing

import pytest

from tests.live.network import private_network
from tests.live.nomad import Nomad
from tests.live.sandbox import Sandbox
from tests.live.slurm import SUITES, Slurm


@pytest.fixture(autouse=True)
def _private_network():
    with private_network():
        yield


@pytest.fixture
def make_sandbox(tmp_path):
    with ExitStack() as stack:
        yield lambda suite="bookworm", **options: stack.enter_context(
            closing(Sandbox(suite, tmp_path, **options))
        )


@pytest.fixture(params=SUITES)
def release(request):
    return request.param


@pytest.fixture
def start_slurm(make_sandbox):
    return lambda release, **options: Slurm(make_sandbox(SUITES[release]), release, **options)


@pytest.fixture
def start_nomad(cleanup):
    return lambda **options: cleanup.enter_context(closing(Nomad(**options))).start()
