"""An agent's link to one hub. It runs in the pipeline's thread, and never blocks.

One delivery is under way at a time. Meanwhile only the newest of each snapshot waits, and facts
wait in the journal. After anything goes wrong, every live snapshot is sent again.
"""

import contextlib
import itertools
import re
import time
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

import msgspec
import zmq
from msgspec.structs import replace
from zmq.utils.monitor import recv_monitor_message

from jobbus.model import Envelope, Fact, Standby
from jobbus.plugin import Context, PluginError
from jobbus.plugin.accounts import account_name, is_trusted, peer_uid_of_descriptor
from jobbus.storage.journal import Journal
from jobbus.transport import wire
from jobbus.transport.codec import Codec, EnvelopeFactory, Withdrawal
from jobbus.transport.keys import KeyPair
from jobbus.transport.reactor import Reactor
from jobbus.transport.settings import BusSettings, HubAddress
from jobbus.transport.wire import Receipt

_FACTS_PER_DELIVERY = 5000
_RETRY_SECONDS = 2.0
_WITHDRAWAL_SECONDS = 3600.0
_LIST_OVERHEAD = 16
_NEVER_MILLISECONDS = 86_400_000
_MAX_RECEIPT_BYTES = 1 << 16
_CONNECTION_EVENTS = (
    zmq.Event.CONNECTED
    | zmq.Event.HANDSHAKE_SUCCEEDED
    | zmq.Event.HANDSHAKE_FAILED_AUTH
    | zmq.Event.HANDSHAKE_FAILED_PROTOCOL
    | zmq.Event.DISCONNECTED
    | zmq.Event.CONNECT_RETRIED
)


READER_PREFIX = "hub "


def reader_name(hub: HubAddress) -> str:
    """Name its cursor in the journal."""
    return f"{READER_PREFIX}{hub.address}"


@dataclass(frozen=True)
class _Underway:
    number: int
    cursor: int
    sent_at: float


