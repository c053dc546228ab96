"""Which local account is at the other end of a TCP connection, and whether it is trusted."""

import os
import pwd
import socket
import struct
from collections.abc import Collection
from ipaddress import IPv4Address, IPv6Address, ip_address

# The kernel's sock_diag interface: see sock_diag(7).
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_REQUEST_FLAG = 1
_ANY_STATE = 0xFFFFFFFF
_NO_COOKIE = b"\xff" * 8
_ENDS = struct.Struct("!HH16s16s")
_REQUEST = struct.Struct("=IHH8x BBxxI 36sI8s")
_ANSWER = struct.Struct("=4xH10x xBxx 48x12x II")
_LISTENING = 10


def peer_uid(connection: socket.socket) -> int | None:
    """Return None for a peer in another network namespace or host, or one that has left."""
    try:
        ours, theirs = connection.getsockname(), connection.getpeername()
        source, target = _unmapped(theirs[0]), _unmapped(ours[0])
        family = socket.AF_INET if source.version == 4 else socket.AF_INET6
        ends = _ENDS.pack(theirs[1], ours[1], source.packed, target.packed)
        header = _REQUEST.size, _SOCK_DIAG_BY_FAMILY, _REQUEST_FLAG
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(
                _REQUEST.pack(*header, family, socket.IPPROTO_TCP, _ANY_STATE, ends, 0, _NO_COOKIE)
            )
            kind, state, uid, inode = _ANSWER.unpack_from(kernel.recv(4096, socket.MSG_DONTWAIT))
    except (OSError, ValueError, struct.error):
        return None
    # A socket that its owner has closed has no inode, and reads as root's. Where there is no
    # connection, the kernel answers with whatever listens on that port.
    return int(uid) if kind == _SOCK_DIAG_BY_FAMILY and inode and state != _LISTENING else None


def peer_uid_of_descriptor(descriptor: int) -> int | None:
    """The same, for a connection that a library owns, and may have closed by now."""
    try:
        with socket.fromfd(descriptor, socket.AF_INET6, socket.SOCK_STREAM) as connection:
            return peer_uid(connection)
    except OSError:
        return None


def _unmapped(host: str) -> IPv4Address | IPv6Address:
    address = ip_address(host)
    return getattr(address, "ipv4_mapped", None) or address


def account_name(uid: int) -> str:
    """Return the account's name, or its number if it has none here."""
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def is_trusted(uid: int | None, admins: Collection[str]) -> bool:
    """Whether it is root, the daemon's own account, or one of `admins`, by name or number."""
    if uid is None:
        return False
    return uid in (0, os.geteuid()) or str(uid) in admins or account_name(uid) in admins
