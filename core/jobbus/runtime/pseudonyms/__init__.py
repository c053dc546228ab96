"""The `hide` setting. Names are replaced as events come in, so nothing later can leak one."""

from typing import Any

from msgspec.structs import replace

from jobbus.config import DaemonSettings
from jobbus.model import Envelope, Fact, Snapshot
from jobbus.runtime.pseudonyms.events import EventMask
from jobbus.runtime.pseudonyms.names import Pseudonyms, load_key
from jobbus.runtime.snapshots import SnapshotStore


class Pseudonymizer:
    """Replaces the names in each event before the pipeline sees it."""

    def __init__(self, settings: DaemonSettings, keep_key: bool) -> None:
        """Without `keep_key`, a key that has to be made lasts only for this run."""
        names = Pseudonyms(load_key(settings, keep_key), settings.hide)
        self.mask = EventMask(names)
        self.fingerprint = names.fingerprint
        self.originals = SnapshotStore()
        """For collectors alone: `logs` and `reports` must know whose a job is."""

    def hide(self, envelope: Envelope[Any], uptime: float) -> Envelope[Any]:
        if isinstance(envelope.event, Snapshot):
            self.originals.put(envelope, uptime)
        elif not isinstance(envelope.event, Fact):
            self.originals.withdraw(envelope)
        event = self.mask.apply(envelope.event)
        return replace(
            envelope, event=event, key=event.id if isinstance(event, Fact) else envelope.key
        )
