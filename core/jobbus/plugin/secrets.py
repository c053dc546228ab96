"""Tokens, from a setting or a file, kept out of messages."""

from pathlib import Path
from typing import Self

from jobbus.plugin.errors import PluginError


class Secret(str):
    """A setting that `repr`, and so a log of the settings, does not show."""

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(text)

    def __repr__(self) -> str:
        return "<secret>"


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
