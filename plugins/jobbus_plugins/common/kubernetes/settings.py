"""The settings of every collector that reads the Kubernetes API."""

import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from jobbus.plugin import CollectorSettings, Duration, Secret, doc

_NAMESPACE = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_NAME = r"[a-z0-9](?:[-.a-z0-9]{0,251}[a-z0-9])?"


class KubernetesSettings(CollectorSettings, frozen=True, kw_only=True):
    timeout: Annotated[
        Duration, doc("For a whole poll, and for each page that the Kubernetes API lists.")
    ] = Duration(8)
    namespaces: Annotated[tuple[str, ...], doc("Whose jobs to read. Default: all.")] = ()
    kubeconfig: Annotated[
        Path | None,
        doc("Default: `KUBECONFIG`, the pod's service account, or else `~/.kube/config`."),
    ] = None
    context: Annotated[str | None, doc("Default: the kubeconfig's current one.")] = None
    token: Annotated[Secret | None, doc("A bearer token, in place of the kubeconfig's login.")] = (
        None
    )
    token_file: Annotated[Path | None, doc("A file that holds it, read at each use.")] = None
    lease: Annotated[
        str | None, doc("`namespace/name` of a Lease: publish only while holding it.")
    ] = None
    page_size: Annotated[int, Meta(ge=1, le=100_000), doc("Objects in one reply.")] = 200

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.token and self.token_file:
            raise ValueError("give `token` or `token_file`, not both")
        for namespace in self.namespaces:
            if not re.fullmatch(_NAMESPACE, namespace):
                raise ValueError(f"{namespace!r} is no namespace; for all, leave `namespaces` out")
        if self.lease is not None and not re.fullmatch(f"{_NAMESPACE}/{_NAME}", self.lease):
            raise ValueError(f"`lease` must be namespace/name, got {self.lease!r}")

    def claims(self) -> tuple[str, ...]:
        return ("jobs",)

    @property
    def token_is_for_kubernetes(self) -> bool:
        return True

    @property
    def scopes(self) -> tuple[str, ...]:
        """The namespaces to ask for, where an empty one means all."""
        return tuple(dict.fromkeys(self.namespaces)) or ("",)
