"""Turns a kubeconfig's current context into credentials."""

import base64
import os
import ssl
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote, unquote

from msgspec.structs import replace
from urllib3.util import Url, parse_url

from koordlet.kube.credentials import Credentials, Tls, header_value, read_file
from koordlet.kube.errors import ClusterError
from koordlet.kube.exec_plugin import run_plugin
from koordlet.kube.kubeconfig import AuthProvider, CurrentContext, User, current_context, save_provider_config

_ALLOWED_IN_A_HEADER_NAME = "!#$&'*+^`|"  # beside what `quote` always leaves
_EXPIRED_TOKEN = "e30.eyJleHAiOjB9."  # {}.{"exp":0}, unsigned


def credentials(paths: Sequence[Path], context_name: str = "") -> Credentials:
    context = current_context(paths, context_name)
    cluster, user = context.cluster, context.user
    server = _server(cluster.server)
    host = server._replace(auth=None, query=None, fragment=None).url.rstrip("/")
    impersonation = tuple((name, header_value(value)) for name, value in _impersonation(user))
    if server.scheme == "http":  # anybody on the way could read a secret, so kubectl does not log in either
        return Credentials(host, proxy=cluster.proxy_url, impersonation=impersonation)
    tls = Tls(
        _pem(cluster.certificate_authority_data, cluster.certificate_authority, context.cluster_file),
        _pem(user.client_certificate_data, user.client_certificate, context.user_file),
        _pem(user.client_key_data, user.client_key, context.user_file),
        verify=not cluster.insecure_skip_tls_verify,
        server_name=cluster.tls_server_name,
    )
    authorization, expires_s = _authorization(context), None
    if user.plugin and not (authorization or tls.certificate):
        issued = run_plugin(user.plugin, context.user_file.parent, cluster, tls.authority)
        certificate, key = (issued.client_certificate_data or "").encode(), (issued.client_key_data or "").encode()
        tls = replace(tls, certificate=certificate, key=key)
        authorization = f"Bearer {issued.token}" if issued.token else ""
        expires_s = issued.expiration_timestamp.timestamp() if issued.expiration_timestamp else None
    if server.auth and not authorization:
        authorization = f"Basic {base64.b64encode(unquote(server.auth).encode()).decode()}"
    return Credentials(host, header_value(authorization), tls, cluster.proxy_url, impersonation, expires_s)


def _pem(data: str, path: str, kubeconfig: Path) -> bytes:
    if not data:
        return read_file(kubeconfig.parent / path) if path else b""
    try:
        return base64.b64decode(data)
    except ValueError as error:
        raise ClusterError("the data of a certificate or key is not base64") from error


def _server(text: str) -> Url:
    try:
        server = parse_url(text if "://" in text else f"http://{text}")
    except ValueError as error:  # its text may quote a password
        raise ClusterError("its server is not a URL") from error
    if server.scheme not in ("http", "https") or not server.host:
        raise ClusterError("its server is not an http:// or https:// URL")
    return server


def _impersonation(user: User) -> Iterator[tuple[str, str]]:
    if not user.as_user:
        if user.as_uid or user.as_groups or user.as_user_extra:  # to ignore them would be to act with more rights
            raise ClusterError("its user has as-uid, as-groups or as-user-extra without as")
        return
    yield "Impersonate-User", user.as_user
    if user.as_uid:
        yield "Impersonate-Uid", user.as_uid
    yield from (("Impersonate-Group", group) for group in user.as_groups)
    for key, values in user.as_user_extra.items():
        yield from ((f"Impersonate-Extra-{quote(key, _ALLOWED_IN_A_HEADER_NAME)}", value) for value in values)


def _authorization(context: CurrentContext) -> str:
    """Return the header for a token, a password or an OIDC login, or "" if the user has none."""
    user = context.user
    token_file = context.user_file.parent / user.token_file
    if user.token_file and (not user.token or os.access(token_file, os.R_OK)):
        return _ask_library({"token": read_file(token_file).decode(errors="replace").strip()})
    if user.token:
        return _ask_library({"token": user.token})
    if user.username:
        return _ask_library({"username": user.username, "password": user.password})
    return _oidc(context, user.auth_provider) if user.auth_provider else ""


def _oidc(context: CurrentContext, provider: AuthProvider) -> str:
    if provider.name != "oidc":
        raise ClusterError(f"kubectl has no auth-provider {provider.name!r} either; use its exec plugin")
    # Without an authority the library would not check the issuer's certificate, and it refreshes only an expired token.
    trusted = ssl.get_default_verify_paths()
    config = {"client-secret": "", "idp-certificate-authority": trusted.cafile or trusted.openssl_cafile}
    old_token = provider.config.get("id-token") or _EXPIRED_TOKEN
    config |= {**provider.config, "id-token": old_token}
    if not (header := _ask_library({"auth-provider": {"name": provider.name, "config": config}})):
        raise ClusterError("its id-token is not a JSON Web Token")
    if config["id-token"] != old_token:  # the library has refreshed it
        save_provider_config(context, {name: config[name] for name in ("id-token", "refresh-token")})
    return header


def _ask_library(user: dict[str, object]) -> str:
    # Imported here, as it takes 17 MiB.
    from kubernetes.client import Configuration
    from kubernetes.config import load_kube_config_from_dict

    found = Configuration(host="", proxy="")
    config = {
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": {}}],
        "users": [{"name": "only", "user": user}],
    }
    try:
        load_kube_config_from_dict(config, "only", client_configuration=found, persist_config=False)
    except Exception as error:  # it checks little, so a wrong shape raises anything
        raise ClusterError(f"cannot log in: {str(error).rstrip('.')}") from error
    return str(found.api_key.get("BearerToken", ""))
