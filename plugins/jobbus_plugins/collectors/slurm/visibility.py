"""What Slurm's `PrivateData` keeps from its users, and from jobbus itself."""

import logging
import os
import time
from collections.abc import Iterable
from math import inf

from jobbus.model import POLLS_UNTIL_GONE, Job, Node
from jobbus.plugin import PluginError
from jobbus_plugins.collectors.slurm.commands import Commands

_ASSUMED = frozenset(["jobs", "nodes", "usage"])
_SETTING_CHECK_SECONDS = 10
_ROLE_CHECK_SECONDS = 600


class Visibility:
    """Keeps track of what Slurm keeps private.

    Everything is private until Slurm says otherwise, which slurmrestd has no way to do.
    """

    def __init__(self, commands: Commands | None, log: logging.Logger) -> None:
        self.restricted = False
        """Whether jobbus is known to see only its own user's jobs."""
        self._commands = commands
        self._log = log
        self._private_data = _ASSUMED
        self._polls_unexplained: dict[str, int] = {}
        self._setting_checked = self._role_checked = -inf

    def is_private(self, *words: str) -> bool:
        """Whether `PrivateData` has any of these."""
        if self._commands and time.monotonic() > self._setting_checked + _SETTING_CHECK_SECONDS:
            self._setting_checked = time.monotonic()
            try:
                self._private_data = self._commands.private_data()
                self._check_role(self._commands)
            except PluginError as error:
                self._log.warning("cannot tell what PrivateData hides: %s", error)
        return not self._private_data.isdisjoint(words)

    def look_for_hidden_jobs(self, jobs: Iterable[Job], nodes: Iterable[Node]) -> None:
        """slurmrestd does not say what it hides, but a busy node with no job on it shows that."""
        if self._commands:
            return
        listed = {it.node for job in jobs if job.state != "ended" for it in job.placements}
        unexplained = {node.name for node in nodes if node.cpus.allocated} - listed
        self._polls_unexplained = {it: self._polls_unexplained.get(it, 0) + 1 for it in unexplained}
        was_restricted = self.restricted
        self.restricted = any(it >= POLLS_UNTIL_GONE for it in self._polls_unexplained.values())
        if self.restricted and not was_restricted:
            self._log.warning(
                "%s is busy with jobs that slurmrestd does not list. Under PrivateData=jobs, "
                "jobbus's user needs the Operator role",
                min(unexplained),
            )

    def _check_role(self, commands: Commands) -> None:
        if "jobs" not in self._private_data:
            self.restricted, self._role_checked = False, -inf
        elif time.monotonic() > self._role_checked + _ROLE_CHECK_SECONDS:
            self._role_checked = time.monotonic()
            self.restricted = commands.hides_other_users_jobs()
            if self.restricted:
                self._log.warning(
                    "Slurm's PrivateData=jobs hides other users' jobs from uid %d. It needs the "
                    "Operator role: sacctmgr modify user NAME set AdminLevel=Operator",
                    os.getuid(),
                )
