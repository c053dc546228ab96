"""The `statsd` sink."""

import time
from collections import defaultdict

from jobbus.model import Table
from jobbus.plugin import Batch, Deadline, PluginError, Register, Sink, hookimpl
from jobbus_plugins.sinks.statsd.link import Link
from jobbus_plugins.sinks.statsd.outbox import Outbox
from jobbus_plugins.sinks.statsd.series import FamilySeries
from jobbus_plugins.sinks.statsd.settings import StatsdSettings

_WRITE_SECONDS = 0.9  # done before the next batch comes
_SHARE_OF_TIMEOUT = 0.8
_STALL_SECONDS = 5.0
_CATCH_UP_SECONDS = 0.002  # makes up for oversleeping, and is too short to allow a burst
_SPARE_ENTRIES = 100_000


class StatsdSink(Sink):
    """Sends metrics to a StatsD server, with tags or without.

    See [StatsD](statsd.md).
    """

    holds_back = True
    settings: StatsdSettings

    def open(self) -> None:
        self._outbox = Outbox(self.settings.packet_bytes, self.context)
        self._link = Link(self.settings.address, self.context)
        self._families: defaultdict[str, FamilySeries] = defaultdict(
            lambda: FamilySeries(self.settings, self.context, self._outbox)
        )
        self._starting = True
        self._refreshed = False
        self._standing_by: frozenset[str] = frozenset()
        self._next_refresh = time.monotonic() + self.settings.refresh
        self._next_packet = 0.0
        self._stalled_seconds = 0.0
        self.context.log.info("sending to %s", self.settings.address)
        if self.context.checking:
            self._try_to_connect()

    def _try_to_connect(self) -> None:
        address = self.settings.address
        try:
            self._link.connect()
        except OSError as error:
            raise PluginError(f"cannot connect to {address}: {error.strerror or error}") from None
        self.context.found(
            f"{address} has a route; over UDP, only sending would show whether it listens"
            if address.scheme == "udp"
            else f"connected to {address}"
        )

    def close(self) -> None:
        self._link.close()

    def write(self, batch: Batch) -> None:
        deadline = Deadline(self.settings.timeout * _SHARE_OF_TIMEOUT)
        self._take(batch)
        try:
            self._send(
                deadline if batch.last else Deadline(min(_WRITE_SECONDS, deadline.remaining()))
            )
            if batch.last and (self._outbox or self._link.remainder):
                raise TimeoutError("time ran out at the end; raise `timeout` or `max_rate`")
            if batch.last and self._may_have_met_a_flush():
                self._repeat_gauges()
                self._send(deadline)
        except OSError as error:
            if not (self._outbox.failing or batch.last):
                self._repeat_gauges()  # the receiver may come back holding none
            self._outbox.failing = True
            cause = error.strerror or error
            raise PluginError(f"cannot send to {self.settings.address}: {cause}") from None
        finally:
            if batch.last:
                self._outbox.trim(0, "shutdown")

    def _may_have_met_a_flush(self) -> bool:
        """A server drops datagrams while it flushes, and a short run has no `refresh`."""
        keys = sum(sent.most_keys for sent in self._families.values())
        is_long = keys > self.settings.lines_per_second * _WRITE_SECONDS
        return self.settings.address.scheme == "udp" and is_long and not self._refreshed

    def _take(self, batch: Batch) -> None:
        by_family: defaultdict[str, list[Table]] = defaultdict(list)
        for table in batch.tables:
            by_family[table.family.name].append(table)
        handed_over, self._standing_by = self._standing_by ^ batch.standing_by, batch.standing_by
        for name, tables in by_family.items():
            turning = any(_is_of(handed_over, table) for table in tables)
            self._families[name].update(
                tables, self._starting or turning, zero_the_gone=not turning
            )
        self._starting = self._starting and not batch.ready

        now = time.monotonic()
        if now >= self._next_refresh and not batch.last:
            self._next_refresh = max(self._next_refresh + self.settings.refresh, now)
            self._refreshed = True
            self._repeat_gauges()
        most_keys = sum(sent.most_keys for sent in self._families.values())
        self._outbox.trim(most_keys + _SPARE_ENTRIES, "queue_full")

    def _repeat_gauges(self) -> None:
        for sent in self._families.values():
            sent.repeat_gauges()

    def _send(self, deadline: Deadline) -> None:
        outbox, link = self._outbox, self._link
        if link.is_hung_up():
            link.close()
            self._repeat_gauges()
        link.connect()
        while (outbox or link.remainder) and self._wait_for_turn(deadline):
            if link.remainder:
                link.send(link.remainder)
            elif packet := outbox.next_packet():
                link.send(packet.data)
                outbox.failing = False
                outbox.remove(packet.entries)
                due = max(self._next_packet, time.monotonic() - _CATCH_UP_SECONDS)
                self._next_packet = due + packet.data.count(b"\n") / self.settings.lines_per_second

    def _wait_for_turn(self, deadline: Deadline) -> bool:
        """Keep to `max_rate`, and to the receiver's own pace. Return False if time is up."""
        if (early := self._next_packet - time.monotonic()) > 0:
            time.sleep(min(early, deadline.remaining()))
        seconds = min(deadline.remaining(), _STALL_SECONDS)
        if seconds and self._link.wait(seconds):
            self._stalled_seconds = 0.0
            return True
        self._stalled_seconds += seconds
        if self._stalled_seconds >= _STALL_SECONDS:
            raise TimeoutError("the receiver has stopped reading")
        return False


def _is_of(clusters: frozenset[str], table: Table) -> bool:
    """Whether daemons that take turns at these clusters all send this table."""
    return table.family.scope != "node" and table.origin.cluster in clusters


@hookimpl
def register_plugins(register: Register) -> None:
    register("statsd", StatsdSink)
