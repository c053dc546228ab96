"""The client's side of TLS."""

import ssl
from pathlib import Path
from typing import Annotated

from jobbus.plugin.errors import PluginError
from jobbus.plugin.settings import Settings, doc


class ClientTls(Settings, frozen=True, kw_only=True):
    """The `tls` section of a collector that calls a server."""

    ca_file: Annotated[
        Path | None, doc("Trusted certificates: a file or a hashed folder. Default: the system's.")
    ] = None
    cert_file: Annotated[Path | None, doc("The client's certificate, for mutual TLS.")] = None
    key_file: Annotated[Path | None, doc("Its key, unless `cert_file` holds that too.")] = None
    server_name: Annotated[
        str | None, doc("The name in the server's certificate. Default: the URL's host.")
    ] = None
    skip_verify: Annotated[bool, doc("Accept any server certificate.")] = False


def load_context(tls: ClientTls) -> ssl.SSLContext:
    trusted = tls.ca_file
    try:
        if trusted and trusted.is_dir():
            context = ssl.create_default_context(capath=trusted)
        else:
            context = ssl.create_default_context(cafile=trusted)
    except OSError as error:
        raise PluginError(f"cannot load {trusted}: {error.strerror}") from None
    if trusted:
        # From Python 3.13 this refuses a CA with no key identifier, as older EKS clusters have.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    try:
        if tls.cert_file:
            # With a password given, an encrypted key fails rather than waits for a terminal.
            context.load_cert_chain(tls.cert_file, tls.key_file, password="")
    except OSError as error:
        files = f"{tls.cert_file} with the key in {tls.key_file or 'it'}"
        raise PluginError(f"cannot load {files}: {error.strerror}") from None
    if tls.skip_verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context
