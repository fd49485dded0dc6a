"""A stand-in for the two pages of the kubelet's that the Go koordlet reads."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer

from benchmarks.footprint.traffic import LOOPBACK
from koordlet.demo.objects import Document

_CONFIG = {"kubeletconfig": {"cgroupDriver": "cgroupfs", "cpuManagerPolicy": "none"}}


class Kubelet(HTTPServer):
    def __init__(self, pods: list[Document]) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        self.pods = {pod["metadata"]["uid"]: json.dumps(pod) for pod in pods}
        self.sizes: list[int] = []  # of its answers

    def put(self, pod: Document) -> None:
        self.pods = self.pods | {pod["metadata"]["uid"]: json.dumps(pod)}

    def page(self, path: str) -> str | None:
        if path == "/pods/":
            return f'{{"apiVersion": "v1", "kind": "PodList", "items": [{",".join(self.pods.values())}]}}'
        return json.dumps(_CONFIG) if path == "/configz" else None


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body = (self.server.page(self.path) or "").encode()
        self.server.sizes.append(len(body))
        self.send_response(200 if body else 404)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass
