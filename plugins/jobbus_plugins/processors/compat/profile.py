"""What every profile is written against."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, TypeVar

from jobbus.model import Envelope, Family, SchedulerSnapshot, Snapshot, Table
from jobbus.plugin import ProcessorSettings, Settings, Tick, doc

SnapshotT = TypeVar("SnapshotT", bound=Snapshot)

MIB = 1 << 20


class NomadNames(Settings, frozen=True, kw_only=True):
    host: Annotated[str | None, doc("The `host` label. Default: the collector's `node`.")] = None
    host_in_key: Annotated[bool, doc("Whether the untagged StatsD key has the host.")] = True
    dispatched: Annotated[bool, doc("Whether dispatched children have series.")] = True


class CompatSettings(ProcessorSettings, frozen=True, kw_only=True):
    profiles: Annotated[
        tuple[Literal["nomad", "slurm_exporter", "gflow", "overbrainer"], ...],
        doc("Whose names to add."),
    ]
    cluster: Annotated[
        str | None, doc("Which cluster they describe. Needed only where there are several.")
    ] = None
    nomad: Annotated[NomadNames, doc("For the `nomad` profile.")] = NomadNames()


@dataclass(frozen=True)
class View:
    """A tick, narrowed to one cluster and perhaps one scheduler: the old names have neither."""

    tick: Tick
    cluster: str
    scheduler: str | None

    def latest(self, kind: type[SnapshotT]) -> list[Envelope[SnapshotT]]:
        return self._narrowed(self.tick.latest(kind))

    def changed(self, kind: type[SnapshotT]) -> list[Envelope[SnapshotT]]:
        return self._narrowed(self.tick.changed(kind))

    def touched(self, *kinds: type[Snapshot]) -> bool:
        """Whether a snapshot of one of these types has changed or gone."""
        return any(self.changed(kind) or self._narrowed(self.tick.gone(kind)) for kind in kinds)

    def _narrowed(self, snapshots: Sequence[Envelope[SnapshotT]]) -> list[Envelope[SnapshotT]]:
        return [it for it in snapshots if it.cluster == self.cluster and is_of(it, self.scheduler)]


def is_of(snapshot: Envelope[Snapshot], scheduler: str | None) -> bool:
    event = snapshot.event
    return not scheduler or (isinstance(event, SchedulerSnapshot) and event.scheduler == scheduler)


class Profile(ABC):
    scheduler: ClassVar[str | None] = None
    """The one scheduler that it describes, if not all."""
    families: ClassVar[tuple[Family, ...]]

    def __init__(self, settings: CompatSettings) -> None:
        self.settings = settings

    @abstractmethod
    def tables(self, view: View) -> Iterator[Table]:
        """Yield the tables that may have changed."""
