import gzip
import random
import socket
import zlib

import pytest

from jobbus.model import Family, Origin
from jobbus.plugin import Address, Batch
from jobbus_plugins.sinks.prometheus import PrometheusSink
from jobbus_plugins.sinks.prometheus.body import Body
from tests.support.daemon import fetch
from tests.support.samples import Samples

SEATS = Family("seats", "Seats.", ("user",))
DESKS = Family("desks", "Desks.")


@pytest.fixture
def sink(open_plugin):
    bench = open_plugin(PrometheusSink, listen=Address("127.0.0.1", 0))
    bench.address = bench.plugin._server.address
    bench.get = lambda path, **options: fetch(f"http://{bench.address}{path}", **options)
    return bench


def test_it_serves_the_tables_beside_the_process_metrics(sink):
    sink.plugin.write(Batch(tables=[SEATS.table({("é",): 2})]))
    status, headers, body = sink.get("/metrics")
    assert (status, headers["Content-Type"]) == (200, "text/plain; version=0.0.4; charset=utf-8")
    assert Samples(body).value("seats", user="é") == 2
    assert Samples(body).value("process_resident_memory_bytes") > 0


def test_gzip_is_one_member_with_the_newest_values(sink):
    sink.plugin.write(Batch(tables=[SEATS.table({("a",): 1}), DESKS.table({(): 5})]))
    sink.plugin.write(Batch(tables=[SEATS.table({("a",): 2})]))
    _, headers, body = sink.get("/metrics", headers={"Accept-Encoding": "br, gzip"})
    inflater = zlib.decompressobj(wbits=31)
    page = Samples(inflater.decompress(body))
    assert (headers["Content-Encoding"], inflater.eof, inflater.unused_data) == ("gzip", True, b"")
    assert (page.value("seats"), page.value("desks")) == (2, 5)
    assert (
        "Content-Encoding" not in sink.get("/metrics", headers={"Accept-Encoding": "gzip;q=0"})[1]
    )


def test_duplicates_are_left_out_and_counted(sink):
    twice = [SEATS.table({("a",): 1}, Origin("", source)) for source in "xy"]
    impostor = Family("process_open_fds", "").table({(): -1})
    sink.plugin.write(Batch(tables=[*twice, impostor]))
    page = Samples(sink.get("/metrics")[2])
    assert page.value("seats") == 1
    assert page.value("process_open_fds") > 0
    assert sink.drops == {"duplicate_series": 2}


def test_it_is_ready_once_the_first_polls_are_in(sink):
    sink.plugin.write(Batch(ready=False))
    assert [sink.get(path)[0] for path in ("/healthz", "/readyz", "/x")] == [200, 503, 404]
    sink.plugin.write(Batch(ready=True))
    assert sink.get("/readyz")[0] == 200


def test_a_silent_client_holds_up_no_other(sink):
    with socket.create_connection((sink.address.host, sink.address.port)) as silent:
        silent.sendall(b"GET /metr")
        assert sink.get("/metrics")[0] == 200


@pytest.mark.parametrize("seed", range(5))
def test_gzip_has_the_right_checksum_for_blocks_of_any_size(seed):
    chance, body, texts = random.Random(seed), None, {}
    for _ in range(6):
        texts[chance.choice("abcd")] = chance.randbytes(
            chance.randrange(1 << chance.choice([8, 19]))
        )
        body = Body(texts, body)
        assert gzip.decompress(b"".join(body.gzipped(b"end"))) == b"".join(
            [*texts.values(), b"end"]
        )
