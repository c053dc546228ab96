"""The `bus` section."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from msgspec import Meta

from jobbus.plugin import Address, Duration, Settings, doc
from jobbus.transport.keys import PublicKey

GATHER_SECONDS = 0.1
"""A hub's pause between reads: messages taken together cost half as much as one at a time."""

_Mebibytes = Annotated[int, Meta(ge=1, le=1024)]


@dataclass(frozen=True)
class Endpoint:
    """`tcp://host:port`."""

    address: Address

    @classmethod
    def parse(cls, text: str) -> Self:
        if not text.startswith("tcp://"):
            raise ValueError(f"expected tcp://host:port such as tcp://127.0.0.1:9781, got {text!r}")
        return cls(Address.parse(text.removeprefix("tcp://").replace("*:", "0.0.0.0:")))

    def __str__(self) -> str:
        return f"tcp://{self.address}"


class HubAddress(Settings, frozen=True, kw_only=True):
    address: Annotated[Endpoint, doc("Where the hub listens.")]
    hub_key: Annotated[PublicKey | None, doc("Its public key, if not `bus.hub_key`.")] = None


class BusSettings(Settings, frozen=True, kw_only=True):
    listen: Annotated[Endpoint | None, doc("Makes this daemon a hub.")] = None
    connect: Annotated[
        tuple[Endpoint | HubAddress, ...],
        doc("Makes it an agent of these hubs. Each is an endpoint, or `{address, hub_key}`."),
    ] = ()
    key_file: Annotated[Path | None, doc("Its own secret key, from `jobbus keygen`.")] = None
    hub_key: Annotated[PublicKey | None, doc("For an agent: its hubs' public key.")] = None
    allow_file: Annotated[
        Path | None, doc("For a hub: the agents' public keys. It is read again when it changes.")
    ] = None
    admins: Annotated[
        tuple[str, ...],
        doc("With no keys: accounts on this host to trust, besides root and its own."),
    ] = ()
    insecure: Annotated[bool, doc("Do without keys off loopback too, and trust everyone.")] = False
    timeout: Annotated[
        Duration, doc("An agent that has had no answer for this long connects again.")
    ] = Duration(15)
    max_node_message_mib: Annotated[
        _Mebibytes, doc("What a hub takes from a node in one message, and in ten seconds.")
    ] = 16
    max_poller_message_mib: Annotated[_Mebibytes, doc("The same for a poller.")] = 256

    def __post_init__(self) -> None:
        hubs = self.hubs
        if len({hub.address for hub in hubs}) < len(hubs):
            raise ValueError("`connect` names one hub twice")
        if self.allow_file and not self.listen:
            raise ValueError("`allow_file` is for a hub, which needs `listen`")
        if self.key_file:
            if self.listen and not self.allow_file:
                raise ValueError(
                    "a hub with a `key_file` needs an `allow_file` of its agents' keys"
                )
            if unknown := [hub.address for hub in hubs if not hub.hub_key]:
                raise ValueError(f"`hub_key` must give the public key of {unknown[0]}")
        elif self.allow_file or any(hub.hub_key for hub in hubs):
            raise ValueError("`key_file` is missing: make one with `jobbus keygen`")
        elif not self.insecure:
            for endpoint in [self.listen, *(hub.address for hub in hubs)]:
                if endpoint and not endpoint.address.on_loopback:
                    raise ValueError(
                        f"{endpoint} is not on loopback, so it needs keys: see `jobbus keygen`. "
                        "On a network that you trust, `insecure: true` does without"
                    )

    @property
    def checks_accounts(self) -> bool:
        """Whether a peer is known by its account on this host."""
        return not (self.key_file or self.insecure)

    @property
    def hubs(self) -> list[HubAddress]:
        given = [
            it if isinstance(it, HubAddress) else HubAddress(address=it) for it in self.connect
        ]
        return [HubAddress(address=it.address, hub_key=it.hub_key or self.hub_key) for it in given]
