"""For `jobbus check --connect`: finding out whether something would work, without doing it."""

import errno
import os
import socket
from pathlib import Path

from jobbus.plugin.context import Context
from jobbus.plugin.errors import PluginError
from jobbus.plugin.settings import Address


def check_writable(path: Path, makes_folders: bool = False) -> None:
    """Raise PluginError unless a file could be written, or with `makes_folders` a folder."""
    try:
        nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
    except OSError as error:
        raise PluginError(f"cannot write to {path}: {error.strerror}") from None
    if nearest.is_dir() != (makes_folders or nearest != path):
        problem = f"{nearest} is {'a' if nearest.is_dir() else 'no'} folder"
    elif not makes_folders and nearest not in (path, path.absolute().parent):
        problem = f"there is no folder {path.parent}"
    elif not os.access(nearest, os.W_OK):
        problem = f"uid {os.getuid()} may not write to {nearest}"
        if makes_folders:
            problem += f". As root, run `install -d -o {os.getuid()} {path}`"
    else:
        return
    raise PluginError(f"cannot write to {path}: {problem}")


def check_listening(address: Address | Path, context: Context) -> None:
    """Raise PluginError unless it could be listened on. One that is in use is only a warning."""
    try:
        in_use = _socket_in_use(address) if isinstance(address, Path) else _port_in_use(address)
    except OSError as error:
        raise PluginError(f"cannot listen on {address}: {error.strerror or error}") from None
    if in_use:
        context.log.warning("%s is in use, which is as it should be if jobbus is running", address)
    else:
        context.found(f"can listen on {address}")


def _port_in_use(address: Address) -> bool:
    """It is bound and never listened on, which keeps out nobody and lets nobody in."""
    with socket.socket(socket.AF_INET6 if ":" in address.host else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((address.host, address.port))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return True
            raise
    return False


def _socket_in_use(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(os.fspath(path)) in (0, errno.EAGAIN):
            return True
    if path.exists() and not path.is_socket():
        raise OSError("something other than a socket is there")
    check_writable(path.parent, makes_folders=True)
    return False