class Uplink:
    """Sends snapshots and facts to one hub, and sends again what is not acknowledged."""

    def __init__(
        self,
        hub: HubAddress,
        keys: KeyPair | None,
        settings: BusSettings,
        reactor: Reactor,
        journal: Journal,
        codec: Codec,
        envelopes: EnvelopeFactory,
        local_sources: Container[str],
        context: Context,
        report: Callable[[Exception | None], None],
        has_secrets: Callable[[], bool] = lambda: False,
    ) -> None:
        self._has_secrets = has_secrets
        self._descriptor = -1
        self._stranger = ""
        """The account that listens, if it is not trusted: any could take a port that is free."""
        self._hub = hub
        self._keys = keys
        self._settings = settings
        self._timeout = settings.timeout
        self._reactor = reactor
        self._ipv6 = itertools.cycle(_families(hub.address.address.host))
        self._journal = journal
        self._codec = codec
        self._envelopes = envelopes
        self._local_sources = local_sources
        self._context = context
        self._report = report
        self._reader = reader_name(hub)
        self._cursor = journal.cursor(self._reader)
        self._live: dict[str, tuple[Envelope[Any], float]] = {}
        """With when each expires."""
        self._waiting: dict[str, None] = {}
        self._number = 0
        self._underway: _Underway | None = None
        self._max_bytes = 0
        """Unknown until the hub has answered an empty delivery."""
        self._socket: zmq.Socket[bytes] | None = None
        self._connected = False
        self._retry_at = 0.0
        self._dialled_at = 0.0

    @property
    def busy(self) -> bool:
        return self._connected and self._underway is not None

    def offer(self, envelope: Envelope[Any]) -> None:
        """Take one of this daemon's own events. Its facts come by way of the journal."""
        if not isinstance(envelope.event, Fact | Standby):
            seconds = (
                _WITHDRAWAL_SECONDS if isinstance(envelope.event, Withdrawal) else envelope.ttl
            )
            self._live[envelope.key] = envelope, time.monotonic() + seconds
            self._waiting[envelope.key] = None

    def after_tick(self) -> None:
        now = time.monotonic()
        for key in [key for key, (_, expiry) in self._live.items() if expiry <= now]:
            del self._live[key]
            self._waiting.pop(key, None)
        waiting_since = self._underway.sent_at if self._underway else self._dialled_at
        if not self._socket:
            if now >= self._retry_at:
                self._dial()
        elif (self._underway or not self._connected) and now > waiting_since + self._timeout:
            self._hang_up(f"no answer for {self._timeout:g}s")
        else:
            self._send()

    def _dial(self) -> None:
        """ZeroMQ would not dial again after a refusal, so each try has a new socket."""
        try:
            socket = self._socket = self._reactor.open(zmq.DEALER, self._receive)
            socket.reconnect_ivl = _NEVER_MILLISECONDS  # or it might send to an unchecked listener
            socket.maxmsgsize = _MAX_RECEIPT_BYTES
            socket.ipv6 = next(self._ipv6)
            if self._keys and self._hub.hub_key:
                socket.curve_serverkey = self._hub.hub_key.raw
                socket.curve_publickey, socket.curve_secretkey = (
                    self._keys.public.raw,
                    self._keys.secret,
                )
            self._reactor.monitor(socket, _CONNECTION_EVENTS, self._notice)
            socket.connect(str(self._hub.address))
        except zmq.ZMQError as error:
            self._hang_up(f"cannot connect: {error.strerror}")
        self._dialled_at = time.monotonic()

    def _hang_up(self, problem: str) -> None:
        if self._socket:
            self._reactor.discard(self._socket)
        self._socket, self._connected, self._max_bytes = None, False, 0
        self._fail(problem)

    def _fail(self, problem: str) -> None:
        self._underway, self._waiting = None, dict.fromkeys(self._live)
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        self._journal.set_healthy(self._reader, False)
        self._report(PluginError(problem))

    def _notice(self, monitor: "zmq.Socket[bytes]") -> None:
        notice = recv_monitor_message(monitor)
        event = notice["event"]
        if event == zmq.Event.CONNECTED:
            self._descriptor = notice["value"]
        elif event == zmq.Event.HANDSHAKE_SUCCEEDED:
            self._stranger = self._untrusted_listener()
            self._connected, self._retry_at = True, 0.0
            self._send()
        elif event == zmq.Event.HANDSHAKE_FAILED_AUTH and notice["value"] == 400 and self._keys:
            self._hang_up(f"the hub refused our key: add {self._keys.public} to its `allow_file`")
        elif event == zmq.Event.HANDSHAKE_FAILED_AUTH:
            self._hang_up("the hub has no room for another agent; its log says why")
        elif event == zmq.Event.CONNECT_RETRIED:
            self._hang_up("cannot connect: is the hub running, and is the address right?")
        elif self._connected:
            self._hang_up("the connection was lost")
        elif self._keys:
            self._hang_up("the handshake failed: `hub_key` is not this hub's, or it uses no keys")
        else:
            self._hang_up("the handshake failed: the hub may need keys, and this agent has none")

    def _untrusted_listener(self) -> str:
        if not self._settings.checks_accounts:
            return ""
        if is_trusted(uid := peer_uid_of_descriptor(self._descriptor), self._settings.admins):
            return ""
        return "an unknown account" if uid is None else account_name(uid)

    def _receive(self, socket: "zmq.Socket[bytes]") -> None:
        try:
            receipt = msgspec.msgpack.decode(socket.recv_multipart()[0], type=Receipt)
        except (ValueError, RecursionError):
            self._hang_up("what answers there is not a jobbus hub")
            return
        if not self._underway or receipt.number != self._underway.number:
            return
        if receipt.refused or receipt.max_bytes <= 0:
            self._max_bytes = 0
            self._fail(f"the hub refused a message: {receipt.message}")
            return
        if receipt.message:
            self._context.log.warning("the hub says: %s", receipt.message)
        greeting = not self._max_bytes
        cursor, self._underway, self._max_bytes = self._underway.cursor, None, receipt.max_bytes
        self._advance(cursor)
        self._send()
        if not (greeting and self._underway):  # a hub that greets may yet refuse the rest
            self._journal.set_healthy(self._reader, True)
            self._report(None)

    def _send(self) -> None:
        now = time.monotonic()
        if not (self._socket and self._connected) or self._underway or now < self._retry_at:
            return
        envelopes: list[bytes] = []
        cursor = self._cursor
        if self._max_bytes and self._stranger and self._has_secrets():
            self._fail(
                f"the hub there is run by {self._stranger}, and may not have private jobs or "
                "their progress: add it to this daemon's `bus.admins`, or use keys"
            )
            return
        if self._max_bytes:
            try:
                cursor = self._gather(envelopes, now)
            except PluginError as error:
                self._fail(str(error))
                return
            if not envelopes:
                self._advance(cursor)
                return
        self._number += 1
        self._underway = _Underway(self._number, cursor, now)
        names = (self._context.cluster, self._context.node, self._envelopes.boot_id)
        try:
            self._socket.send(wire.pack(self._number, *names, envelopes), zmq.NOBLOCK)
        except zmq.Again:
            self._hang_up("the connection was lost")

    def _gather(self, envelopes: list[bytes], now: float) -> int:
        """Add as much as fits, and return the journal's position after it. Facts go first."""
        room = limit = self._max_bytes - _LIST_OVERHEAD

        def add(frame: bytes, kind: str) -> bool:
            nonlocal room
            if len(frame) > limit:
                self._context.dropped("oversize")
                self._context.log.error(
                    "a `%s` is over the hub's limit of %d MiB: raise its `max_*_message_mib`",
                    kind,
                    self._max_bytes >> 20,
                )
            elif len(frame) > room:
                return False
            else:
                envelopes.append(frame)
                room -= len(frame)
            return True

        cursor = self._cursor
        for position, frame in self._journal.facts_after(cursor, _FACTS_PER_DELIVERY):
            if lost := position - cursor - 1:
                self._context.log.error("%d facts left the journal unsent; raise `max_facts`", lost)
                self._context.dropped("journal_full", lost)
                self._cursor = cursor = position - 1
            try:
                header = self._codec.peek(frame)
            except ValueError as error:
                self._context.log.error("dropped a malformed fact: %s", error)
                self._context.dropped("malformed")
            else:
                goes = not (header.relayed or header.source in self._local_sources)
                if goes and not add(frame, header.kind):
                    break
            cursor = position
        for key in list(self._waiting):
            envelope, expiry = self._live[key]
            # The hub counts from its receipt, on its own clock.
            aged = replace(envelope, ttl=max(0.001, expiry - now) if envelope.ttl else 0.0)
            if add(self._codec.encode(aged), envelope.kind):
                del self._waiting[key]
        return cursor

    def _advance(self, cursor: int) -> None:
        if cursor != self._cursor:
            self._cursor = cursor
            # If this is lost, facts are sent again, and the hub knows them by their ids.
            with contextlib.suppress(PluginError):
                self._journal.advance(self._reader, cursor)


def _families(host: str) -> list[bool]:
    """Say whether each try uses IPv6. ZeroMQ tries one address of a name, so they alternate."""
    if ":" in host:
        return [True]
    return [False] if re.fullmatch(r"[0-9.]+|localhost", host) else [False, True]
