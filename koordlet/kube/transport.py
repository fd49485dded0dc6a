"""Connections to the API server: TLS, proxies and keep-alive."""

import os
import re
import socket
import ssl
from typing import Any
from urllib.parse import unquote

import urllib3
from urllib3.connection import HTTPConnection
from urllib3.util import create_urllib3_context, make_headers, parse_url

from koordlet.kube.credentials import Credentials, Tls
from koordlet.kube.errors import ClusterError
from koordlet.kube.proxies import proxy_for
from koordlet.kube.socks import socks_pool

_MAX_KEPT_CONNECTIONS = 8  # the watches and the writers
# As client-go has it. A peer that has vanished is given up after 30 + 9 * 15 s.
_KEEP_ALIVE = (
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 15),
    (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 9),
)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----")


def open_pool(credentials: Credentials) -> urllib3.PoolManager:
    """Create the pool without connecting."""
    try:
        server = parse_url(credentials.host)
    except ValueError as error:
        raise ClusterError("its server is not a URL") from error
    proxy = proxy_for(server, credentials.proxy)
    context = tls_context(credentials.tls) if "https" in (server.scheme, proxy and proxy.scheme) else None
    options: dict[str, Any] = {
        "ssl_context": context,
        "server_hostname": credentials.tls.server_name or None,
        "socket_options": [*HTTPConnection.default_socket_options, *_KEEP_ALIVE],
        "maxsize": _MAX_KEPT_CONNECTIONS,
        "retries": False,
    }
    if proxy is None:
        return urllib3.PoolManager(**options)
    if proxy.scheme not in ("http", "https"):
        return socks_pool(proxy, **options)
    login = make_headers(proxy_basic_auth=unquote(proxy.auth, "latin-1")) if proxy.auth else None
    return urllib3.ProxyManager(
        proxy._replace(auth=None).url, proxy_headers=login, proxy_ssl_context=context, **options
    )


def tls_context(tls: Tls) -> ssl.SSLContext:
    context = create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if tls.verify else ssl.CERT_NONE)
    # As in Go, any certificate that is named is trusted, be it a root or not. Python 3.13's strict checks would refuse
    # the many cluster authorities that lack key identifiers.
    context.verify_flags = (context.verify_flags | ssl.VERIFY_X509_PARTIAL_CHAIN) & ~ssl.VERIFY_X509_STRICT
    try:
        if not tls.authority:
            context.load_default_certs()
        elif certificates := _CERTIFICATE.findall(tls.authority):  # OpenSSL is not given the comments between them
            context.load_verify_locations(cadata=b"\n".join(certificates).decode())
    except ssl.SSLError as error:
        raise ClusterError("its certificate authority is damaged") from error
    if tls.certificate:
        _load_client_certificate(context, tls)
    return context


def _load_client_certificate(context: ssl.SSLContext, tls: Tls) -> None:
    # OpenSSL wants a path, and the key should not reach a disk.
    with open(os.memfd_create("client-certificate"), "wb", buffering=0) as file:
        file.write(tls.certificate + b"\n" + tls.key)
        try:
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password="")  # or it would prompt for one
        except ssl.SSLError as error:
            raise ClusterError("its client certificate and key are damaged, encrypted or not a pair") from error


def root_cause(error: BaseException) -> BaseException:
    """Return the OSError behind one of urllib3's errors, or else the innermost exception."""
    while not isinstance(error, OSError) and (deeper := error.__cause__ or error.__context__):
        error = deeper
    return error
