"""A large cluster as pages of JSON: a node and pods recorded from a real API server, copied under other names."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from koordlet.controller.admission.controller import LEASE
from koordlet.kube.listing import PAGE_SIZE
from koordlet.testing import container, node_document, pod_document, pod_set, resource_flavor, workload
from tests.support.apiserver import ApiServer

PODS_PER_NODE = 20
WAITING_WORKLOADS = 200
_TIME = "2025-01-01T00:00:00Z"


def record(server: ApiServer) -> dict[str, str]:
    """As the server sends them, with its defaults and managed fields."""
    node = node_document(
        "the-node", cpu=64, memory="256Gi", allocatable={"batch_cpu": 31111, "batch_memory": 99999999999}
    )
    node["metadata"]["labels"] = {f"example.com/label-{i}": "value" for i in range(12)}
    node["status"]["images"] = [
        {"names": [f"example.com/image-{i}@sha256:{i:064}"], "sizeBytes": 10**8} for i in range(30)
    ]
    server.apply(node)
    recorded = {"node": server.request("PATCH", server.path_of(node), {"spec": {"taints": None}})}
    service = [
        container(name, requests={"cpu": "250m", "memory": "777Mi"}, cpu=2, memory="2Gi") for name in ("app", "proxy")
    ]
    for kind, containers in (("service", service), ("batch", [container(batch_cpu=1000, batch_memory="777Mi")])):
        pod = pod_document(f"the-{kind}", *map(_furnished, containers), nodeName="the-node", labels={"app": kind})
        pod["status"] = {
            "phase": "Running",
            "conditions": [
                {"type": each, "status": "True", "lastTransitionTime": _TIME}
                for each in ("Initialized", "Ready", "ContainersReady", "PodScheduled")
            ],
            "containerStatuses": [_running(each) for each in containers],
        }
        recorded[kind] = server.apply(pod)
    return {kind: json.dumps(document, separators=(",", ":")) for kind, document in recorded.items()}


def write_pages(recorded: dict[str, str], folder: Path, nodes: int) -> int:
    """Returns their size in bytes. One pod in four is a batch pod, and pods ask for 1,000 different sizes."""

    def node(i: int) -> str:
        sized = recorded["node"].replace('"31111"', f'"{20000 + i}"').replace("99999999999", str(10**11 + i))
        return sized.replace("the-node", f"node-{i}")

    def pod(i: int) -> str:
        kind = "service" if i % 4 else "batch"
        named = recorded[kind].replace(f"the-{kind}", f"pod-{i}").replace("the-node", f"node-{i // PODS_PER_NODE}")
        return named.replace("777Mi", f"{100 + i % 1000}Mi")

    def waiting(i: int) -> str:
        pods = pod_set("main", container(batch_cpu=40000 + i), count=8)  # too large for any node: the slowest verdict
        document = workload(f"job-{i}", pods, reserved_in="batch", checks={"room": "Pending"})
        document["metadata"] |= {"uid": str(i), "resourceVersion": "1"}
        return json.dumps(document)

    active = {"conditions": [{"type": "Active", "status": "True"}]}
    check = {
        "metadata": {"name": "room"},
        "spec": {"controllerName": "koordlet.koordinator.sh/capacity"},
        "status": active,
    }
    write(folder, "nodes", nodes, node)
    write(folder, "pods", nodes * PODS_PER_NODE, pod)
    write(folder, "workloads", WAITING_WORKLOADS, waiting)
    write(folder, "admissionchecks", 1, lambda _: json.dumps(check))
    write(folder, "resourceflavors", 1, lambda _: json.dumps(resource_flavor()))
    return sum(path.stat().st_size for path in folder.iterdir())


@contextmanager
def serving(folder: Path) -> Iterator[Path]:
    """On loopback. Yields a kubeconfig. Watches stay silent, and only the Lease can be written."""
    done, lease = threading.Event(), folder / LEASE

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self) -> None:
            url = urlsplit(self.path)
            query, name = parse_qs(url.query), url.path.rpartition("/")[2]
            page = folder / f"{name}-{query.get('continue', ['0'])[0]}"
            if "watch" in query:
                self.send_response(200)
                self.end_headers()
                done.wait()
            elif name == "kueue.x-k8s.io":
                self._answer(200, b'{"versions": [{"version": "v1beta2"}]}')
            elif "limit" in query:
                self._answer(200, page.read_bytes() if page.exists() else b'{"metadata": {}, "items": []}')
            elif name == LEASE and lease.exists():
                self._answer(200, lease.read_bytes())
            else:
                self._answer(404, b"{}")

        def do_PUT(self) -> None:
            lease.write_bytes(self._body())
            self._answer(200, b"{}")

        def do_PATCH(self) -> None:
            self._body()
            self._answer(409, b"{}")

        def _body(self) -> bytes:
            return self.rfile.read(int(self.headers["Content-Length"]))

        def _answer(self, status: int, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        config = {
            "current-context": "pages",
            "contexts": [{"name": "pages", "context": {"cluster": "pages"}}],
            "clusters": [{"name": "pages", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        try:
            yield folder / "kubeconfig"
        finally:
            done.set()
            server.shutdown()


def write(folder: Path, plural: str, count: int, item: Callable[[int], str]) -> None:
    for start in range(0, count, PAGE_SIZE):
        end = min(start + PAGE_SIZE, count)
        metadata = json.dumps({"resourceVersion": "1", "continue": str(end) if end < count else ""})
        (folder / f"{plural}-{start}").write_text(
            f'{{"metadata":{metadata},"items":[{",".join(map(item, range(start, end)))}]}}'
        )


def _furnished(plain: dict[str, Any]) -> dict[str, Any]:
    environment = [{"name": f"SETTING_{i}", "value": "some value"} for i in range(8)]
    return plain | {"env": environment, "readinessProbe": {"httpGet": {"path": "/healthz", "port": 8080}}}


def _running(spec: dict[str, Any]) -> dict[str, Any]:
    limits = spec["resources"]["limits"]
    resources = {"requests": limits | spec["resources"]["requests"], "limits": limits}
    identity = {
        "name": spec["name"],
        "image": spec["image"],
        "imageID": "sha256:" + "a" * 64,
        "containerID": "containerd://" + "b" * 64,
    }
    state = {"ready": True, "restartCount": 0, "state": {"running": {"startedAt": _TIME}}}
    return identity | state | {"resources": resources, "allocatedResources": resources["requests"]}
