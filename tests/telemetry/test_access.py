"""A client without credentials learns no pod's name, except on loopback."""

from http.client import HTTPConnection

import pytest
from prometheus_client import CollectorRegistry, Gauge

from koordlet.telemetry.access import is_trusted
from koordlet.telemetry.server import Health, serve

UNTRUSTED = "127.0.0.6"  # a mesh's sidecar forwards from here, so it is the only untrusted loopback address
PATHS = ["/metrics", "/metrics?name[]=named", "/external-metrics", "/events", "/healthz", "/readyz"]


@pytest.fixture
def token_file(tmp_path):
    (tmp_path / "token").write_text("sesame\n")
    return tmp_path / "token"


@pytest.fixture
def get(token_file):
    registry = CollectorRegistry(auto_describe=True)
    for label in ("pod_name", "pod_namespace", "pod_uid", "container_name", "container_id", "namespace"):
        Gauge("named" if label == "pod_name" else f"by_{label}", "", [label], registry=registry).labels("payroll").set(
            1
        )
    Gauge("pods", "", ["qos"], registry=registry).labels("LS").set(3)

    def events(_environ, respond):
        respond("200 OK", [])
        return [b"evicted payroll"]

    health = Health("", "cannot read payroll", ("a file of payroll hangs",))
    registries = {"/metrics": registry, "/external-metrics": registry}
    server = serve(("127.0.0.1", 0), registries, lambda: health, events, token_file)

    def get(path, source=UNTRUSTED, **headers):
        connection = HTTPConnection(*server.server_address, timeout=30, source_address=(source, 0))
        connection.request("GET", path, headers=headers)
        with connection.getresponse() as response:
            return response.status, response.read().decode()

    yield get
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("path", PATHS)
def test_names_are_for_loopback_and_the_token(get, path):
    assert "payroll" in get(path, "127.0.0.1")[1]
    assert "payroll" in get(path, Authorization="Bearer sesame")[1]
    assert "payroll" not in get(path)[1]
    assert "payroll" not in get(path, Authorization="Bearer sesam")[1]
    assert "payroll" not in get(path, **{"X-Forwarded-For": "127.0.0.1", "Remote-Addr": "127.0.0.1"})[1]


def test_an_untrusted_client_keeps_the_probes_and_the_other_series(get):
    assert [get(path)[0] for path in PATHS] == [200, 200, 200, 401, 200, 503]
    assert 'pods{qos="LS"} 3.0' in get("/metrics")[1]


def test_a_new_token_replaces_the_old_at_once(get, token_file):
    assert get("/events", Authorization="Bearer sesame")[0] == 200

    token_file.write_text("barley")

    assert [get("/events", Authorization=f"Bearer {token}")[0] for token in ("sesame", "barley")] == [401, 200]


@pytest.mark.parametrize("authorization", ["", "Bearer", "Bearer ", "Bearer None", "Bearer \xe9"])
def test_without_a_token_nobody_is_admitted(tmp_path, authorization):
    (tmp_path / "empty").write_text("\n")
    environ = {"REMOTE_ADDR": "10.0.0.7", "HTTP_AUTHORIZATION": authorization}

    assert not any(is_trusted(environ, file) for file in (None, tmp_path / "missing", tmp_path / "empty", tmp_path))


@pytest.mark.parametrize(
    ("client", "trusted"),
    [
        *((client, True) for client in ("127.0.0.1", "::1", "::ffff:127.0.0.1")),
        *((client, False) for client in ("10.0.0.7", "::ffff:10.0.0.7", "::ffff:127.0.0.6", "fe80::1%eth0")),
    ],
)
def test_loopback_in_both_families(client, trusted):
    assert is_trusted({"REMOTE_ADDR": client}, None) == trusted
