"""Tokens, from a setting or a file, kept out of messages."""

import re
import threading
from collections import OrderedDict
from os.path import commonprefix
from pathlib import Path
from typing import Self

from jobbus.plugin.errors import PluginError

REDACTED = "<secret>"

_SHORT = 8
"""A shorter secret is found inside ordinary words too, so it is replaced only as a whole word."""
_PART = 16
"""A message may quote only the start or the end of a secret. This much is taken for one."""
_REMEMBERED = 1000
_URL_LOGIN = re.compile(r"(?<=://)[^\s/@]++(?=@)")

_known: OrderedDict[str, None] = OrderedDict()
_known_lock = threading.Lock()


class Secret(str):
    """A value that `repr` does not show, and that is taken out of logs and of errors' messages."""

    def __new__(cls, text: str = "") -> Self:
        if bare := text.strip():
            with _known_lock:
                _known[bare] = None
                _known.move_to_end(bare)
                if len(_known) > _REMEMBERED:
                    _known.popitem(last=False)
        return super().__new__(cls, text)

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(text)

    def __repr__(self) -> str:
        return REDACTED


def redact(text: str) -> str:
    """A server may quote the token that it refuses, and a plugin may pass that on."""
    with _known_lock:
        known = sorted(_known, key=len, reverse=True)
    spellings = list(dict.fromkeys(it for secret in known for it in (secret, repr(secret)[1:-1])))
    for secret in spellings:
        if len(secret) >= _SHORT:
            text = text.replace(secret, REDACTED)
    for secret in spellings:
        if len(secret) < _SHORT:
            text = re.sub(rf"(?<![^\W_]|<){re.escape(secret)}(?![^\W_])", REDACTED, text)
        elif len(secret) > _PART:
            text = _without_starts(secret, text, REDACTED)
            text = _without_starts(secret[::-1], text[::-1], REDACTED[::-1])[::-1]
    return _URL_LOGIN.sub(REDACTED, text)


def _without_starts(secret: str, text: str, replacement: str) -> str:
    at = 0
    while (at := text.find(secret[:_PART], at)) >= 0:
        quoted = commonprefix([secret, text[at : at + len(secret)]])  # noqa: RUF071 - not paths
        text = text[:at] + replacement + text[at + len(quoted) :]
        at += len(replacement)
    return text


def read_token(token: str | None, token_file: Path | None, what: str = "token") -> Secret | None:
    """Return the file's token if there is one. Call this at each use, so that it can be rotated."""
    if token_file:
        try:
            token = token_file.read_text(encoding="utf-8-sig", errors="replace").strip()
        except OSError as error:
            raise PluginError(f"cannot read the {what} in {token_file}: {error.strerror}") from None
        if not token:
            raise PluginError(f"{token_file} is empty, and should hold a {what}")
    token = (token or "").strip()
    if not (token.isascii() and token.isprintable()):
        raise PluginError(f"the {what} in {token_file or 'the settings'} is not one line of ASCII")
    return Secret(token) or None
