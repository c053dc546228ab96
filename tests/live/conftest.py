"""Real servers. One that cannot start fails its test; nothing here skips."""

import ctypes
import os
import subprocess
from contextlib import ExitStack, closing

import pytest

from tests.live.nomad import Nomad
from tests.live.sandbox import Sandbox
from tests.live.slurm import SUITES, Slurm

_CLONE_NEWNET = 0x40000000


@pytest.fixture(autouse=True)
def _private_network():
    """Move the test, and so all that it starts, into a network that has only loopback."""
    libc = ctypes.CDLL(None, use_errno=True)
    outside = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    assert libc.unshare(_CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # getaddrinfo(AI_ADDRCONFIG), which Slurm uses, does not count 127.0.0.1 as an address.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
    yield
    assert libc.setns(outside, _CLONE_NEWNET) == 0
    os.close(outside)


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
