"""A hub's end of the link. It runs in the pipeline's thread, and never blocks."""

import errno
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
import zmq
from msgspec.structs import replace
from zmq.utils.monitor import recv_monitor_message

from jobbus.model import Envelope, Fact, JobFact, SchedulerSnapshot
from jobbus.plugin import Context, PluginError
from jobbus.transport import wire
from jobbus.transport.authenticator import Authenticator, RateLimiter
from jobbus.transport.codec import WIRE_VERSION, Codec, NewerFormatError
from jobbus.transport.keys import KeyPair, KeyRole
from jobbus.transport.reactor import Reactor
from jobbus.transport.settings import BusSettings
from jobbus.transport.wire import Delivery, Receipt, Refusal, RetryableRefusal

_ZAP_ADDRESS = "inproc://zeromq.zap.01"
_WAITING_MESSAGES = 4
_MORE_FOLLOWS = int(zmq.SNDMORE)
_FRAME_OVERHEAD = 1 << 20
_FORGET_SECONDS = 600
_HANDSHAKE_MILLISECONDS = 10_000
_DEAD_PEER_MILLISECONDS = 120_000
_WATCHED_EVENTS = (
    zmq.Event.ACCEPTED
    | zmq.Event.ACCEPT_FAILED
    | zmq.Event.DISCONNECTED
    | zmq.Event.HANDSHAKE_FAILED_PROTOCOL
)


