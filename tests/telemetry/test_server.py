import socket
import time
from collections import Counter
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest
from prometheus_client import CollectorRegistry

from koordlet.telemetry.metrics import Metrics
from koordlet.telemetry.server import Health, serve


def test_idle_clients_make_room_for_a_probe():
    with ExitStack() as stack:
        server = serve(("127.0.0.1", 0), Metrics("node", Counter(), dry_run=False).registries, lambda: Health("", ""))
        stack.callback(server.server_close)
        stack.callback(server.shutdown)
        idle = [stack.enter_context(socket.create_connection(server.server_address, 30)) for _ in range(70)]
        probe = stack.enter_context(closing(HTTPConnection(*server.server_address, timeout=30)))

        probe.request("GET", "/healthz")

        assert probe.getresponse().read() == b"ok\n"
        assert idle[0].recv(1) == b""


PAGE = b"x" * 2**24  # more than the sockets' buffers hold


@pytest.fixture
def connect():
    def page(_environ, respond):
        respond("200 OK", [])
        return [PAGE]

    with ExitStack() as stack:
        server = serve(("127.0.0.1", 0), {"/metrics": CollectorRegistry()}, lambda: Health("", ""), page)
        stack.callback(server.server_close)
        stack.callback(server.shutdown)

        def connect(request):
            client = stack.enter_context(socket.create_connection(server.server_address, 30))
            client.sendall(request)
            return client

        yield connect


def drain(client):
    with client.makefile("rb") as reader:
        return reader.read()


def test_clients_that_never_read_a_large_page_make_room_for_one_that_does(connect, capfd):
    stalled = []
    for _ in range(60):
        stalled.append(connect(b"GET /events HTTP/1.1\r\n\r\n"))
        assert stalled[-1].recv(12) == b"HTTP/1.0 200"

    assert drain(connect(b"GET /healthz HTTP/1.1\r\n\r\n")).endswith(b"ok\n")
    assert drain(connect(b"GET /events HTTP/1.1\r\n\r\n")).endswith(PAGE)
    assert [drain(client).endswith(PAGE) for client in stalled[-5:]] == [False, False, True, True, True]
    assert capfd.readouterr().err == ""


def test_a_request_is_limited_in_total_time_and_in_size(connect, monkeypatch):
    assert drain(connect(b"GET / HTTP/1.1\r\nX: ".ljust(32 * 1024, b"x"))).startswith(b"HTTP/1.0 431")

    monkeypatch.setattr("koordlet.telemetry.listener._CLIENT_TIMEOUT_S", 0.5)
    dripping = connect(b"GET /")
    with pytest.raises(ConnectionError):  # noqa: PT012
        for _ in range(600):
            dripping.send(b"x")
            time.sleep(0.05)
