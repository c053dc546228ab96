"""Finding the Kubernetes API as kubectl would."""

import base64
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from jobbus.plugin import ClientTls, PluginError, Url
from jobbus_plugins.common.kubernetes.api import Endpoint
from jobbus_plugins.common.kubernetes.credentials import CommandLogin, Login, StoredLogin, read_pem
from jobbus_plugins.common.kubernetes.schema import Record
from jobbus_plugins.common.kubernetes.settings import KubernetesSettings

EntryT = TypeVar("EntryT")

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_UNSUPPORTED = ("proxy-url", "auth-provider", "username", "as")


class _Variable(Struct):
    name: str
    value: str


class _Exec(Record, frozen=True):
    command: str
    api_version: str
    args: list[str] | None = None
    env: list[_Variable] | None = None
    provide_cluster_info: bool = False


class _User(Struct, rename="kebab"):
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    exec: _Exec | None = None


class _Cluster(Struct, rename="kebab"):
    server: str
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    tls_server_name: str | None = None
    insecure_skip_tls_verify: bool = False


class _Context(Struct):
    cluster: str
    user: str = ""


class _File(Struct, rename="kebab"):
    current_context: str | None = None
    contexts: list[dict[str, Any]] | None = None
    clusters: list[dict[str, Any]] | None = None
    users: list[dict[str, Any]] | None = None


def kubernetes_endpoint(settings: KubernetesSettings) -> Endpoint:
    listed = [Path(each) for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]
    paths = [settings.kubeconfig] if settings.kubeconfig else listed
    if not paths and not settings.context and os.environ.get("KUBERNETES_SERVICE_HOST"):
        endpoint = _in_cluster()
    else:
        endpoint = _from_files(paths or [Path.home() / ".kube/config"], settings.context)
    if (settings.token or settings.token_file) and settings.token_is_for_kubernetes:
        return replace(endpoint, login=StoredLogin(settings.token, settings.token_file))
    return endpoint


def _in_cluster() -> Endpoint:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    return Endpoint(
        _url(f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"),
        StoredLogin(token_file=SERVICE_ACCOUNT / "token"),
        ClientTls(ca_file=SERVICE_ACCOUNT / "ca.crt"),
    )


def _from_files(paths: list[Path], chosen: str | None) -> Endpoint:
    files = {path.absolute(): _load(path) for path in paths if path.exists()}
    if not files:
        tried = " or ".join(map(str, paths))
        raise PluginError(f"there is no kubeconfig at {tried}: set `kubeconfig`, or `server`")
    chosen = chosen or next(filter(None, (it.current_context for it in files.values())), None)
    if not chosen:
        raise PluginError("the kubeconfig has no current context: set `context`")
    context, _ = _entry(files, "context", chosen, _Context)
    cluster, folder = _entry(files, "cluster", context.cluster, _Cluster)
    authority = read_pem(
        _source(cluster.certificate_authority_data, cluster.certificate_authority, folder)
    )
    login: Login = StoredLogin()
    if context.user:
        login = _login(*_entry(files, "user", context.user, _User), cluster, authority)
    tls = ClientTls(
        server_name=cluster.tls_server_name, skip_verify=cluster.insecure_skip_tls_verify
    )
    return Endpoint(_url(cluster.server), login, tls, authority)


def _load(path: Path) -> _File:
    try:
        return msgspec.convert(YAML(typ="safe").load(read_pem(path)) or {}, _File)
    except (YAMLError, RecursionError) as error:  # its message would quote a line, or a token
        mark = getattr(error, "problem_mark", None)
        raise PluginError(f"{path}{f':{mark.line + 1}' if mark else ''} is not YAML") from None
    except msgspec.ValidationError as error:
        raise PluginError(f"{path} is not a kubeconfig: {error}") from None


def _entry(
    files: dict[Path, _File], kind: str, name: str, expected: type[EntryT]
) -> tuple[EntryT, Path]:
    """The first file to define a name wins, and its paths are relative to its folder."""
    for path, file in files.items():
        for entry in getattr(file, f"{kind}s") or ():
            if entry.get("name") != name:
                continue
            fields, where = entry.get(kind) or {}, f"{path}: the {kind} `{name}`"
            try:
                converted = msgspec.convert(fields, expected)
            except msgspec.ValidationError as error:
                raise PluginError(f"{where}: {error}") from None
            if unsupported := next(filter(fields.get, _UNSUPPORTED), None):
                raise PluginError(f"{where} uses `{unsupported}`, which is not supported")
            return converted, path.parent
    raise PluginError(f"there is no {kind} `{name}` in {' or '.join(map(str, files))}")


def _login(user: _User, folder: Path, cluster: _Cluster, authority: bytes) -> Login:
    if plugin := user.exec:
        program = str(folder / plugin.command) if "/" in plugin.command else plugin.command
        described: dict[str, object] = {
            "server": cluster.server,
            "certificate-authority-data": base64.b64encode(authority).decode(),
        }
        return CommandLogin(
            [program, *(plugin.args or ())],
            {each.name: each.value for each in plugin.env or ()},
            plugin.api_version,
            described if plugin.provide_cluster_info else None,
        )
    return StoredLogin(
        user.token,
        folder / user.token_file if user.token_file else None,
        _source(user.client_certificate_data, user.client_certificate, folder),
        _source(user.client_key_data, user.client_key, folder),
    )


def _source(inline: bytes, file: str, folder: Path) -> Path | bytes:
    return folder / file if file and not inline else inline


def _url(text: str) -> Url:
    try:
        return Url.parse(text)
    except ValueError as error:
        raise PluginError(f"the Kubernetes API's address: {error}") from None
