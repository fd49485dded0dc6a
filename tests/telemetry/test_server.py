import socket
from collections import Counter
from contextlib import ExitStack, closing
from http.client import HTTPConnection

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
