import pytest

from tests.deploy.tools import program
from tests.queues.conftest import command, empty_cluster, queue_server
from tests.support.controller import Controller, bare_server, install
from tests.support.needs import need_apiserver

__all__ = ["command", "empty_cluster", "queue_server"]


@pytest.fixture(scope="session")
def controller_server(tmp_path_factory):
    """With the chart installed."""
    program("helm")
    need_apiserver()
    with bare_server(tmp_path_factory.mktemp("controller-apiserver")) as server:
        server.webhook_port = install(server)
        yield server


@pytest.fixture(scope="module")
def controller(controller_server):
    """The replica that the API server calls."""
    with Controller(controller_server, "first", "--agent-timeout=3s", port=controller_server.webhook_port) as running:
        yield running.ready()
        assert running.stop() == 0
