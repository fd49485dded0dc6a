import socket

import pytest

from koordlet.kube import client as client_module
from koordlet.kube.client import connect
from koordlet.kube.errors import ApiError, ClusterError, ForbiddenError, UnavailableError
from tests.cluster.kit import Clock, enter_pod, unique
from tests.kube.relay import Relay
from tests.support.apiserver import wait_for

WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"

pytestmark = pytest.mark.usefixtures("no_surroundings")


def test_flag_then_variable_then_pod_then_home(mock, tmp_path, monkeypatch):
    def config(path, port):
        path.parent.mkdir(exist_ok=True)
        path.write_text(mock.kubeconfig.read_text().replace(str(mock.server_port), str(port)))
        return path

    def port(flag=None):
        return connect(flag, 0, 0, account_folder=tmp_path).host.rpartition(":")[2]  # makes no request

    config(tmp_path / ".kube/config", 1)
    assert port() == "1"
    enter_pod(monkeypatch, tmp_path, 2)
    assert port() == "2"
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/absent:{config(tmp_path / 'variable', 3)}")
    assert port() == "3"
    assert port(config(tmp_path / "flag", 4)) == "4"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "no such file"),
        ("", "empty"),
        ("token: secret: x", "not valid YAML"),
        ("[1]", ""),
        (
            "{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {}}]}",
            "names no server",
        ),
    ],
)
def test_an_unusable_kubeconfig_is_named_with_a_remedy(tmp_path, text, cause):
    if text is not None:
        (tmp_path / "config").write_text(text)

    with pytest.raises(ClusterError, match=f"--kubeconfig={tmp_path}/config: .*{cause}.*--manifests") as error:
        connect(tmp_path / "config", 0, 0)

    assert "secret" not in str(error.value).replace(str(tmp_path), "")


def test_no_configuration_at_all(tmp_path):
    with pytest.raises(ClusterError, match=r"not a pod.*--kubeconfig"):
        connect(None, 0, 0, account_folder=tmp_path)


@pytest.mark.parametrize("in_cluster", [True, False])
def test_a_revoked_token_is_reread_at_once(apiserver, tmp_path, monkeypatch, in_cluster):
    old, new = unique("old"), unique("new")
    kubeconfig = apiserver.token_kubeconfig("default", old, token_file=tmp_path / "token")
    if in_cluster:
        token = (tmp_path / "token").read_text()
        enter_pod(monkeypatch, tmp_path, apiserver.port, token, apiserver.ca_file.read_text())
    client = connect(None if in_cluster else kubeconfig, 0, 0, account_folder=tmp_path, clock=Clock())
    apiserver.request("DELETE", f"/api/v1/namespaces/default/serviceaccounts/{old}")
    (tmp_path / "token").write_text(apiserver.token("default", new) + "\n")

    wait_for(lambda: new.encode() in client.send("create", WHO_AM_I, body={"status": {}}))

    assert client.requests["create", "401"] == 1


def test_the_client_names_itself(mock):
    connect(mock.kubeconfig, 0, 0).send("get", "/x")

    assert mock.seen[0]["headers"]["User-Agent"] == "koordlet"


def test_requests_beyond_the_burst_wait_their_turn(mock, monkeypatch):
    waits_s = []
    monkeypatch.setattr(client_module.time, "sleep", waits_s.append)
    client = connect(mock.kubeconfig, 4, 2, clock=Clock())

    for _ in range(4):
        client.send("get", "/x")

    assert waits_s == [0.25, 0.5]


def test_refusals_are_typed_counted_and_not_retried(mock):
    client = connect(mock.kubeconfig, 0, 0)
    mock.refuse("get", "x", 429, retry_after=7, body=b"<html>")
    mock.refuse("patch", "x", 403, body=b'{"message": "not you"}')

    with pytest.raises(UnavailableError) as busy:
        client.send("get", "/x")
    with pytest.raises(ForbiddenError, match="not you"):
        client.send("patch", "/x", body={"a": None})

    assert busy.value.retry_after_s == 7
    assert client.requests == {("get", "429"): 1, ("patch", "403"): 1}


def test_after_one_timeout_no_idle_connection_is_trusted(mock, monkeypatch):
    with Relay(mock.server_port) as relay:
        mock.kubeconfig.write_text(mock.kubeconfig.read_text().replace(str(mock.server_port), str(relay.port)))
        client = connect(mock.kubeconfig, 0, 0)
        mock.refuse("watch", "x", 200, times=2, body=b"\n")
        for stream in [client.watch("/x", {}, 30) for _ in range(2)]:
            list(stream.lines())
        relay.go_silent()

        with monkeypatch.context() as patch:
            patch.setattr(client_module, "READ_TIMEOUT_S", 0.1)
            with pytest.raises(UnavailableError):
                client.send("get", "/x")
        client.send("get", "/x")

    assert relay.connections == 3


def test_a_closed_port(mock):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        mock.kubeconfig.write_text(mock.kubeconfig.read_text().replace(str(mock.server_port), str(port)))
        client = connect(mock.kubeconfig, 0, 0)

        with pytest.raises(UnavailableError, match=f"127.0.0.1:{port}: Connection refused$"):
            client.send("get", "/x")

    assert client.requests == {("get", "0"): 1}


def test_an_untrusted_certificate(apiserver, mock):
    mock.write_kubeconfig({}, scheme="https")
    mock.kubeconfig.write_text(mock.kubeconfig.read_text().replace(str(mock.server_port), str(apiserver.port)))

    with pytest.raises(ApiError, match="is not trusted: self"):
        connect(mock.kubeconfig, 0, 0).send("get", "/version")
