"""A service on loopback that serves a latency histogram, or whatever bytes a test gives it."""

import socketserver
import threading
from contextlib import contextmanager, suppress

from prometheus_client import CollectorRegistry, Histogram, generate_latest

from koordlet.api.names import LATENCY_TARGET


def answer(body, status="200 OK"):
    return b"HTTP/1.1 %s\r\nContent-Length: %d\r\n\r\n%s" % (status.encode(), len(body), body)


class Service(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 32

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port, self.requests, self._registry = self.server_address[1], [], CollectorRegistry()
        self.seconds = Histogram("request_seconds", "", buckets=(0.01, 0.02, 0.04, 0.08), registry=self._registry)
        self.respond = lambda: [answer(generate_latest(self._registry))]

    def pod(self, **fields):
        target = {"histogram": "request_seconds", "port": self.port, "target": "30ms", "quantile": 0.9} | fields
        return {"ip": "127.0.0.1", "annotations": {LATENCY_TARGET: target}}

    def serve(self, requests, seconds):
        for _ in range(requests):
            self.seconds.observe(seconds)


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.requests.append(b"".join(iter(lambda: self.rfile.readline().lstrip(b"\r\n"), b"")).decode())
        with suppress(OSError):
            for piece in self.server.respond():
                self.wfile.write(piece)


@contextmanager
def serving():
    with Service() as service:
        threading.Thread(target=service.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield service
        finally:
            service.shutdown()
