import os

import pytest

from tests.cluster.kit import MockServer
from tests.support.apiserver import ApiServer
from tests.support.needs import need_apiserver


@pytest.fixture
def no_surroundings(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def mock(tmp_path):
    server = MockServer(tmp_path)
    yield server
    server.close()


@pytest.fixture(scope="module")
def own_apiserver(tmp_path_factory):
    """For tests that restart the server, or change its CRD, ConfigMap or Lease."""
    need_apiserver()
    with ApiServer(tmp_path_factory.mktemp("own-apiserver")) as server:
        yield server


@pytest.fixture
def follow():
    """Follows a source until the test ends. Returns the list of readings that it announced."""
    sources = []

    def start(source):
        readings = []
        sources.append(source)
        source.follow(lambda: readings.append(source.inputs()))
        return readings

    yield start
    for source in sources:
        source.close()
