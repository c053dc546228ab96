"""The three roles of a plugin. Each is a settings class and one method."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, get_type_hints

from jobbus.model import Envelope, Event, Fact, Family, Result, Snapshot, Table
from jobbus.model.health import Role
from jobbus.model.privacy import Privacy
from jobbus.plugin.context import CollectorContext, Context
from jobbus.plugin.settings import CollectorSettings, ProcessorSettings, Settings, SinkSettings
from jobbus.plugin.tick import Tick


class Plugin:
    """What the three roles share. jobbus calls a plugin from one thread, with deadlines."""

    role: ClassVar[Role]
    families: ClassVar[tuple[Family, ...]] = ()
    """The metrics that it makes, for the reference page."""

    settings: Settings
    """Annotate this with a subclass to give the plugin settings of its own."""
    context: Context

    def __init__(self, settings: Settings, context: Context) -> None:
        self.settings = settings
        self.context = context

    @classmethod
    def settings_type(cls) -> type[Settings]:
        annotated: type[Settings] = get_type_hints(cls)["settings"]
        return annotated

    @classmethod
    def detect(cls) -> str | None:
        """Say what was found here, if the plugin should run when there is no configuration."""
        return None

    def open(self) -> None:
        """Prepare for the first call. If this raises, it is tried again later on a new instance."""

    def close(self) -> None:
        """Release what `open` took."""


class Collector(Plugin, ABC):
    """Reads a source at each `interval`, and yields snapshots and facts."""

    role: ClassVar[Role] = "collector"
    reports_rates: ClassVar[bool] = False
    """Whether some figures need two polls, so that `jobbus once` makes two."""

    measures: ClassVar[Literal["", "host", "cgroups", "gpus"]] = ""
    """What it measures of its own node, if anything. `jobbus exec` runs those of GPUs."""

    settings: CollectorSettings
    context: CollectorContext

    @classmethod
    def settings_for_user(cls, user: str) -> dict[str, Any]:
        """Give the settings that ask for one user's jobs alone, for `top` with no daemon."""
        return {}

    @abstractmethod
    def collect(self) -> Iterable[Event]:
        """Poll once.

        A poll that succeeds replaces the previous one: snapshots that it omits are withdrawn.
        If it raises, what it had yielded is published and the rest is served until its TTL
        expires, unless it had yielded `Standby`: then the rest is withdrawn all the same.
        """


class Processor(Plugin, ABC):
    """Derives tables, facts and results from events, whenever one of its `inputs` changes."""

    role: ClassVar[Role] = "processor"
    inputs: ClassVar[tuple[type[Event | Table | Result], ...]] = ()
    """It runs at the first tick, and then whenever one of these has changed."""
    order: ClassVar[int] = 500
    """Lower runs first, and what it yields is input to the rest. The built-in ones are `lifecycle`
    100, `utilization` 300, `progress` 350, `metrics` 400 and `cardinality` 900."""
    always_on: ClassVar[bool] = False
    """Whether it runs with no entry in the configuration."""
    beside_collectors: ClassVar[bool] = False
    """Whether it runs on an agent too, and its facts go to the hubs. It skips what is relayed."""
    rewrites_tables: ClassVar[bool] = False
    """Whether a table of its own replaces the earlier one of that key, until that one changes."""
    flags: ClassVar[tuple[str, ...]] = ()
    """Those that it can raise, so that users can filter by one before any job has it."""

    settings: ProcessorSettings

    @abstractmethod
    def process(self, tick: Tick) -> Iterable[Table | Fact | Result]:
        """Derive tables, facts and results, with no I/O and no clock.

        Attributes are only caches; what must last goes in `tick.state`. After a failure the
        runtime discards the instance, and shows a new one every live input as changed.
        """


@dataclass(frozen=True, kw_only=True)
class Batch:
    """What has changed since a sink's last successful write. It is shared, so change none of it."""

    tables: Sequence[Table] = ()
    """The newest of each key. An empty one withdraws the last."""
    results: Sequence[Result] = ()
    """Likewise."""
    facts: Sequence[Envelope[Fact]] = ()
    fact_numbers: Sequence[int] = ()
    """Each fact's place in the journal. They rise, across restarts too."""
    snapshots: Sequence[Envelope[Snapshot]] = ()
    gone: Sequence[str] = ()
    """The keys of snapshots that have expired or been withdrawn."""
    time: float | None = None
    """That of the newest tick in it, if any. In a replay it is the recording's."""
    ready: bool = True
    """False until every collector has finished a poll, well or badly, and `recalls` is met."""
    standing_by: frozenset[str] = frozenset()
    """Clusters that a collector has left to another daemon, which may send the same series."""
    privacy: Privacy = field(default_factory=Privacy)
    """What is not for everyone. It is for the built-in listeners, and no part of the API."""
    flags: frozenset[str] = frozenset()
    """Those that the running processors declare."""
    last: bool = False
    """The daemon is stopping, so whatever the sink has held back must go now."""


class Sink(Plugin, ABC):
    """Sends or serves tables, facts, snapshots or results."""

    role: ClassVar[Role] = "sink"
    listens: ClassVar[bool] = False
    """Whether it waits to be asked, and so is of no use to `jobbus once --send`."""
    recalls: ClassVar[int] = 0
    """How many facts that it has already taken come again when it starts, to refill its memory."""
    holds_back: ClassVar[bool] = False
    """Whether it spreads its output over writes. Shutdown then allows the last its `timeout`."""
    reads_history: ClassVar[bool] = False
    """It is for the built-in sinks, and no part of the API."""
    keeps_history: ClassVar[bool] = False
    """It too is no part of the API."""
    replays: ClassVar[bool] = True
    """Whether `jobbus replay --send` drives it. Turn it off for one that reaches people."""

    settings: SinkSettings

    @classmethod
    def targets(cls, settings: SinkSettings) -> Mapping[str, SinkSettings]:
        """Split it into sinks that fail on their own, each named `NAME.KEY`. By default, none."""
        return {}

    @classmethod
    def inputs(cls, settings: SinkSettings) -> tuple[type[Event | Table | Result], ...]:
        """Name what it takes: `Table`, and any types of fact, snapshot or result."""
        return (Table,)

    @abstractmethod
    def write(self, batch: Batch) -> None:
        """Take a batch. One comes every second or so, empty if nothing has changed.

        If this raises, the same facts and the newest tables and snapshots come again.
        """
