"""A daemon's links to other hosts, as its configuration asks for them."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from jobbus.config import Config
from jobbus.model import Envelope
from jobbus.plugin import Deadline, Processor
from jobbus.runtime.services import Services
from jobbus.transport.hub import Hub
from jobbus.transport.keys import KeyPair
from jobbus.transport.reactor import Reactor
from jobbus.transport.uplink import READER_PREFIX, Uplink, reader_name

_SETTLE_SECONDS = 10.0
"""For agents to find a hub that has just started."""
_LAST_DELIVERY_SECONDS = 2.0


class Links:
    """The hub that this daemon is, if any, and an uplink to each hub that it sends to."""

    def __init__(
        self,
        config: Config,
        reactor: Reactor,
        services: Services,
        accept: Callable[[Envelope[Any]], None],
        has_secrets: Callable[[], bool],
    ) -> None:
        journal, codec, monitor = services.journal, services.codec, services.monitor
        bus = config.daemon.bus
        self._reactor = reactor
        self._started = time.monotonic()
        self._hub = None
        if bus.listen:
            self._hub = Hub(bus, reactor, codec, monitor.context("link", "hub"), accept)
        keys = KeyPair.load(bus.key_file) if bus.key_file else None
        self._local_sources: set[str] = set()
        self.use(config)
        # A hub whose address was corrected or changed is still owed what was waiting.
        journal.hand_over(READER_PREFIX, [reader_name(hub) for hub in bus.hubs])
        self._uplinks = []
        for hub in bus.hubs:
            context = monitor.context("link", str(hub.address.address))
            report = partial(monitor.report, "link", context)
            self._uplinks.append(
                Uplink(
                    hub,
                    keys,
                    bus,
                    reactor,
                    journal,
                    codec,
                    services.envelopes,
                    self._local_sources,
                    context,
                    report,
                    has_secrets,
                )
            )

    def use(self, config: Config) -> None:
        """Note the processors whose facts a hub makes for itself."""
        self._local_sources.update(
            entry.name
            for entry in config.entries
            if issubclass(entry.plugin, Processor) and not entry.plugin.beside_collectors
        )

    @property
    def settled(self) -> bool:
        return not self._hub or time.monotonic() > self._started + _SETTLE_SECONDS

    def offer(self, envelope: Envelope[Any]) -> None:
        for uplink in self._uplinks:
            uplink.offer(envelope)

    def after_tick(self, journal_problem: str) -> None:
        if self._hub:
            self._hub.after_tick(journal_problem)
        for uplink in self._uplinks:
            uplink.after_tick()

    def finish(self) -> None:
        """Give the last deliveries a moment. Facts that miss it are sent by the next run."""
        deadline = Deadline(_LAST_DELIVERY_SECONDS)
        while any(uplink.busy for uplink in self._uplinks) and deadline.remaining():
            self._reactor.run(deadline.remaining())
