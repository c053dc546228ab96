import pytest

from jobbus_plugins.collectors.reports import ReportsCollector
from tests.support.reports import Node


@pytest.fixture
def make_node(tmp_path_factory, open_plugin):
    def make(**settings):
        node = Node(tmp_path_factory.mktemp("n"))  # a socket's path must be short
        node.bench = open_plugin(ReportsCollector, **node.settings | settings)
        return node

    return make


@pytest.fixture
def node(make_node):
    return make_node()
