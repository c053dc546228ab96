"""Trying the `bus` section."""

from contextlib import closing

from jobbus.plugin import Context, PluginError, check_listening
from jobbus.storage.journal import Journal
from jobbus.transport.codec import Codec, EnvelopeFactory
from jobbus.transport.keys import KeyPair, read_allowed
from jobbus.transport.reactor import Reactor
from jobbus.transport.settings import BusSettings, HubAddress
from jobbus.transport.uplink import Uplink

_TURN_SECONDS = 0.1


def check_hub(bus: BusSettings, context: Context) -> None:
    assert bus.listen
    if bus.key_file:
        context.found(f"its key is {KeyPair.load(bus.key_file).public}")
    if bus.allow_file:
        allowed, problems = read_allowed(bus.allow_file)
        if problems:
            raise PluginError(problems[0])
        context.found(f"keys in {bus.allow_file}: {len(allowed)}")
    check_listening(bus.listen.address, context)


def greet_hub(hub: HubAddress, bus: BusSettings, context: Context) -> None:
    """Send the empty delivery that an agent starts with, and no event."""
    keys = KeyPair.load(bus.key_file) if bus.key_file else None
    # Under the node's own name, the hub would take this for a rival of the daemon there.
    context.node += " (check)"
    outcomes: list[Exception | None] = []
    with closing(Reactor()) as reactor, closing(Journal.in_memory()) as journal:
        parts = (reactor, journal, Codec({}), EnvelopeFactory(context.node))
        uplink = Uplink(hub, keys, bus, *parts, (), context, outcomes.append)
        while not outcomes:
            uplink.after_tick()
            reactor.run(_TURN_SECONDS)
    if outcomes[0]:
        raise outcomes[0]
    context.found("the hub answers" + ", and accepts this key" * bool(keys))
