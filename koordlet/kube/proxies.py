"""Which proxy, if any, leads to the API server. The rules are kubectl's, and not the standard library's."""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network

from urllib3.util import Url, parse_url

from koordlet.kube.errors import ClusterError

DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


def proxy_for(server: Url, proxy_url: str) -> Url | None:
    """`proxy_url` is the kubeconfig's, from which nothing is exempt."""
    if not (text := proxy_url or _from_variables(server)):
        return None
    with suppress(ValueError):  # its text may quote a password
        proxy = parse_url(text if "://" in text else f"http://{text}")
        if proxy.scheme in DEFAULT_PORTS and proxy.host:
            return proxy._replace(port=proxy.port or DEFAULT_PORTS[proxy.scheme])
    raise ClusterError("the proxy is not an http://, https:// or socks5:// URL")


def _from_variables(server: Url) -> str:
    scheme, host = server.scheme or "http", (server.host or "").strip("[]")
    # A cluster on this machine, such as kind's, is out of any proxy's reach.
    local = ["localhost", "127.0.0.0/8", "::1"] if scheme == "https" else ["localhost"]
    rules = [*local, *_variable("no_proxy").lower().split(",")]
    exempt = any(_matches(rule.strip(), host, server.port or DEFAULT_PORTS[scheme]) for rule in rules)
    return "" if exempt else _variable(f"{scheme}_proxy")


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _matches(rule: str, host: str, port: int) -> bool:
    """Return whether an entry of NO_PROXY matches: all, a network, or an address or domain with an optional port."""
    if rule == "*":
        return True
    for network in (rule, rule.removesuffix(f":{port}").strip("[]")):
        with suppress(ValueError):
            return ip_address(host) in ip_network(network, strict=False)
    with suppress(ValueError):
        ip_address(host)
        return False  # an address is in no domain
    domain = rule.removesuffix(f":{port}").removeprefix("*")
    return bool(domain) and (host == domain or host.endswith(domain if domain.startswith(".") else f".{domain}"))
