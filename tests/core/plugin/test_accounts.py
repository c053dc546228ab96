import os
import socket

import pytest

from jobbus.plugin.accounts import peer_uid
from tests.support.waiting import eventually


@pytest.mark.parametrize(
    ("listen", "connect"),
    [("127.0.0.1", "127.0.0.1"), ("::1", "::1"), ("::ffff:127.0.0.1", "127.0.0.1")],
)
def test_the_kernel_names_a_peer_until_it_has_closed_its_socket(listen, connect):
    is_v6 = ":" in listen
    if is_v6 and not socket.has_dualstack_ipv6():
        pytest.skip("needs IPv6")
    family = socket.AF_INET6 if is_v6 else socket.AF_INET
    with socket.create_server((listen, 0), family=family, dualstack_ipv6=is_v6) as server:
        client = socket.create_connection((connect, server.getsockname()[1]))
        with client, server.accept()[0] as served:
            assert peer_uid(served) == peer_uid(client) == os.geteuid()
            client.shutdown(socket.SHUT_WR)
            assert peer_uid(served) == os.geteuid()
            client.close()
            eventually(lambda: peer_uid(served) is None)  # and not 0, which the kernel then says
