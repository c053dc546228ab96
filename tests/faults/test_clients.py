"""Slow and numerous clients, on every HTTP listener."""

import re
import socket
import time
from contextlib import closing, suppress

import psutil

from jobbus.model import Drops
from jobbus.plugin import Address
from jobbus.runtime.monitor import Monitor
from jobbus_plugins.common.http_server import HttpServer, Limits, Response
from tests.faults.site import DROPPED
from tests.support.daemon import read_json_lines
from tests.support.waiting import eventually

CLIENTS = 150
REQUEST = b"GET /none HTTP/1.0\r\n\r\n"


def connect(address):
    client = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
    client.settimeout(30)
    client.connect(address)
    return client


def status_of(address):
    with connect(address) as client:
        with suppress(BrokenPipeError):  # a refusal can come first
            client.sendall(REQUEST)
        return client.recv(12)[9:]


def is_cut_off_after_a_drip(client):
    client.setblocking(False)
    try:
        client.send(b"x")
        client.recv(1)
    except BlockingIOError:
        return False
    except ConnectionError:
        pass
    return True


def test_a_crowd_of_slow_clients_is_bounded_and_cut_off(site, start_daemon, tmp_path, cleanup):
    reports = "reports: {socket: reports.sock, listen: '127.0.0.1:0', token: sixteen-characters}"
    sinks = "web: {listen: '127.0.0.1:0'}, json: {path: events}"
    daemon = start_daemon(site.config(sinks, reports))
    daemon.wait_for(lambda page: len(page.by("collector", "jobbus_collector_up")) == 2)
    ports = re.findall(r"127\.0\.0\.1:(\d+)", daemon.log)
    listeners = [str(tmp_path / "reports.sock"), *(("127.0.0.1", int(it)) for it in ports)]
    assert len(listeners) == 4
    process = psutil.Process(daemon.process.pid)
    threads, descriptors = process.num_threads(), process.num_fds()

    crowd = []
    for address in listeners:
        crowd += [cleanup.enter_context(connect(address)) for _ in range(CLIENTS)]
        assert status_of(address) == b"503"
    assert process.num_threads() <= threads + 4 * 64
    site.fail_jobs(1)
    eventually(lambda: len(read_json_lines(tmp_path / "events")) == 2)

    def all_cut_off():
        crowd[:] = [client for client in crowd if not is_cut_off_after_a_drip(client)]
        return not crowd

    eventually(all_cut_off)
    for address in listeners:
        eventually(lambda address=address: status_of(address) == b"404")
    refused = site.counted_by(daemon).by("component", DROPPED, reason="too_many_connections")
    assert refused.keys() == {"prometheus", "web", "reports"}
    eventually(lambda: process.num_threads() <= threads and process.num_fds() <= descriptors)


def test_a_client_that_does_not_read_loses_its_connection(cleanup):
    routes = {"GET /large": lambda request: Response([bytes(64 << 20)])}
    monitor = Monitor("lab", "n1")
    context, limits = monitor.context("sink", "test"), Limits(1, seconds=1)
    server = HttpServer(Address("127.0.0.1", 0), routes, context, limits)
    address = "127.0.0.1", cleanup.enter_context(closing(server)).address.port
    cleanup.enter_context(connect(address)).sendall(b"GET /large HTTP/1.0\r\n\r\n")
    assert status_of(address) == b"503"
    eventually(lambda: status_of(address) == b"404")
    assert monitor.health().drops[0] == Drops("test", "client_stalled", 1)


def test_a_client_that_reads_slowly_but_steadily_gets_the_whole_page(cleanup):
    """The patience is a fifth of the default, and the pace five times 100 KB/s."""
    size, routes = 6 << 20, {"GET /large": lambda request: Response([bytes(size)])}
    context = Monitor("lab", "n1").context("sink", "test")
    server = HttpServer(Address("127.0.0.1", 0), routes, context, Limits(seconds=2))
    client = connect(("127.0.0.1", cleanup.enter_context(closing(server)).address.port))
    cleanup.enter_context(client).sendall(b"GET /large HTTP/1.0\r\n\r\n")
    received = 0
    while block := client.recv(10_000):
        received += len(block)
        time.sleep(len(block) / 500_000)  # this is the client's pace, and waits for nothing
    assert received > size
