"""Tokens, from a setting or a file, kept out of messages."""

import re
import threading
from collections import OrderedDict
from pathlib import Path
from typing import Self

from jobbus.plugin.errors import PluginError

REDACTED = "<secret>"

_SHORTEST_REDACTED = 8
"""Anything shorter is found in ordinary words too."""
_REMEMBERED = 1000
_URL_LOGIN = re.compile(r"(?<=://)[^\s/@]{1,512}(?=@)")

_known: OrderedDict[str, None] = OrderedDict()
_known_lock = threading.Lock()


class Secret(str):
    """A value that `repr` does not show, and that is taken out of logs and of errors' messages."""

    def __new__(cls, text: str = "") -> Self:
        if len(bare := text.strip()) >= _SHORTEST_REDACTED:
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
    for secret in known:
        text = text.replace(secret, REDACTED).replace(repr(secret)[1:-1], REDACTED)
    return _URL_LOGIN.sub(REDACTED, text)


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
