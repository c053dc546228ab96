"""The real pipeline and journal, with the test as every collector and as the clock."""

import logging
from collections import Counter
from functools import cache

from msgspec.structs import replace

from jobbus.config import load_config
from jobbus.exposition import Page
from jobbus.plugin import CollectorContext, Deadline, PluginError
from jobbus.plugin.discovery import Registry, discover
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.pipeline import Pipeline
from jobbus.runtime.services import Services
from jobbus.storage.journal import Journal
from jobbus.storage.saved_state import SavedState
from jobbus.transport.codec import Codec, EnvelopeFactory, Withdrawal
from jobbus_plugins.common.cgroup_layouts import SCHEDULER_LAYOUTS
from tests.support.samples import Samples

START = 1_800_000_000.0

_installed = cache(discover)


def registry_with(plugins=None, events=()):
    registry = Registry(
        dict(_installed().plugins), dict(_installed().events), _installed().cgroup_layouts
    )
    for name, plugin in (plugins or {}).items():
        registry.add_plugin(name, plugin, "tests")
    for event in events:
        registry.add_event(event)
    return registry


class Rig:
    """`folder` holds the journal; without one, it is in memory and outlives `restart`."""

    def __init__(self, folder, config="", plugins=None, events=(), on_disk=False):
        self.now = START
        self.clock_step = 0
        """How much of `now` is due to steps of the wall clock."""
        self._folder = folder
        self._registry = registry_with(plugins, events)
        self.codec = Codec(self._registry.events)
        path = str(folder / "journal.sqlite") if on_disk else ":memory:"
        self.journal = Journal(path, 1_000_000, lambda count: None)
        self._start(config)

    def _processors_of(self, config):
        self._config = config
        path = self._folder / "rig.yaml"
        path.write_text(config)
        return load_config(path, self._registry).of_role("processor")

    def _start(self, config):
        processors = self._processors_of(config)
        self.monitor = Monitor("lab", "hub")
        self.services = Services.of(self.journal, self._registry, self.monitor)
        self._pipeline = Pipeline(processors, self.services)
        self._page = Page()
        self._shown = {}

    def restart(self, config=None):
        """Lose all but the journal, as kill -9 would."""
        self._pipeline.close()
        self._start(self._config if config is None else config)

    def reload(self, config):
        self._pipeline.use(self._processors_of(config), on_an_agent=False)

    def close(self):
        self._pipeline.close()
        self.journal.close()

    def publish(self, event, cluster="lab", node="n1", source="test", ttl=90.0, key=""):
        envelope = replace(
            EnvelopeFactory(node).stamp(event, cluster, source, ttl, key), time=self.now
        )
        self.accept(envelope)
        return envelope

    def accept(self, envelope):
        self._pipeline.accept(
            self.codec.decode(self.codec.encode(envelope)), self.now - self.clock_step
        )

    def withdraw(self, envelope):
        self.publish(
            Withdrawal(), envelope.cluster, envelope.node, envelope.source, 0, envelope.key
        )

    def tick(self, *events, after=1.0, failing=(), **where):
        """Let time pass, publish `events`, run the processors, and return the page."""
        self.now += after
        for event in events:
            self.publish(event, **where)
        self.output = self._pipeline.tick(self.now, self.now - self.clock_step)
        self.changed = self.output.tables
        assert not self._page.update(self.changed)
        self._shown |= {table.key: table for table in self.changed}
        self._shown = {key: table for key, table in self._shown.items() if table.rows}
        assert {table.key: table for table in self._pipeline.tables()} == self._shown
        errors = {each.name: each.error for each in self.monitor.health().plugins if each.error}
        assert errors.keys() == set(failing), errors
        return Samples(b"".join(self._page.blocks().values()))

    def facts(self, kind=object):
        stored = [self.codec.decode(it).event for _, it in self.journal.facts_after(0, -1)]
        return [fact for fact in stored if isinstance(fact, kind)]


class PluginBench:
    """One collector or sink, opened and called directly."""

    def __init__(self, plugin, snapshots=(), state=None, **settings):
        self.drops = Counter()
        self.published = []
        self.snapshots = list(snapshots)
        self.log_readers = {}
        """By collector's name. What the plugin offers is under `test`."""
        self.context = CollectorContext(
            name="test",
            cluster="lab",
            node="n1",
            log=logging.getLogger("jobbus.test"),
            dropped=lambda reason, count=1: self.drops.update({reason: count}),
            publish=self.published.append,
            latest=lambda kind: [it for it in self.snapshots if isinstance(it.event, kind)],
            state=state or SavedState(lambda name: {}, None),
            cgroup_layouts=SCHEDULER_LAYOUTS,
            offer_logs=lambda reader: self.log_readers.update(test=reader),
            log_reader=self.log_readers.get,
        )
        self.plugin = plugin(plugin.settings_type()(**settings), self.context)
        self.plugin.open()

    def collect(self):
        """Poll once, and return the events by their type."""
        return {type(event): event for event in self.collect_all()}

    def collect_until_failure(self):
        """Poll once. Return what it yielded, by type, and its error's message or an empty one."""
        self.context.deadline = Deadline(self.plugin.settings.timeout)
        events = {}
        try:
            for event in self.plugin.collect():
                events[type(event)] = event
        except PluginError as error:
            return events, str(error)
        return events, ""

    def collect_all(self):
        self.context.deadline = Deadline(self.plugin.settings.timeout)
        return list(self.plugin.collect())

    def close(self):
        self.plugin.close()
