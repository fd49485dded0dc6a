"""Connections to the API server: TLS, proxies and keep-alive."""

import socket
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.request import getproxies

import urllib3
from urllib3.connection import HTTPConnection

from koordlet.kube.credentials import Credentials
from koordlet.kube.errors import ClusterError

_MAX_KEPT_CONNECTIONS = 8  # the watches and the writers
# As client-go has it. A peer that has vanished is given up after 30 + 9 * 15 s.
_KEEP_ALIVE = (
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 15),
    (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 9),
)


def open_pool(credentials: Credentials) -> urllib3.PoolManager:
    """Create the pool without connecting. Each new connection reads the certificate files again."""
    options: dict[str, Any] = {
        "cert_reqs": "CERT_REQUIRED" if credentials.verify else "CERT_NONE",
        "ca_certs": credentials.ca_file,
        "cert_file": credentials.cert_file,
        "key_file": credentials.key_file,
        "server_hostname": credentials.server_name,
        "socket_options": [*HTTPConnection.default_socket_options, *_KEEP_ALIVE],
        "maxsize": _MAX_KEPT_CONNECTIONS,
        "retries": False,
    }
    try:
        server, proxies = urllib3.util.parse_url(credentials.host), getproxies()
    except ValueError as error:
        raise ClusterError("its server is not a URL") from error
    proxy = credentials.proxy or proxies.get(server.scheme or "") or proxies.get("all")
    if not proxy or any(_exempts(rule.strip().lower(), server) for rule in proxies.get("no", "").split(",")):
        return urllib3.PoolManager(**options)
    try:
        return urllib3.ProxyManager(proxy, **options)
    except ValueError as error:  # its text may quote a password
        raise ClusterError("the proxy is not an http:// or https:// URL") from error


def _exempts(rule: str, server: urllib3.util.Url) -> bool:
    """Return whether an entry of NO_PROXY matches. The standard library knows no CIDRs, which clusters use."""
    host = (server.host or "").strip("[]")
    with suppress(ValueError):
        return ip_address(host) in ip_network(rule, strict=False)
    suffix = f".{rule.lstrip('.')}"
    return rule == "*" or (bool(rule) and any(f".{name}".endswith(suffix) for name in (host, server.netloc)))


def root_cause(error: BaseException) -> BaseException:
    """Return the OSError behind one of urllib3's errors, or else the innermost exception."""
    while not isinstance(error, OSError) and (deeper := error.__cause__ or error.__context__):
        error = deeper
    return error
