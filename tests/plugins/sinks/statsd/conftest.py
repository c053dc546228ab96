import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from jobbus_plugins.sinks.statsd import StatsdSink
from tests.plugins.sinks.statsd.receiver import Receiver, Wired


@pytest.fixture
def listen(cleanup):
    def start(scheme):
        folder = cleanup.enter_context(tempfile.TemporaryDirectory())  # a socket's path is short
        return cleanup.enter_context(closing(Receiver(scheme, Path(folder))))

    return start


@pytest.fixture
def wire(open_plugin, listen):
    def start(scheme="udp", **settings):
        receiver = listen(scheme)
        return Wired(open_plugin(StatsdSink, address=receiver.address, **settings), receiver)

    return start
