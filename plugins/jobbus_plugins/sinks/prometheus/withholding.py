"""The rows that a viewer who is no admin may see: totals, what is public, and their own."""

from collections.abc import Container, Iterable, Mapping
from functools import cache
from itertools import compress

from jobbus.model import JOB_LABELS, Row, Table
from jobbus.model.metrics import Subject
from jobbus.model.privacy import Privacy, Viewer

_USER_LABELS = ("user", "user_name")
_NAMING_LABELS = frozenset([*_USER_LABELS, "account", "job_name"])


def narrow(
    tables: Mapping[str, Iterable[Table]],
    viewer: Viewer,
    privacy: Privacy,
    public_progress: Iterable[Row],
) -> tuple[dict[str, list[Table]], dict[Subject, int]]:
    """Return what is left of each family that loses rows, and how many went, by subject."""
    own = privacy.jobs_of(viewer)
    with_progress = own | {it for it in public_progress if privacy.shows_jobs(it[0], it[1], False)}
    narrowed: dict[str, list[Table]] = {}
    withheld: dict[Subject, int] = {}
    for name, its_tables in tables.items():
        left: list[Table] = []
        for table in its_tables:
            if subject := table.family.subject:
                shown = with_progress if subject == "progress" else own
                keep = _visible(table, subject, viewer, privacy, shown)
                if lost := len(keep) - sum(keep):
                    withheld[subject] = withheld.get(subject, 0) + lost
                    narrowed[name] = left
                    table = table.family.table(compress(table.items(), keep), table.origin)
            left.append(table)
    return narrowed, withheld


def _visible(
    table: Table, subject: Subject, viewer: Viewer, privacy: Privacy, own: Container[Row]
) -> list[bool]:
    named = not _NAMING_LABELS.isdisjoint(table.family.labels)

    @cache
    def is_public(cluster: str, scheduler: str) -> bool:
        cluster = cluster or table.origin.cluster
        if subject == "jobs":
            return privacy.shows_jobs(cluster, scheduler, named)
        return not privacy.is_private(subject, cluster, scheduler)

    if table.family.scope == "job":
        return [is_public(row[0], row[1]) or row[:3] in own for row in table.rows]
    visible = []
    for labels in (dict(zip(table.family.labels, row, strict=True)) for row in table.rows):
        key = tuple(labels.get(it, "") for it in JOB_LABELS)
        is_own = key in own or any(viewer.owns(labels.get(it, "")) for it in _USER_LABELS)
        visible.append(is_own or is_public(*key[:2]))
    return visible
