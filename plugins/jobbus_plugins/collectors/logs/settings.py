"""The settings of the `logs` collector."""

import os
import posixpath
from string import Formatter
from typing import Annotated, Literal

from msgspec import Meta

from jobbus.model import Job
from jobbus.plugin import CollectorSettings, doc, matches_any
from jobbus_plugins.common.scanner import Pattern

_PLACEHOLDERS = ("id", "native_id", "name", "user")


class LogsSettings(CollectorSettings, frozen=True, kw_only=True):
    users: Annotated[
        tuple[str, ...] | Literal["self"],
        doc("Follow only these users' jobs: patterns, or `self` for the daemon's own user."),
    ] = ()
    accounts: Annotated[tuple[str, ...], doc("And only those of these accounts: patterns.")] = ()
    names: Annotated[tuple[str, ...], doc("And only these job names or templates: patterns.")] = ()
    patterns: Annotated[tuple[Pattern, ...], doc("More forms of progress to look for.")] = ()
    tail_bytes: Annotated[
        int, Meta(ge=1024, le=16 << 20), doc("The most that a poll reads of one stream.")
    ] = 65536
    progress_file: Annotated[
        str | None,
        doc("A file with `N/M` on its last line, such as `progress-{id}`, in the job's folder."),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for _, name, form, conversion in Formatter().parse(self.progress_file or ""):
            if name is not None and (name not in _PLACEHOLDERS or form or conversion):
                known = ", ".join(f"{{{each}}}" for each in _PLACEHOLDERS)
                raise ValueError(f"the placeholders of `progress_file` are just {known}")

    def selects(self, job: Job) -> bool:
        users = ("self",) if self.users == "self" else self.users
        is_own = "self" in users and job.uid == os.geteuid()
        return (
            (not users or is_own or matches_any(job.user, users))
            and (not self.accounts or matches_any(job.account, self.accounts))
            and (
                not self.names
                or any(matches_any(name, self.names) for name in (job.name, job.template) if name)
            )
        )

    def patterns_for(self, job: Job) -> tuple[Pattern, ...]:
        return tuple(each for each in self.patterns if each.applies_to(job.name, job.template))

    def progress_path(self, job: Job) -> str | None:
        if not self.progress_file or job.uid is None:
            return None
        name = self.progress_file.format_map({each: getattr(job, each) for each in _PLACEHOLDERS})
        path = posixpath.join(job.work_dir, name)
        return path if path.startswith("/") else None
