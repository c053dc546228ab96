"""The collector's settings."""

from typing import Annotated

from msgspec import Meta

from jobbus.plugin import ClientTls, Secret, Url, doc
from jobbus_plugins.common.kubernetes.settings import KubernetesSettings


class ArgoSettings(KubernetesSettings, frozen=True, kw_only=True):
    server: Annotated[Url | None, doc("Argo Server. Default: use the Kubernetes API.")] = None
    tls: Annotated[ClientTls | None, doc("For an `https` `server`.")] = None
    token: Annotated[
        Secret | None, doc("A bearer token: for `server`, or else for the Kubernetes API.")
    ] = None
    pods: Annotated[
        bool | None,
        doc("Watch workflows' pods, for what they hold. Default: yes, unless `server` is set."),
    ] = None
    weight_parameter: Annotated[
        str | None,
        doc("The input parameter that says [how much a step weighs](kubernetes.md#steps)."),
    ] = None
    page_size: Annotated[
        int,
        Meta(ge=1, le=100_000),
        doc("Objects in one reply. With `server`: how many ended workflows a poll asks for."),
    ] = 200

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tls and not (self.server or "").startswith("https:"):
            raise ValueError("`tls` needs a `server` that starts with https://")
        if (self.kubeconfig or self.context) and not self.uses_kubernetes:
            raise ValueError("with `server`, a kubeconfig serves only `pods` and `lease`")

    @property
    def token_is_for_kubernetes(self) -> bool:
        return not self.server

    @property
    def watches_pods(self) -> bool:
        return not self.server if self.pods is None else self.pods

    @property
    def uses_kubernetes(self) -> bool:
        return bool(not self.server or self.pods or self.lease)
