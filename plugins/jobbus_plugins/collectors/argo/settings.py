"""The collector's settings."""

import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from jobbus.plugin import ClientTls, CollectorSettings, Duration, Secret, Url, doc

_NAMESPACE = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_NAME = r"[a-z0-9](?:[-.a-z0-9]{0,251}[a-z0-9])?"


class ArgoSettings(CollectorSettings, frozen=True, kw_only=True):
    timeout: Annotated[
        Duration, doc("For a whole poll, and for each page that the Kubernetes API lists.")
    ] = Duration(8)
    server: Annotated[Url | None, doc("Argo Server. Default: use the Kubernetes API.")] = None
    tls: Annotated[ClientTls | None, doc("For an `https` `server`.")] = None
    namespaces: Annotated[tuple[str, ...], doc("Whose workflows to read. Default: all.")] = ()
    kubeconfig: Annotated[
        Path | None,
        doc("Default: `KUBECONFIG`, the pod's service account, or else `~/.kube/config`."),
    ] = None
    context: Annotated[str | None, doc("Default: the kubeconfig's current one.")] = None
    token: Annotated[
        Secret | None, doc("A bearer token: for `server`, or else for the Kubernetes API.")
    ] = None
    token_file: Annotated[Path | None, doc("A file that holds it, read at each use.")] = None
    pods: Annotated[
        bool | None,
        doc("Watch workflows' pods, for what they hold. Default: yes, unless `server` is set."),
    ] = None
    lease: Annotated[
        str | None, doc("`namespace/name` of a Lease: publish only while holding it.")
    ] = None
    weight_parameter: Annotated[
        str | None, doc("The input parameter that says [how much a step weighs](argo.md#weights).")
    ] = None
    page_size: Annotated[
        int,
        Meta(ge=1, le=100_000),
        doc("Objects in one reply. With `server`: how many ended workflows a poll asks for."),
    ] = 200

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.token and self.token_file:
            raise ValueError("give `token` or `token_file`, not both")
        if self.tls and not (self.server or "").startswith("https:"):
            raise ValueError("`tls` needs a `server` that starts with https://")
        for namespace in self.namespaces:
            if not re.fullmatch(_NAMESPACE, namespace):
                raise ValueError(f"{namespace!r} is no namespace; for all, leave `namespaces` out")
        if self.lease is not None and not re.fullmatch(f"{_NAMESPACE}/{_NAME}", self.lease):
            raise ValueError(f"`lease` must be namespace/name, got {self.lease!r}")
        if (self.kubeconfig or self.context) and not self.uses_kubernetes:
            raise ValueError("with `server`, a kubeconfig serves only `pods` and `lease`")

    def claims(self) -> tuple[str, ...]:
        return ("jobs",)

    @property
    def watches_pods(self) -> bool:
        return not self.server if self.pods is None else self.pods

    @property
    def uses_kubernetes(self) -> bool:
        return bool(not self.server or self.pods or self.lease)

    @property
    def scopes(self) -> tuple[str, ...]:
        """The namespaces to ask for, where an empty one means all."""
        return tuple(dict.fromkeys(self.namespaces)) or ("",)
