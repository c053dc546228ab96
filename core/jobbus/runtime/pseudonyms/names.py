"""What stands in for a name: a keyed hash, so that equal names stay equal and none is guessed."""

import hashlib
import hmac
import os
import re
import secrets
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path

from jobbus.config import DaemonSettings
from jobbus.model.names import GENERIC_JOB_NAMES, WHOLE_JOB_METER
from jobbus.plugin import NameKind, PluginError, matches_any, read_token

KEY_FILE = "hide.key"

_SHORTEST_KEY = 16
_PSEUDONYM = re.compile(r"[a-z]+-[0-9a-f]{12}")
_LAUNCH = re.compile(r"(/dispatch-|/periodic-[0-9]+)")
"""How a Nomad child's id joins its parent's, which the `nomad` profile reads."""
_CACHED = 1 << 14


def load_key(settings: DaemonSettings, keep: bool) -> str:
    path = settings.hide_key_file or settings.state_path / KEY_FILE
    if not (settings.hide_key_file or os.access(path, os.F_OK)):
        if not keep:
            return secrets.token_hex()
        _make_key(path)
    key = read_token(None, path, "key") or ""
    if len(key) < _SHORTEST_KEY:
        raise PluginError(f"the key in {path} is too short: make one with `openssl rand -hex 32`")
    return key


def _make_key(path: Path) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_SYNC, 0o600)
        with os.fdopen(descriptor, "w") as file:
            file.write(f"{secrets.token_hex()}\n")
    except OSError as error:
        raise PluginError(f"cannot write {path}: {error.strerror}") from None


class Pseudonyms:
    """Makes the pseudonym of each kind of name.

    Each method returns its argument if that kind is not hidden, or is a pseudonym already.
    """

    def __init__(self, key: str, hidden: Collection[NameKind]) -> None:
        self._key = key.encode()
        self.hides_jobs, self.hides_users = "job_names" in hidden, "users" in hidden
        self.of = lru_cache(_CACHED)(self._of)
        self.job_name = lru_cache(_CACHED)(self._job_name)
        self.fingerprint = self.of("hidden", " ".join(sorted(set(hidden))))

    def user(self, name: str) -> str:
        return self.of("user", name) if self.hides_users else name

    def job(self, name: str) -> str:
        if not (name and self.hides_jobs):
            return name
        parts = _LAUNCH.split(name)
        parts[::2] = [self.of("job", part) for part in parts[::2]]
        return "".join(parts)

    def job_id(self, job_id: str) -> str:
        """Of `namespace/name`, hide the name. Other ids are numbers that a scheduler chose."""
        namespace, slash, name = job_id.partition("/")
        return f"{namespace}/{self.job(name)}" if slash else job_id

    def native_id(self, native_id: str) -> str:
        return native_id if native_id.isdigit() else self.job(native_id)

    def meter(self, name: str) -> str:
        """A slash marks a meter of only a part of the job, so it stays."""
        if not self.hides_jobs or name == WHOLE_JOB_METER:
            return name
        return "/".join(self.of("meter", part) for part in name.split("/"))

    def _job_name(self, name: str) -> str:
        """Under a pseudonym, all the jobs called `bash` would be taken for runs of one thing."""
        return "" if self.hides_jobs and matches_any(name, GENERIC_JOB_NAMES) else self.job(name)

    def _of(self, kind: str, name: str) -> str:
        if not name or (name.startswith(f"{kind}-") and _PSEUDONYM.fullmatch(name)):
            return name
        digest = hmac.digest(self._key, f"{kind} {name}".encode(), hashlib.sha256)
        return f"{kind}-{digest[:6].hex()}"
