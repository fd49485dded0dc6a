"""Finds the API server's address and credentials. Only a kubeconfig needs the `kubernetes` package."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec import Struct

from koordlet.kube.errors import ClusterError

SERVICE_ACCOUNT_FOLDER = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class Credentials(Struct, frozen=True):
    host: str  # a URL
    authorization: str = ""  # the header
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    verify: bool = True
    server_name: str | None = None
    proxy: str | None = None  # without one, the proxy variables count


Loader = Callable[[], Credentials]  # reads them afresh, or raises ClusterError


def find_credentials(kubeconfig: Path | None, account_folder: Path) -> tuple[str, Loader]:
    """Return the first source of credentials that exists: its name for messages, and its loader."""
    default = os.path.expanduser("~/.kube/config")
    if kubeconfig:
        return f"--kubeconfig={kubeconfig}", partial(_load_kubeconfig, str(kubeconfig))
    if paths := os.environ.get("KUBECONFIG"):
        return f"KUBECONFIG={paths}", partial(_load_kubeconfig, paths)
    if os.environ.get("KUBERNETES_SERVICE_HOST"):
        return f"the service account in {account_folder}", partial(_load_account, account_folder)
    if os.path.exists(default):
        return default, partial(_load_kubeconfig, default)
    return "any API server", _load_nothing


def _load_account(folder: Path) -> Credentials:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST", ""), os.environ.get("KUBERNETES_SERVICE_PORT")
    if not port:
        raise ClusterError("KUBERNETES_SERVICE_PORT is not set")
    token = _read(folder / "token")
    _read(folder / "ca.crt")
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return Credentials(f"https://{address}", _header(f"Bearer {token}"), str(folder / "ca.crt"))


def _read(path: Path) -> str:
    try:
        text = path.read_text(errors="replace")
    except OSError as error:
        raise ClusterError(f"cannot read {path.name}: {error.strerror}") from error
    if not text.strip():
        raise ClusterError(f"{path.name} is empty")
    return text


def _load_kubeconfig(paths: str) -> Credentials:
    if not any(os.path.exists(os.path.expanduser(path)) for path in paths.split(os.pathsep)):
        raise ClusterError("there is no such file")

    # Imported here, as it takes 17 MiB that an agent in a pod has no use for.
    from kubernetes.client import Configuration
    from kubernetes.config import load_kube_config
    from yaml import YAMLError

    found = Configuration(host="", proxy="")  # the default host is localhost
    try:
        load_kube_config(paths, client_configuration=found, persist_config=False)
    except YAMLError as error:  # its text may quote a secret
        mark = getattr(error, "problem_mark", None)
        raise ClusterError("it is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from error
    except Exception as error:  # the loader checks little, so a wrong shape raises anything
        raise ClusterError(str(error).rstrip(".")) from error
    if not found.host:
        raise ClusterError("it names no server")
    return Credentials(
        host=found.host,
        authorization=_header(found.api_key.get("BearerToken", "")),
        ca_file=found.ssl_ca_cert,
        cert_file=found.cert_file,
        key_file=found.key_file,
        verify=found.verify_ssl,
        server_name=found.tls_server_name or None,
        proxy=found.proxy or None,
    )


def _load_nothing() -> Credentials:
    raise ClusterError("this is not a pod, and there is no ~/.kube/config")


def _header(text: str) -> str:
    """Normalize whitespace, as a token file often ends in a newline that no header may hold."""
    return " ".join(text.split())
