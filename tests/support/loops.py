"""Real main loops in the test's own thread, ticked by hand, with real sockets between them."""

import logging
import re

from jobbus.config import load_config
from jobbus.exposition import Page
from jobbus.runtime.main_loop import MainLoop, pseudonymizer_for
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.services import Services
from jobbus.storage.journal import Journal
from jobbus.transport.codec import Codec, EnvelopeFactory
from tests.support.rig import registry_with
from tests.support.samples import Samples
from tests.support.waiting import eventually


class Host:
    """Its journal is kept in `folder` under its name, so a new one of that name is a restart."""

    def __init__(self, folder, name, config, node=None, events=()):
        (path := folder / f"{name}.yaml").write_text(
            f"cluster: lab\nnode: {node or name}\n{config}"
        )
        registry = registry_with(events=events)
        loaded = load_config(path, registry)
        self.codec, self.envelopes = Codec(registry.events), EnvelopeFactory(node or name)
        self.monitor = Monitor("lab", node or name)
        self.journal = Journal(str(folder / f"{name}.sqlite"), 10_000, print, durable=False)
        services = Services(self.journal, self.codec, self.envelopes, self.monitor)
        pseudonymizer = pseudonymizer_for(loaded.daemon, keep_key=False)
        try:
            self.loop = MainLoop(
                loaded, services, loaded.of_role("sink"), pseudonymizer, is_daemon=True
            )
        except BaseException:
            self.journal.close()
            raise
        self.closed = False

    def publish(self, event, ttl=60.0, source="lifecycle"):
        self.loop.accept(self.envelopes.stamp(event, "lab", source, ttl))

    def turn(self):
        self.loop.receive(0.005)
        self.loop.tick()

    def page(self):
        page = Page()
        page.update(self.loop.pipeline.tables())
        return Samples(b"".join(page.blocks().values()))

    def facts(self):
        return [self.codec.decode(frame).event for _, frame in self.journal.facts_after(0, -1)]

    @property
    def drops(self):
        return {each.reason: each.count for each in self.monitor.health().drops}

    @property
    def problem(self):
        return "; ".join(status.error for status in self.monitor.failing())

    def close(self):
        if not self.closed:
            self.closed = True
            self.loop.close()
            self.journal.close()


class Network:
    def __init__(self, folder, cleanup, caplog):
        self.folder, self._cleanup, self._caplog = folder, cleanup, caplog
        self.hosts = []
        caplog.set_level(logging.INFO)

    def start(self, name, config, **options):
        host = Host(self.folder, name, config, **options)
        self._cleanup.callback(host.close)
        self.hosts.append(host)
        return host

    def hub(self, name="hub", bus="", listen="tcp://127.0.0.1:0", rest=""):
        hub = self.start(name, f"bus: {{listen: '{listen}', {bus}}}\n{rest}")
        hub.address = re.findall(r"listening on (\S+)", self._caplog.text)[-1]
        return hub

    def agent(self, name, *hubs, bus="", **options):
        addresses = ", ".join(f"'{hub.address}'" for hub in hubs)
        return self.start(name, f"bus: {{connect: [{addresses}], {bus}}}", **options)

    def until(self, check, without=()):
        """Turn every host that is not `without`, until `check` holds."""

        def turned():
            for host in self.hosts * 3:
                if not host.closed and host not in without:
                    host.turn()
            return bool(check())

        eventually(turned, 20)
