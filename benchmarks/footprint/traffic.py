"""An agent's traffic: bytes by a relay on loopback, which passes TLS through, and requests by the audit log."""

import json
import select
import socket
import socketserver
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

LOOPBACK = "127.0.0.1"
_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["ResponseStarted", "ResponseComplete"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts:koordinator-system"]}],
}


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, target: tuple[str, int]) -> None:
        super().__init__((LOOPBACK, 0), _Pump)
        self.target, self.port = target, self.server_address[1]
        self.sizes: list[int] = []  # of all that has passed, either way


class _Pump(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        with suppress(OSError), socket.create_connection(self.server.target) as far:
            other = {self.request: far, far: self.request}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for end in select.select(list(other), [], [])[0]:
                    if not (data := end.recv(2**16)):
                        return
                    self.server.sizes.append(len(data))
                    other[end].sendall(data)


@contextmanager
def serving(server: socketserver.TCPServer) -> Iterator[socketserver.TCPServer]:
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def audit_flags(log: Path) -> list[str]:
    """For kube-apiserver."""
    policy = log.with_name("audit-policy.json")
    policy.write_text(json.dumps(_POLICY))
    return [f"--audit-policy-file={policy}", f"--audit-log-path={log}"]


def requests_between(log: Path, since: float, until: float) -> Counter[str]:
    """By verb and resource. The times are of the wall clock."""
    found: Counter[str] = Counter()
    for event in map(json.loads, log.read_text().split("\n")[:-1]):
        if since <= datetime.fromisoformat(event["requestReceivedTimestamp"]).timestamp() < until:
            found[f"{event['verb']} {event.get('objectRef', {}).get('resource', event['requestURI'])}"] += 1
    return found
