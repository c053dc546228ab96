"""Asking Slurm through its command-line tools."""

import os
import re
import secrets
import shlex
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from jobbus.model import FairShare, SchedulerStats
from jobbus.plugin import (
    CollectorContext,
    CommandError,
    Deadline,
    PluginError,
    Secret,
    run_command,
    stream_command,
)
from jobbus_plugins.collectors.slurm.accounting.rows import COLUMNS, ENDED_STATES
from jobbus_plugins.collectors.slurm.reply import Reader
from jobbus_plugins.collectors.slurm.shares import SSHARE_COLUMNS, OnMalformed, parse_sshare
from jobbus_plugins.collectors.slurm.statistics import parse_sdiag

ResultT = TypeVar("ResultT")

_FILTER_VARIABLES = ("SQUEUE_", "SINFO_", "SCONTROL_", "SACCT_")
_THIS_CLUSTER_ONLY = {"SQUEUE_LOCAL": "1", "SINFO_LOCAL": "1"}
"""Under `fed_display` they would list the whole federation, less any cluster that is down."""
_SACCT_SECONDS = 2.0
_SEES_ALL_JOBS = re.compile(r"AdminLevel=(Operator|Administrator)")


class Commands:
    """Reads Slurm by running its commands."""

    def __init__(
        self, context: CollectorContext, bin_dir: Path | None, env: dict[str, str]
    ) -> None:
        self._context = context
        self._bin_dir = bin_dir
        self._config = ""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_FILTER_VARIABLES)}
        inherited |= _THIS_CLUSTER_ONLY
        # Without SLURM_BITSTR_LEN, a long list of array tasks is cut short.
        self._env = inherited | {"SLURM_BITSTR_LEN": "0", "SLURM_JSON": "compact"} | env
        if "SLURM_JWT" in self._env:
            self._env["SLURM_JWT"] = Secret(self._env["SLURM_JWT"])
        self._cluster = self._env.get("SLURM_CLUSTERS", "")
        if "," in self._cluster or self._cluster.lower() == "all":
            raise PluginError(
                f"SLURM_CLUSTERS is {self._cluster!r}, but a collector reads one cluster: "
                "give each a collector of its own, with `env: {SLURM_CLUSTERS: NAME}`"
            )

    def close(self) -> None:
        """No process outlives its call."""

    def jobs(self, read: Reader[ResultT], states: str = "all", *filters: str) -> ResultT:
        return self._stream(read, "squeue", "--json", "--all", f"--states={states}", *filters)

    def list_jobs(self, read: Reader[None], env: dict[str, str]) -> None:
        self._stream(read, "squeue", "--noheader", "--all", "--states=all", env=env)

    def filters_json(self) -> bool:
        """Whether `squeue --json` can be asked for only some jobs."""
        release = re.match(r"slurm\S* (\d+)\.(\d+)\.(\d+)", self._text("squeue", "--version"))
        return bool(release and tuple(map(int, release.groups())) >= (24, 5, 1))

    def nodes(self, read: Reader[ResultT]) -> ResultT:
        try:
            return self._stream(read, "scontrol", "--all", "show", "nodes", "--json")
        except CommandError as error:
            if "--json'" not in str(error):
                raise
        # Up to 22.05 scontrol has no JSON, and sinfo's lists nodes rather than groups of them.
        return self._stream(read, "sinfo", "--json")

    def statistics(self) -> SchedulerStats:
        # Text, here and for shares: it is the same in every release, and 22.05 has no JSON.
        return parse_sdiag(self._text("sdiag"))

    def shares(self, on_malformed: OnMalformed) -> FairShare:
        options = ["--all", "--noheader", "--parsable2", f"--format={SSHARE_COLUMNS}"]
        if self._cluster:  # sshare alone ignores the variable
            options.append(f"--clusters={self._cluster}")
        text = re.sub(r"\ACLUSTER: .*\n", "", self._text("sshare", *options))
        return parse_sshare(text, on_malformed)

    def has_accounting(self) -> bool:
        """It is known once `private_data` has been asked for."""
        return bool(re.search(r"^AccountingStorageType\s*=.*slurmdbd", self._config, re.MULTILINE))

    def ended_runs(self, since: int, until: int, deadline: Deadline) -> Iterator[list[str]]:
        period = f"--starttime=uts{since}", f"--endtime=uts{until}"
        return self._accounted(deadline, *period, f"--state={','.join(ENDED_STATES)}")

    def runs_of(self, job_id: str) -> Iterator[list[str]]:
        return self._accounted(self._context.deadline, f"--jobs={job_id}")

    def _accounted(self, deadline: Deadline, *filters: str) -> Iterator[list[str]]:
        # No job's name can hold this, and so pass for a row of its own.
        separator, users = f"|{secrets.token_hex(4)}|", self._env.get("SQUEUE_USERS")
        options = ["--duplicates", "--allocations", "--noheader", "--parsable2", *filters]
        options += [f"--delimiter={separator}", f"--format={','.join(COLUMNS)}"]
        options += [f"--user={users}" if users else "--allusers"]
        options += [f"--clusters={self._cluster}" if self._cluster else "--local"]
        env = self._env | {"SLURM_TIME_FORMAT": "%s"}
        lines = run_command([self._path("sacct"), *options], deadline, env).split("\n")
        rows = (line.split(separator) for line in lines)
        return (fields for fields in rows if len(fields) == len(COLUMNS))

    def steps(self, job_ids: list[str]) -> tuple[str, str]:
        """Return each running step's id and start, and then each one's id and use."""
        jobs, env = f"--jobs={','.join(job_ids)}", self._env | {"SLURM_TIME_FORMAT": "%s"}
        deadline = Deadline(self._context.deadline.remaining() / 2)
        starts = [self._path("squeue"), "--steps", "--noheader", "--format=%i|%S"]
        use = [self._path("sstat"), "--allsteps", "--noheader", "--parsable2", "--noconvert", jobs]
        use.append("--format=JobID,TRESUsageInTot")
        return run_command(starts, deadline, env), run_command(use, deadline, env)

    def attempts(self, job_ids: list[str]) -> list[tuple[str, str, str]]:
        """Return the raw id, state and end of each attempt. With no accounting there are none."""
        if not self.has_accounting():
            return []
        options = ["--duplicates", "--allocations", "--noheader", "--parsable2"]
        options += [f"--jobs={','.join(job_ids)}", "--format=JobIDRaw,State,End"]
        # A slurmdbd that is down must not cost the poll.
        deadline = Deadline(min(_SACCT_SECONDS, self._context.deadline.remaining() / 2))
        env = self._env | {"SLURM_TIME_FORMAT": "%s"}
        text = run_command([self._path("sacct"), *options], deadline, env)
        return re.findall(r"^(\d+)\|(\w+)[^|\n]*\|(\w+)$", text, re.MULTILINE)

    def private_data(self) -> frozenset[str]:
        """Return the words of `PrivateData`."""
        self._config = self._text("scontrol", "show", "config")
        setting = re.search(r"^PrivateData\s*=(.*)", self._config, re.MULTILINE)
        return frozenset(re.findall(r"\w+", setting[1].lower() if setting else ""))

    def hides_other_users_jobs(self) -> bool:
        """Under `PrivateData=jobs`: whether this user has no role that lifts it."""
        uid = os.getuid()
        if uid == 0 or re.search(rf"^SlurmUser\s*=.*\({uid}\)", self._config, re.MULTILINE):
            return False
        users = self._text("scontrol", "show", "assoc_mgr", "flags=users").split("UserName=")
        return not any(re.match(rf"\S*\({uid}\)", it) and _SEES_ALL_JOBS.search(it) for it in users)

    def _stream(
        self, read: Reader[ResultT], program: str, *arguments: str, env: Mapping[str, str] = {}
    ) -> ResultT:
        command, env = [self._path(program), *arguments], {**self._env, **env}
        with closing(stream_command(command, self._context.deadline, env)) as blocks:
            try:
                return read(blocks)
            except CommandError:
                raise
            except PluginError as error:
                raise PluginError(f"`{shlex.join(command)}`: {error}") from None

    def _text(self, program: str, *arguments: str) -> str:
        return run_command([self._path(program), *arguments], self._context.deadline, self._env)

    def _path(self, program: str) -> str:
        return str(self._bin_dir / program) if self._bin_dir else program
