"""The wire, recordings and the configuration."""

import gzip
import math
import zlib
from contextlib import suppress
from functools import cache

import msgspec

from jobbus.config import ConfigError, config_from_section, load_config
from jobbus.plugin import Address, Duration, Span, Url
from jobbus.plugin.recording import FIRST_LINE
from jobbus.storage.recording import (
    Opening,
    RecordingError,
    TickRecord,
    encode_record,
    read_records,
)
from jobbus.transport import settings as link_settings
from jobbus.transport import wire
from jobbus.transport.codec import Codec
from jobbus_plugins.sinks.statsd import settings as statsd_settings
from tests.fuzz.target import DATA, as_file, as_text, target
from tests.support.rig import registry_with

MESSAGEPACK_WORDS = (
    b"\xc0 \x80 \x90 \x91 \x81\x80\x01 \xdd\xff\xff\xff\xff \xdf\xff\xff\xff\xff \xd6\xff\0\0\0\1 "
    b"\xcb\x7f\xf8\0\0\0\0\0\0 \xcf\xff\xff\xff\xff\xff\xff\xff\xff"
)
MAX_BYTES = 1 << 16

registry = cache(registry_with)


@cache
def recorded_records():
    return [it for path in sorted(DATA.glob("formats/*/*/*.jbr")) for it in read_records(path)]


def recorded_envelopes():
    """The shortest of each kind, and each again as a kind that is unknown."""
    ticks = (it for it in recorded_records() if isinstance(it, TickRecord))
    frames = sorted((bytes(raw) for it in ticks for _, raw in it.inputs), key=len, reverse=True)
    by_kind = {fields["kind"]: fields for fields in map(msgspec.msgpack.decode, frames)}
    known = list(by_kind.values())
    return [msgspec.msgpack.encode(it) for it in known + [it | {"kind": "new"} for it in known]]


@target(recorded_envelopes, MESSAGEPACK_WORDS)
def envelopes(data):
    codec = Codec(registry().events)
    try:
        envelope = codec.decode(data)
    except ValueError:
        return
    frame = codec.encode(envelope)
    assert codec.encode(codec.decode(frame)) == frame


def deliveries():
    envelope = min(recorded_envelopes(), key=len)
    return [wire.pack(7, "lab", "n1", "boot", [envelope] * count) for count in (0, 2, 100)]


@target(deliveries, MESSAGEPACK_WORDS + b" zlib")
def wire_frames(data):
    assert -(1 << 63) <= wire.number_of(data) < 1 << 64
    compressed = wire.Delivery(
        1, cluster="", node="", boot_id="", body=zlib.compress(data), compression="zlib"
    )
    for frame in data, msgspec.msgpack.encode(compressed):
        try:
            delivery, raws = wire.unpack(frame, MAX_BYTES)
        except wire.Refusal:
            continue
        assert delivery.number == wire.number_of(frame)
        assert sum(map(len, raws)) <= MAX_BYTES
        again = wire.pack(1, delivery.cluster, delivery.node, "", list(map(bytes, raws)))
        assert wire.unpack(again, MAX_BYTES)[1] == raws


def records():
    by_length = sorted(recorded_records(), key=lambda it: -len(encode_record(it)))
    by_type = {type(it): it for it in by_length if getattr(it, "inputs", True)}
    tuned = msgspec.structs.replace(by_type[Opening], processors={"lifecycle": {"by": ["user"]}})
    return [encode_record(it)[4:] for it in [*by_type.values(), tuned]]


@target(records, MESSAGEPACK_WORDS)
def recordings(data):
    """The input is tried as a record, as the records of a file, and as the file."""

    def read(content):
        with as_file(content) as path, suppress(RecordingError):
            yield from read_records(path)

    stream = len(data).to_bytes(4) + data
    whole = FIRST_LINE + gzip.compress(stream * 2, 1)
    found = list(read(whole))
    assert len(found) in (0, 2)
    assert len(list(read(whole[:-8]))) == len(found), "only its checksum is cut off"
    others = FIRST_LINE + gzip.compress(data, 1), FIRST_LINE + data, data
    for record in found[:1] + [it for content in others for it in read(content)]:
        assert math.isfinite(getattr(record, "time", 0) + getattr(record, "uptime", 0))
        if isinstance(record, Opening):
            with suppress(ConfigError):
                config_from_section(record.processors, "recording", registry())


VALUES = [b"1h30m", b"2.5", b"500ms", b"[::1]:9780", b"tcp://hub:9781", b"https://a.b:1/c/"]


@target(VALUES, b"ms s d . : [ ] * @ / udp:// unix:// tcp://")
def durations_and_addresses(data):
    text = as_text(data)
    for kind in Duration, Span, Address, Url, link_settings.Endpoint, statsd_settings.Endpoint:
        try:
            value = kind.parse(text)
        except ValueError:
            continue
        assert kind.parse(str(value)) == value
        if isinstance(value, Duration):
            assert 0 <= value <= 365 * 86400
        if isinstance(value, Address):
            assert value.host
            assert 0 <= value.port <= 65535


def configurations():
    anchors = b"sinks:\n  a: &x {type: json, path: '${OUT:-o}'}\n  b: {<<: *x, include: [job_*]}\n"
    samples = sorted(DATA.parents[1].glob("configs/*.yaml"))
    lines = (it.read_bytes().splitlines(keepends=True) for it in samples)
    return [anchors, *(b"".join(it for it in each if not it.startswith(b"#")) for each in lines)]


@target(
    configurations,
    b"&x *x <<: ${A} ${A:-b} $${ [ ] { } ? - ~ !!set --- type null collectors processors "
    + "\ue0000\ue001".encode(),
)
def configuration(data):
    with as_file(data) as path:
        try:
            config = load_config(path, registry())
        except ConfigError as error:
            message = str(error)
        else:
            section = msgspec.msgpack.decode(msgspec.msgpack.encode(config.processors_section))
            replayed = config_from_section(section, "recording", registry())
            assert replayed.of_role("processor") == config.of_role("processor")
            return
    assert message.startswith(f"{path}:")
