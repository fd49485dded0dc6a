"""Chooses between a kubeconfig and the pod's service account."""

import os
from functools import partial
from pathlib import Path

from koordlet.kube.credentials import Credentials, Loader, Tls, header_value, read_file
from koordlet.kube.errors import ClusterError

SERVICE_ACCOUNT_FOLDER = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def find_credentials(kubeconfig: Path | None, account_folder: Path, context: str = "") -> tuple[str, Loader]:
    """Return the first source of credentials that exists: its name for messages, and its loader."""
    default = os.path.expanduser("~/.kube/config")
    if kubeconfig:
        return f"--kubeconfig={kubeconfig}", partial(_load_kubeconfig, context, str(kubeconfig))
    if paths := os.environ.get("KUBECONFIG"):
        return f"KUBECONFIG={paths}", partial(_load_kubeconfig, context, *filter(None, paths.split(os.pathsep)))
    if os.environ.get("KUBERNETES_SERVICE_HOST") and not context:
        return f"the service account in {account_folder}", partial(_load_account, account_folder)
    if os.path.exists(default):
        return default, partial(_load_kubeconfig, context, default)
    return "any API server", _load_nothing


def _load_account(folder: Path) -> Credentials:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST", ""), os.environ.get("KUBERNETES_SERVICE_PORT")
    if not port:
        raise ClusterError("KUBERNETES_SERVICE_PORT is not set")
    token = header_value(read_file(folder / "token").decode(errors="replace"))
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return Credentials(f"https://{address}", f"Bearer {token}", Tls(read_file(folder / "ca.crt")))


def _load_kubeconfig(context: str, *paths: str) -> Credentials:
    from koordlet.kube import login  # an agent in a pod has no use for it

    return login.credentials([Path(os.path.expanduser(path)).absolute() for path in paths], context)


def _load_nothing() -> Credentials:
    raise ClusterError("this is not a pod, and there is no ~/.kube/config")
