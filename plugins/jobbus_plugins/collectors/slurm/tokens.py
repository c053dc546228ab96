"""Slurm's JSON web tokens. Only slurmctld checks them; jobbus reads whose they are."""

import base64
from datetime import UTC, datetime
from typing import Annotated

import msgspec


class Claims(msgspec.Struct, frozen=True):
    sun: str | None = None
    """Slurm's own claim for the user's name; `username` is that of some identity providers."""
    username: str | None = None
    exp: Annotated[float, msgspec.Meta(ge=0, le=1e11)] | None = None

    @property
    def expiry(self) -> datetime | None:
        return None if self.exp is None else datetime.fromtimestamp(self.exp, UTC)


def read_claims(token: str) -> Claims:
    """Return no claims for a token that is not a JWT, which a proxy may yet accept."""
    try:
        _, payload, _ = token.split(".")
        return msgspec.json.decode(base64.urlsafe_b64decode(payload + "=="), type=Claims)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return Claims()
