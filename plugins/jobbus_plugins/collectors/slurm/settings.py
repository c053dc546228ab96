"""The settings of the `slurm` collector."""

import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import field

from jobbus.plugin import ClientTls, CollectorSettings, Duration, Secret, Url, doc

Part = Literal["jobs", "nodes", "scheduler", "fairshare", "accounting", "steps"]
DEFAULT_PARTS: tuple[Part, ...] = ("jobs", "nodes", "scheduler", "accounting")


class SlurmSettings(CollectorSettings, frozen=True, kw_only=True):
    interval: Annotated[Duration, doc("Each poll is load on slurmctld.")] = Duration(30)
    timeout: Annotated[
        Duration, doc("For a whole poll. Slurm takes 10s to say that its controller is down.")
    ] = Duration(25)
    collect: Annotated[
        tuple[Part, ...],
        doc("[What to ask for](slurm.md#what-it-asks-for)."),
    ] = DEFAULT_PARTS
    format: Annotated[
        Literal["auto", "text", "json"],
        doc("How squeue lists the queue. `auto` is `text` from Slurm 24.05.1, and else `json`."),
    ] = "auto"
    bin_dir: Annotated[Path | None, doc("Where Slurm's commands are. Default: on `PATH`.")] = None
    env: Annotated[
        dict[str, str], doc("Extra variables for the commands, such as `SLURM_CONF`.")
    ] = field(default_factory=dict)

    url: Annotated[
        Url | None, doc("Ask this slurmrestd, and run no commands: `http`, `https` or `unix`.")
    ] = None
    token: Annotated[Secret | None, doc("A JWT for slurmrestd. Default: `SLURM_JWT`.")] = None
    token_file: Annotated[
        Path | None, doc("Holds the JWT, bare or as `scontrol token` prints it. Read at each call.")
    ] = None
    user: Annotated[str | None, doc("Whom to ask as. Default: the user in the token.")] = None
    api_version: Annotated[
        str | None, doc("Such as `v0.0.42`. Default: the newest that both sides know.")
    ] = None
    tls: Annotated[ClientTls, doc("For an `https` URL.")] = ClientTls()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.collect:
            raise ValueError("`collect` is empty, so there is nothing to ask for")
        for name in ("bin_dir", "env"):
            if self.url and getattr(self, name):
                raise ValueError(f"`{name}` is for Slurm's commands, and with `url` none are run")
        if self.url and self.format == "text":
            raise ValueError("`format: text` is for squeue, and slurmrestd has only JSON")
        for name in ("token", "token_file", "user", "api_version"):
            if not self.url and getattr(self, name):
                raise ValueError(f"`{name}` is for slurmrestd, so it needs `url`")
        if self.token and self.token_file:
            raise ValueError("give `token` or `token_file`, not both")
        if self.tls != ClientTls() and not (self.url or "").lower().startswith("https:"):
            raise ValueError("`tls` needs a `url` that starts with https://")
        if self.api_version and not re.fullmatch(r"v0\.0\.[0-9]+", self.api_version):
            raise ValueError(f"`api_version` is written like v0.0.42, not {self.api_version!r}")

    def claims(self) -> tuple[str, ...]:
        return self.collect
