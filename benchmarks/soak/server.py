"""A stand-in for the API server, with one node's objects and a simulated clock. A real one would take hours."""

import json
import threading
from collections import Counter, deque
from collections.abc import Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from koordlet.demo.objects import Document

_MAX_CHANGES_KEPT = 1000


class Server(ThreadingHTTPServer):
    def __init__(self, lasting: Mapping[str, Document]) -> None:
        """`lasting` has the objects that never change, by their resource's plural."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.lasting = lasting
        self.pods: dict[str, Document] = {}
        self.changes: deque[tuple[int, bytes]] = deque(maxlen=_MAX_CHANGES_KEPT)
        self.version, self.now_s = 1, 0.0
        self.changed = threading.Condition()
        self.writes: Counter[str] = Counter()  # by the last word of the path

    def change(self, kind: str, pod: Document) -> None:
        """Call with `changed` held."""
        self.version += 1
        pod["metadata"]["resourceVersion"] = str(self.version)
        self.pods[pod["metadata"]["uid"]] = pod
        if kind == "DELETED":
            del self.pods[pod["metadata"]["uid"]]
        self.changes.append((self.version, json.dumps({"type": kind, "object": pod}).encode() + b"\n"))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def do_GET(self) -> None:
        url, server = urlsplit(self.path), self.server
        plural, query = url.path.rpartition("/")[2], dict(parse_qsl(url.query))
        if plural != "pods" and plural not in server.lasting:
            self._answer(404, {"kind": "Status", "code": 404})
        elif "watch" in query:
            with suppress(OSError):
                self._watch(plural, int(query["resourceVersion"]), server.now_s + int(query["timeoutSeconds"]))
        else:
            with server.changed:
                items = list(server.pods.values()) if plural == "pods" else [server.lasting[plural]]
                listed = {"metadata": {"resourceVersion": str(server.version)}, "items": items}
            self._answer(200, listed)

    def do_PATCH(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.writes[urlsplit(self.path).path.rpartition("/")[2]] += 1
        self._answer(200, self.server.lasting["nodes"])

    def do_POST(self) -> None:
        self.do_PATCH()

    def _watch(self, plural: str, seen: int, until_s: float) -> None:
        server = self.server
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        while True:
            with server.changed:
                while not (ended := server.now_s > until_s) and (plural != "pods" or server.version == seen):
                    server.changed.wait()
                lines = b"" if ended else b"".join(line for version, line in server.changes if version > seen)
                seen = server.version
            self.wfile.write(b"%x\r\n%s\r\n" % (len(lines), lines))  # an empty chunk ends the answer
            if ended:
                return

    def _answer(self, code: int, document: Document) -> None:
        body = json.dumps(document).encode()
        self.send_response(code)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass
