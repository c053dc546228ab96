"""The collector's settings, and the variables that stand in for them."""

import os
from pathlib import Path
from typing import Annotated, Literal, Self

from msgspec import Meta
from msgspec.structs import replace

from jobbus.plugin import ClientTls, CollectorSettings, Duration, PluginError, Secret, Url, doc

ALL_NAMESPACES = "*"

_DEFAULT_ADDRESS = "http://127.0.0.1:4646"


class NomadSettings(CollectorSettings, frozen=True, kw_only=True):
    interval: Annotated[Duration, doc("Each poll lists every job and allocation.")] = Duration(15)
    timeout: Annotated[
        Duration, doc("For a whole poll. Nomad takes 5s to say that it has no leader.")
    ] = Duration(12)
    address: Annotated[
        Url | None, doc(f"An agent's HTTP API. Default: `NOMAD_ADDR`, or `{_DEFAULT_ADDRESS}`.")
    ] = None
    token: Annotated[Secret | None, doc("An ACL token. Default: `NOMAD_TOKEN`.")] = None
    token_file: Annotated[Path | None, doc("A file that holds it, read at each use.")] = None
    tls: Annotated[
        ClientTls | None, doc("For `https`. Defaults: [Nomad's variables](nomad.md#connecting).")
    ] = None
    region: Annotated[str | None, doc("Default: `NOMAD_REGION`, or the agent's own.")] = None
    namespaces: Annotated[
        tuple[str, ...], doc("Whose jobs to read. Default: `NOMAD_NAMESPACE`, or all.")
    ] = ()
    leader_only: Annotated[
        bool, doc("Publish only while the server at `address` is the leader.")
    ] = False
    collect: Annotated[tuple[Literal["jobs", "nodes"], ...], doc("What to publish.")] = (
        "jobs",
        "nodes",
    )
    page_size: Annotated[int, Meta(ge=1, le=100_000), doc("Records in one reply.")] = 2000

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.collect:
            raise ValueError("`collect` is empty, so there is nothing to ask for")
        if self.token and self.token_file:
            raise ValueError("give `token` or `token_file`, not both")
        if self.tls and self.address and not self.address.startswith("https:"):
            raise ValueError("`tls` needs an `address` that starts with https://")

    def claims(self) -> tuple[str, ...]:
        return self.collect

    @property
    def has_credentials(self) -> bool:
        """The right to open a Unix socket is one too."""
        on_socket = (self.address or "").startswith("unix:")
        return bool(self.token or self.token_file or (self.tls and self.tls.cert_file) or on_socket)

    def with_environment(self) -> Self:
        """Fill in what is unset as Nomad's own command would. No namespaces then means all."""
        namespaces = self.namespaces or (_variable("NAMESPACE") or ALL_NAMESPACES,)
        address = self.address or _address()
        if self.tls and not address.startswith("https:"):
            raise PluginError(f"`tls` is set, but the address is {address}")
        return replace(
            self,
            address=address,
            token=self.token or (None if self.token_file else Secret(_variable("TOKEN") or "")),
            tls=_tls(self.tls) if address.startswith("https:") else None,
            region=self.region or _variable("REGION"),
            namespaces=() if ALL_NAMESPACES in namespaces else tuple(dict.fromkeys(namespaces)),
        )


def _variable(name: str) -> str | None:
    return os.environ.get(f"NOMAD_{name}") or None


def _path(name: str) -> Path | None:
    return Path(text) if (text := _variable(name)) else None


def _address() -> Url:
    try:
        return Url.parse(_variable("ADDR") or _DEFAULT_ADDRESS)
    except ValueError as error:
        raise PluginError(f"NOMAD_ADDR: {error}") from None


def _tls(given: ClientTls | None) -> ClientTls:
    skip_verify = (_variable("SKIP_VERIFY") or "").lower() in ("1", "t", "true")
    tls = given or ClientTls(skip_verify=skip_verify)
    return replace(
        tls,
        ca_file=tls.ca_file or _path("CACERT") or _path("CAPATH"),
        cert_file=tls.cert_file or _path("CLIENT_CERT"),
        key_file=tls.key_file or (None if tls.cert_file else _path("CLIENT_KEY")),
        server_name=tls.server_name or _variable("TLS_SERVER_NAME"),
    )
