"""The `compat` processor."""

from collections.abc import Iterator

from jobbus.model import SchedulerSnapshot, Snapshot, Table
from jobbus.plugin import Processor, Register, Tick, hookimpl
from jobbus_plugins.processors.compat.gflow import Gflow
from jobbus_plugins.processors.compat.nomad import Nomad
from jobbus_plugins.processors.compat.overbrainer import Overbrainer
from jobbus_plugins.processors.compat.profile import CompatSettings, Profile, View, is_of
from jobbus_plugins.processors.compat.slurm import SlurmExporter

_PROFILES: dict[str, type[Profile]] = {
    "nomad": Nomad,
    "slurm_exporter": SlurmExporter,
    "gflow": Gflow,
    "overbrainer": Overbrainer,
}


class Compat(Processor):
    """Adds the metric names of older exporters, for the dashboards that use them."""

    inputs = (Snapshot, Table)
    families = tuple(family for profile in _PROFILES.values() for family in profile.families)
    order = 450
    settings: CompatSettings

    def open(self) -> None:
        self._profiles: dict[str, Profile] = {
            name: _PROFILES[name](self.settings) for name in self.settings.profiles
        }
        self._clusters: dict[str, str] = {}

    def process(self, tick: Tick) -> Iterator[Table]:
        chosen = self.settings.cluster
        seen = {each.cluster for each in tick.latest(SchedulerSnapshot)} if chosen else set()
        if seen and chosen not in seen:
            others = ", ".join(sorted(seen))
            self.context.log.warning(
                "nothing is known of the cluster %s, only of %s", chosen, others
            )
        for name, profile in self._profiles.items():
            cluster = chosen or self._cluster_of(name, tick)
            yield from profile.tables(View(tick, cluster, profile.scheduler))

    def _cluster_of(self, profile: str, tick: Tick) -> str:
        """Keep to the first, so that one cluster's outage does not show another's figures."""
        scheduler = self._profiles[profile].scheduler
        seen = {each.cluster for each in tick.changed(SchedulerSnapshot) if is_of(each, scheduler)}
        if seen:
            first = self.context.cluster if self.context.cluster in seen else min(seen)
            for other in seen - {self._clusters.setdefault(profile, first)}:
                self.context.log.warning(
                    "the %s profile shows the cluster %s, and not %s; choose one with `cluster`",
                    profile,
                    self._clusters[profile],
                    other,
                )
        return self._clusters.get(profile, "")


@hookimpl
def register_plugins(register: Register) -> None:
    register("compat", Compat)
