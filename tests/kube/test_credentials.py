"""Every way in, against the real API server where TLS matters."""

import base64
import json
import os
import socket
import subprocess
import sys

import pytest

from koordlet.kube.client import connect
from koordlet.kube.errors import ApiError, ClusterError
from tests.cluster.kit import Clock, enter_pod

pytestmark = pytest.mark.usefixtures("no_surroundings")

WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


def who(client):
    return json.loads(client.send("create", WHO_AM_I, body={"status": {}}))["status"]["userInfo"]["username"]


def edited(apiserver, folder, user=None, **cluster):
    """The admin's kubeconfig, with other settings. None takes one out."""
    config = json.loads(apiserver.kubeconfig.read_text())
    merged = config["clusters"][0]["cluster"] | {key.replace("_", "-"): value for key, value in cluster.items()}
    config["clusters"][0]["cluster"] = {key: value for key, value in merged.items() if value is not None}
    config["users"][0]["user"] = user or config["users"][0]["user"]
    (folder / "config").write_text(json.dumps(config))
    return folder / "config"


def test_an_agent_in_a_pod_imports_none_of_the_kubernetes_package(apiserver, tmp_path, monkeypatch):
    enter_pod(monkeypatch, tmp_path, apiserver.port, apiserver.token("default", "lean"), apiserver.ca_file.read_text())
    program = f"""
import pathlib, sys, koordlet.cli.main, koordlet.agent.daemon
from koordlet.cluster import apiserver
from koordlet.cluster import capacity
from koordlet.kube import client
from koordlet.kube import events
from koordlet.cluster import evict_api
from koordlet.cluster import reports
client.connect(None, 0, 0, account_folder=pathlib.Path({str(tmp_path)!r})).send("get", "/version")
print(*sys.modules)"""

    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()

    assert "urllib3" in loaded
    assert not {"kubernetes", "pydantic", "requests", "oauthlib", "websocket"} & set(loaded)


def test_an_ipv6_service_address(tmp_path, monkeypatch):
    enter_pod(monkeypatch, tmp_path, 443)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")

    assert connect(None, 0, 0, account_folder=tmp_path).host == "https://[::1]:443"  # makes no request


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: (folder / "token").unlink(), "cannot read token: No such file"),
        (lambda folder: (folder / "token").write_text("\n"), "token is empty"),
        (lambda folder: (folder / "ca.crt").unlink(), "cannot read ca.crt"),
        (lambda _: os.environ.pop("KUBERNETES_SERVICE_PORT"), "KUBERNETES_SERVICE_PORT is not set"),
    ],
)
def test_an_incomplete_service_account_is_named(tmp_path, monkeypatch, spoil, cause):
    enter_pod(monkeypatch, tmp_path, 1)
    spoil(tmp_path)

    with pytest.raises(ClusterError, match=f"the service account in {tmp_path}: {cause}"):
        connect(None, 0, 0, account_folder=tmp_path)


def test_a_client_certificate(apiserver, tmp_path):
    files = zip(("client-certificate-data", "client-key-data"), apiserver.client_certificate("carol"), strict=True)
    user = {key: base64.b64encode(path.read_bytes()).decode() for key, path in files}

    assert who(connect(edited(apiserver, tmp_path, user), 0, 0)) == "carol"


def test_an_exec_plugin_is_asked_again_for_a_new_token(apiserver, tmp_path):
    version, answer, clock = "client.authentication.k8s.io/v1", tmp_path / "answer", Clock()
    config = edited(apiserver, tmp_path, {"exec": {"apiVersion": version, "command": "cat", "args": [str(answer)]}})

    def issue(account):
        status = {"token": apiserver.token("default", account)}
        answer.write_text(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status}))

    issue("plugin-one")
    client = connect(config, 0, 0, clock=clock)
    issue("plugin-two")
    first = who(client)
    clock.now_s += 60

    assert (first, who(client)) == tuple(f"system:serviceaccount:default:plugin-{n}" for n in ("one", "two"))


@pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")
def test_the_servers_name_is_checked_as_the_kubeconfig_says(apiserver, tmp_path):
    def ask(**cluster):
        return who(connect(edited(apiserver, tmp_path, server=f"https://localhost:{apiserver.port}", **cluster), 0, 0))

    with pytest.raises(ApiError, match=r"is not trusted: .*localhost"):
        ask()
    assert ask(tls_server_name="127.0.0.1") == "admin"
    assert ask(insecure_skip_tls_verify=True, certificate_authority=None) == "admin"


def test_the_real_server_reads_every_field_of_an_impersonation(apiserver, tmp_path):
    wanted = {"as": "zoë", "as-uid": "7", "as-groups": ["a", "b, c"], "as-user-extra": {"x.io/scope %": ["d", "e"]}}
    admin = json.loads(apiserver.kubeconfig.read_text())["users"][0]["user"]

    answer = connect(edited(apiserver, tmp_path, admin | wanted), 0, 0).send("create", WHO_AM_I, body={"status": {}})

    assert json.loads(answer)["status"]["userInfo"] == {
        "username": "zoë",
        "uid": "7",
        "groups": ["a", "b, c", "system:authenticated"],
        "extra": {"x.io/scope %": ["d", "e"]},
    }


def test_a_pod_follows_the_rotation_of_its_authority(apiserver, tmp_path, monkeypatch):
    clock = Clock()
    enter_pod(monkeypatch, tmp_path, apiserver.port, apiserver.token("default", "far"))
    client = connect(None, 0, 0, account_folder=tmp_path, clock=clock)
    with pytest.raises(ApiError, match="is not trusted"):
        who(client)

    (tmp_path / "ca.crt").write_text(apiserver.ca_file.read_text())
    clock.now_s += 60

    assert who(client).endswith(":far")


def test_one_connection_is_kept_alive_and_used_again(mock, monkeypatch):
    made, real_connect = [], socket.socket.connect
    monkeypatch.setattr(socket.socket, "connect", lambda self, to: made.append(self) or real_connect(self, to))
    client = connect(mock.kubeconfig, 0, 0)

    for _ in range(3):
        client.send("get", "/x")

    assert [each.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE) for each in made] == [1]
