"""CURVE keys as text that is safe in YAML and in a shell, and the file of those allowed."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self, cast, get_args

import zmq
from zmq.utils import z85

from jobbus.plugin import PluginError

KeyRole = Literal["node", "poller"]

_KEY = re.compile(r"jobbus-(public|secret)-([0-9a-f]{64})")


@dataclass(frozen=True)
class PublicKey:
    raw: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _KEY.fullmatch(text.strip())
        if match and match[1] == "secret":
            raise ValueError("this is a secret key; give the public one, from its .pub file")
        if not match:
            raise ValueError("expected a public key from `jobbus keygen`: jobbus-public-...")
        return cls(bytes.fromhex(match[2]))

    def __str__(self) -> str:
        return f"jobbus-public-{self.raw.hex()}"


@dataclass(frozen=True)
class KeyPair:
    """A daemon's CURVE keys."""

    secret: bytes = field(repr=False)

    @classmethod
    def generate(cls) -> Self:
        return cls(z85.decode(zmq.curve_keypair()[1]))

    @classmethod
    def load(cls, path: Path) -> Self:
        match = _KEY.fullmatch(_read(path).strip())
        if not match or match[1] != "secret":
            raise PluginError(f"{path} does not hold a secret key from `jobbus keygen`")
        return cls(bytes.fromhex(match[2]))

    @property
    def public(self) -> PublicKey:
        return PublicKey(z85.decode(zmq.curve_public(z85.encode(self.secret))))

    @property
    def secret_text(self) -> str:
        return f"jobbus-secret-{self.secret.hex()}"


def read_allowed(path: Path) -> tuple[dict[PublicKey, KeyRole], list[str]]:
    """Return the keys, and what is wrong with the other lines. Each is `ROLE KEY [comment]`."""
    allowed: dict[PublicKey, KeyRole] = {}
    problems = []
    for number, line in enumerate(_read(path).splitlines(), 1):
        words = line.partition("#")[0].split()
        try:
            if words and (len(words) < 2 or words[0] not in get_args(KeyRole)):
                raise ValueError("expected `node KEY` or `poller KEY`")
            if (
                words
                and allowed.setdefault(PublicKey.parse(words[1]), cast(KeyRole, words[0]))
                != words[0]
            ):
                raise ValueError("the key is on an earlier line, with the other role")
        except ValueError as error:
            problems.append(f"{path}:{number}: {error}")
    return allowed, problems


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        remedy = f". Give it to this account: chown {os.getuid()} {path}"
        remedy *= isinstance(error, PermissionError)
        raise PluginError(f"cannot read {path}: {error.strerror}{remedy}") from None