class Hub:
    """Receives agents' events, checks them, and acknowledges facts once they are saved."""

    def __init__(
        self,
        settings: BusSettings,
        reactor: Reactor,
        codec: Codec,
        context: Context,
        accept: Callable[[Envelope[Any]], None],
    ) -> None:
        assert settings.listen
        self._codec = codec
        self._context = context
        self._accept = accept
        self._max_bytes = {
            "node": settings.max_node_message_mib << 20,
            "poller": settings.max_poller_message_mib << 20,
        }
        self._pollers_kinds = codec.kinds_of(SchedulerSnapshot) | codec.kinds_of(JobFact)
        self._authenticator = Authenticator(settings, context)
        self._allowances: defaultdict[bytes, RateLimiter] = defaultdict(RateLimiter)
        self._unstored: dict[bytes, Receipt] = {}
        self._answers: list[tuple[bytes, Receipt]] = []
        self._boots: dict[tuple[str, str], tuple[str, str, float]] = {}
        """By cluster and node: the daemon that spoke last, the one before it, and when."""
        self._problem = ""
        self._next_tidying = 0.0
        keys = KeyPair.load(settings.key_file) if settings.key_file else None

        reactor.open(zmq.REP, self._authenticate).bind(_ZAP_ADDRESS)
        self._socket = socket = reactor.open(zmq.ROUTER, self._receive)
        socket.zap_domain = b"jobbus"
        socket.rcvhwm = socket.sndhwm = _WAITING_MESSAGES
        socket.backlog = 4096
        socket.handshake_ivl = _HANDSHAKE_MILLISECONDS
        socket.maxmsgsize = max(self._max_bytes.values()) + _FRAME_OVERHEAD
        socket.heartbeat_ivl = socket.heartbeat_timeout = _DEAD_PEER_MILLISECONDS
        socket.ipv6 = ":" in settings.listen.address.host
        if keys:
            socket.curve_server, socket.curve_secretkey = True, keys.secret
        reactor.after_each_run.append(self._send_answers)
        self._monitor = reactor.monitor(socket, _WATCHED_EVENTS, self._notice)
        try:
            socket.bind(str(settings.listen).replace("//localhost:", "//127.0.0.1:"))
        except zmq.ZMQError as error:
            raise PluginError(f"cannot listen on {settings.listen}: {error.strerror}") from None
        secured = f"as {keys.public}" if keys else "with no keys"
        context.log.info("listening on %s %s", socket.get_string(zmq.LAST_ENDPOINT), secured)

    def after_tick(self, problem: str) -> None:
        """Answer those whose facts the tick has stored, unless the journal had a `problem`."""
        unstored, self._unstored = self._unstored, {}
        problem, self._problem = problem or self._problem, ""
        for peer, receipt in unstored.items():
            if problem:
                self._context.dropped("not_stored")
                receipt = replace(receipt, refused="not_stored", message=problem)
            self._answers.append((peer, receipt))
        self._send_answers()
        self._authenticator.refresh()
        if (now := time.monotonic()) > self._next_tidying:
            self._next_tidying = now + _FORGET_SECONDS
            for peer in [peer for peer, it in self._allowances.items() if it.paid_until < now]:
                del self._allowances[peer]
            self._boots = {k: v for k, v in self._boots.items() if v[2] > now - _FORGET_SECONDS}

    def _authenticate(self, socket: "zmq.Socket[bytes]") -> None:
        request = socket.recv_multipart()
        with suppress(zmq.Again):
            while True:
                self._notice(self._monitor)
        socket.send_multipart(self._authenticator.answer(request))

    def _receive(self, socket: "zmq.Socket[bytes]") -> None:
        peer, frames = socket.recv(), [socket.recv(copy=False)]
        while frames[-1].more:
            frames.append(socket.recv(copy=False))
        frame, now = frames[0].bytes, time.monotonic()
        try:
            role = self._authenticator.role_of(
                _property(frames[0], "User-Id"), frames[0].get(zmq.SRCFD)
            )
            max_bytes, limiter = self._max_bytes[role], self._allowances[peer]
            limiter.check(now)
            size = sum(map(len, frames))
            try:
                if len(frames) > 1:
                    raise Refusal("garbage", "a message has more than one frame")
                delivery, envelopes = wire.unpack(frame, max_bytes)
                size = sum(map(len, envelopes))
            finally:
                limiter.spend(size, max_bytes, now)
        except Refusal as refusal:
            self._report(refusal, _property(frames[0], "Peer-Address"))
            refused = Receipt(WIRE_VERSION, wire.number_of(frame), 0, refusal.reason, str(refusal))
            self._answers.append((peer, refused))
            return

        receipt = Receipt(WIRE_VERSION, delivery.number, max_bytes)
        has_facts = False
        if self._has_namesake(delivery, now):
            problem = "two daemons report under this name: give one a `node` of its own"
            receipt.message = self._report(Refusal("duplicate_name", problem), delivery.node)
        for raw in envelopes:
            try:
                envelope = self._admit(raw, role)
            except Refusal as refusal:
                message = self._report(refusal, delivery.node)
                if not receipt.refused:
                    receipt.message = message
                    receipt.refused = (
                        refusal.reason if isinstance(refusal, RetryableRefusal) else ""
                    )
            else:
                has_facts |= isinstance(envelope.event, Fact)
                self._take(envelope)
        if has_facts:
            self._unstored[peer] = receipt
        else:
            self._answers.append((peer, receipt))

    def _take(self, envelope: Envelope[Any]) -> None:
        try:
            self._accept(envelope)
        except PluginError as error:  # the journal cannot say whether it knows a fact
            self._problem = str(error)

    def _admit(self, raw: msgspec.Raw, role: KeyRole) -> Envelope[Any]:
        try:
            envelope = self._codec.decode(raw, relayed=True)
        except NewerFormatError:
            problem = "an event has a newer format: upgrade the hub"
            raise RetryableRefusal("newer_version", problem) from None
        except ValueError as error:
            raise Refusal("malformed", f"an event cannot be read: {error}") from None
        # A key or an id could take the place of a queue, or of a job's ending, whatever its kind.
        names = envelope.kind, envelope.key.partition("/")[0], envelope.key.rpartition("/")[2]
        if role == "node" and (kinds := self._pollers_kinds.intersection(names)):
            raise (RetryableRefusal if isinstance(envelope.event, Fact) else Refusal)(
                "not_permitted",
                f"a node's key cannot publish `{min(kinds)}`: that takes a poller's",
            )
        return envelope

    def _has_namesake(self, delivery: Delivery, now: float) -> bool:
        """A new boot id is a restart. The old one coming back is a second daemon."""
        name = (delivery.cluster, delivery.node)
        latest, earlier, _ = self._boots.get(name, (delivery.boot_id, "", now))
        self._boots[name] = delivery.boot_id, earlier if latest == delivery.boot_id else latest, now
        return delivery.boot_id == earlier or name == (self._context.cluster, self._context.node)

    def _report(self, refusal: Refusal, peer: str) -> str:
        self._context.dropped(refusal.reason)
        self._context.log.warning("from %.100s: %.300s", peer, refusal)
        return str(refusal)[:300]

    def _send_answers(self) -> None:
        """Sent together, they wake ZeroMQ's thread once. One that it drops is asked for again."""
        answers = [(peer, msgspec.msgpack.encode(receipt)) for peer, receipt in self._answers]
        self._answers.clear()
        for peer, answer in answers:
            self._socket.send(peer, _MORE_FOLLOWS)
            self._socket.send(answer)

    def _notice(self, monitor: "zmq.Socket[bytes]") -> None:
        notice = recv_monitor_message(monitor)
        event = notice["event"]
        if event == zmq.Event.ACCEPTED:
            self._authenticator.connected(notice["value"])
        elif event == zmq.Event.DISCONNECTED:
            self._authenticator.disconnected()
        elif event == zmq.Event.HANDSHAKE_FAILED_PROTOCOL:
            self._context.dropped("handshake_failed")
            self._context.log.warning(
                "a peer's handshake failed: its `hub_key` is not this hub's, "
                "or only one of the two uses keys"
            )
        elif event == zmq.Event.ACCEPT_FAILED and notice["value"] in (errno.EMFILE, errno.ENFILE):
            self._context.dropped("too_few_descriptors")
            self._context.log.error("%s", self._authenticator.short_of_descriptors)


def _property(frame: zmq.Frame, name: str) -> str:
    try:
        return str(frame.get(name))
    except zmq.ZMQError:
        return ""
