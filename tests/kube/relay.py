"""A TCP relay on loopback, to stand between a client and a server of the test's own."""

import select
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class Relay(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), _Pump)
        self.port, self.target_port = self.server_address[1], target_port
        self.connections = 0
        self.silent_up_to = 0  # connections are numbered from 1
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def go_silent(self):
        """The open connections stay open and carry nothing more, as behind a load balancer that is stuck."""
        self.silent_up_to = self.connections

    def server_close(self):
        self.closed.set()
        self.shutdown()
        super().server_close()


class _Pump(BaseRequestHandler):
    def handle(self):
        relay, near = self.server, self.request
        number = relay.connections = relay.connections + 1
        with suppress(OSError), socket.create_connection(("127.0.0.1", relay.target_port)) as far:
            while True:
                ready = select.select([near, far], [], [])[0][0]
                if number <= relay.silent_up_to:
                    relay.closed.wait()
                    return
                if not (data := ready.recv(65536)):
                    return
                (far if ready is near else near).sendall(data)
