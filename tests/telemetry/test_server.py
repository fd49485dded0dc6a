import socket
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest
from prometheus_client import CollectorRegistry

from koordlet.telemetry.metrics import Metrics
from koordlet.telemetry.server import Health, serve
from tests.support.apiserver import wait_for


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


def test_a_client_that_closes_only_its_own_half_gets_the_whole_page(connect):
    for _ in range(3):  # the later ones wait out a pause
        client = connect(b"GET /events HTTP/1.1\r\n\r\n")
        client.shutdown(socket.SHUT_WR)

        response = drain(client)

        assert response.startswith(b"HTTP/1.0 200 OK\r\n")
        assert response.endswith(b"\r\n\r\n" + PAGE)


def test_clients_that_hang_up_while_they_wait_get_no_page_and_keep_no_place():
    built, begun, may_end = [], threading.Event(), threading.Event()

    def page(environ, respond):
        built.append(environ["QUERY_STRING"])
        begun.set()
        may_end.wait(30)
        respond("200 OK", [])
        return [b"page"]

    with ExitStack() as stack:
        server = serve(("127.0.0.1", 0), {}, lambda: Health("", ""), page)
        stack.callback(server.server_close)
        stack.callback(server.shutdown)
        stack.callback(may_end.set)

        def ask(name):
            client = stack.enter_context(socket.create_connection(server.server_address, 30))
            client.sendall(f"GET /events?{name} HTTP/1.1\r\n\r\n".encode())
            return client

        first = ask("first")
        assert begun.wait(30)
        impatient = [ask("impatient") for _ in range(15)]
        wait_for(lambda: len(server._clients) == 16)
        for client in impatient:
            client.close()
        wait_for(lambda: len(server._clients) == 1)
        last = ask("last")
        may_end.set()

        assert [drain(first)[-4:], drain(last)[-4:]] == [b"page", b"page"]
        assert built == ["first", "last"]
