"""Asks a kubeconfig's credential plugin for a token or a certificate."""

import base64
import os
import subprocess
from datetime import datetime
from pathlib import Path

import msgspec
import yaml
from msgspec import Struct

from koordlet.kube.errors import ClusterError
from koordlet.kube.kubeconfig import Cluster, Plugin

TIMEOUT_S = 300  # a person may have to log in with a browser
_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"


class Issued(Struct, frozen=True, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _Answer(Struct, frozen=True, rename="camel"):
    api_version: str
    status: Issued


def run_plugin(plugin: Plugin, folder: Path, cluster: Cluster, authority: bytes) -> Issued:
    """`folder` is the kubeconfig's. The plugin's standard error is ours, as it may tell a person what to do."""
    name, interactive = f"the exec plugin {plugin.command}", plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise ClusterError(f"{name} needs a terminal")
    spec: dict[str, object] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster, authority)
    request = msgspec.json.encode({"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}).decode()
    try:
        done = subprocess.run(
            [str(folder / plugin.command) if "/" in plugin.command else plugin.command, *plugin.args],
            env=os.environ | {each.name: each.value for each in plugin.env} | {"KUBERNETES_EXEC_INFO": request},
            stdin=None if interactive else subprocess.DEVNULL,  # ours may be a manifest
            stdout=subprocess.PIPE,
            timeout=TIMEOUT_S,
        )
    except (OSError, ValueError) as error:
        hint = f" ({' '.join(plugin.install_hint.split())})" if plugin.install_hint else ""
        raise ClusterError(f"cannot run {name}: {getattr(error, 'strerror', error)}{hint}") from error
    except subprocess.TimeoutExpired as error:
        raise ClusterError(f"{name} gave no answer in {TIMEOUT_S} s") from error
    if done.returncode:
        raise ClusterError(f"{name} failed with exit code {done.returncode}")
    return _issued(name, plugin.api_version, done.stdout)


def _cluster_info(cluster: Cluster, authority: bytes) -> dict[str, object]:
    fields = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(authority).decode(),
        "proxy-url": cluster.proxy_url,
    }
    config = next((each.extension for each in cluster.extensions if each.name == _CLUSTER_EXTENSION), None)
    return {key: value for key, value in fields.items() if value} | {"config": config}


def _issued(name: str, api_version: str, output: bytes) -> Issued:
    try:
        # kubectl takes YAML as well as JSON, and only the latter allows tabs.
        answer = msgspec.convert(yaml.safe_load(output.expandtabs()), _Answer)
    except (yaml.YAMLError, msgspec.ValidationError, ValueError) as error:  # its text may quote a secret
        raise ClusterError(f"{name} did not print an ExecCredential") from error
    issued = answer.status
    if answer.api_version != api_version:
        raise ClusterError(f"{name} answered in {answer.api_version}, not in {api_version}")
    if bool(issued.client_certificate_data) != bool(issued.client_key_data):
        raise ClusterError(f"{name} gave only one of a certificate and its key")
    if not (issued.token or issued.client_key_data):
        raise ClusterError(f"{name} gave neither a token nor a certificate")
    return issued
