"""Connections through a SOCKS5 proxy, such as `ssh -D`. urllib3's own support needs PySocks, which is unmaintained."""

import errno
import socket
from ipaddress import ip_address
from typing import Any
from urllib.parse import unquote_to_bytes

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.util import Url
from urllib3.util.connection import create_connection

# From RFC 1928 and, for passwords, RFC 1929.
_VERSION, _CONNECT, _PASSWORD_VERSION = 5, 1, 1
_NO_PASSWORD, _PASSWORD = 0, 2
_IPV4, _NAME, _IPV6 = 1, 3, 4


def socks_pool(proxy: Url, **options: Any) -> urllib3.PoolManager:
    class Plain(HTTPConnection):
        def _new_conn(self) -> socket.socket:
            address = (proxy.host or "", proxy.port or 0)
            sock = create_connection(address, self.timeout, socket_options=self.socket_options)
            try:
                _log_in(sock, proxy.auth)
                _connect(sock, self.host.strip("[]"), self.port)
            except BaseException:
                sock.close()
                raise
            return sock

    class Secure(Plain, HTTPSConnection):
        pass

    class PlainPool(urllib3.HTTPConnectionPool):
        ConnectionCls = Plain

    class SecurePool(urllib3.HTTPSConnectionPool):
        ConnectionCls = Secure

    manager = urllib3.PoolManager(**options)
    manager.pool_classes_by_scheme = {"http": PlainPool, "https": SecurePool}
    return manager


def _log_in(sock: socket.socket, user_info: str | None) -> None:
    methods = [_NO_PASSWORD, _PASSWORD] if user_info else [_NO_PASSWORD]
    sock.sendall(bytes([_VERSION, len(methods), *methods]))
    version, method = _receive(sock, 2)
    if version != _VERSION or method not in methods:
        raise _refusal("it wants a login of another kind, or does not speak SOCKS5")
    if method == _PASSWORD:
        name, _, password = (user_info or "").partition(":")
        sock.sendall(bytes([_PASSWORD_VERSION]) + b"".join(_sized(unquote_to_bytes(each)) for each in (name, password)))
        if _receive(sock, 2)[1]:
            raise _refusal("it does not accept the password")


def _connect(sock: socket.socket, host: str, port: int) -> None:
    try:
        packed = ip_address(host).packed
        address = bytes([_IPV4 if len(packed) == 4 else _IPV6]) + packed
    except ValueError:  # the proxy resolves a name, which may mean nothing here
        address = bytes([_NAME]) + _sized(host.encode())
    sock.sendall(bytes([_VERSION, _CONNECT, 0]) + address + port.to_bytes(2))
    _, reply, _, kind = _receive(sock, 4)
    if reply:
        raise _refusal(f"it could not connect (reply {reply})")
    address_bytes = {_IPV4: 4, _IPV6: 16}.get(kind) or _receive(sock, 1)[0]
    _receive(sock, address_bytes + 2)  # its own address and port


def _sized(value: bytes) -> bytes:
    if len(value) > 255:
        raise _refusal("a name or password has over 255 bytes")
    return bytes([len(value)]) + value


def _receive(sock: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (chunk := sock.recv(size - len(data))):
            raise _refusal("it hung up")
        data += chunk
    return data


def _refusal(why: str) -> OSError:
    return OSError(errno.ECONNREFUSED, f"the SOCKS proxy failed: {why}")
