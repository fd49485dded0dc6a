"""Manifests to start from, and a scripted server for what the real one cannot be made to do."""

import json
import queue
import secrets
import threading
import time
from collections import defaultdict, deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from msgspec import structs

from koordlet.kube.watch import Timing
from tests.support.apiserver import wait_for

QUICK = Timing(first_retry_s=0.02, outage_retry_s=0.2, refused_retry_s=0.2)


def quick(**changes):
    return structs.replace(QUICK, **changes)


def unique(prefix):
    return f"{prefix}-{secrets.token_hex(4)}"


def node(name="n1", **metadata):
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, **metadata}}


def pod(name="web", on="n1", cpu="1", **metadata):
    container = {"name": "main", "image": "example", "resources": {"limits": {"cpu": cpu}}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", **metadata},
        "spec": {"nodeName": on, "containers": [container]},
    }


def nodeslo(name="n1", percent=100):
    return {
        "apiVersion": "slo.koordinator.sh/v1alpha1",
        "kind": "NodeSLO",
        "metadata": {"name": name},
        "spec": {"cpuBurstStrategy": {"cpuBurstPercent": percent}},
    }


def config_map(name="slo-controller-config", namespace="koordinator-system", text="{}"):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"cpu-burst-config": text}}


def namespace(name="koordinator-system"):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


def grant(server, account, *rules):
    """Each rule is (group, resource, verbs). Returns the binding, once the authorizer knows of the last."""
    group = "rbac.authorization.k8s.io"
    name = unique(account)
    common = {"apiVersion": f"{group}/v1", "metadata": {"name": name}}
    rules = [{"apiGroups": [g], "resources": [r], "verbs": verbs.split()} for g, r, verbs in rules]
    server.apply({**common, "kind": "ClusterRole", "rules": rules})
    binding = server.apply(
        {
            **common,
            "kind": "ClusterRoleBinding",
            "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": account}],
        }
    )
    resource, _, subresource = rules[-1]["resources"][0].partition("/")
    asked = {"group": rules[-1]["apiGroups"][0], "resource": resource, "subresource": subresource}
    review = {
        "user": f"system:serviceaccount:default:{account}",
        "resourceAttributes": {**asked, "verb": rules[-1]["verbs"][0]},
    }
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    wait_for(lambda: server.request("POST", path, {"spec": review})["status"]["allowed"])
    return binding


def enter_pod(monkeypatch, folder, port, token="t", ca="ca"):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(port))
    (folder / "token").write_text(token)
    (folder / "ca.crt").write_text(ca)


def pod_names(source):
    state = source.inputs().state
    return [each.metadata.name for each in state.pods] if state else None


def reasons(source):
    return [notice.reason for notice in source.inputs().notices]


def percent(source):
    state = source.inputs().state
    return state.nodeslo.spec["cpuBurstStrategy"]["cpuBurstPercent"] if state and state.nodeslo else None


class Clock:
    def __init__(self):
        self.now_s = 1000.0

    def __call__(self):
        return self.now_s


class MockServer(ThreadingHTTPServer):
    """Lists give `items`, watches give what is `push`ed, and the rest succeeds, unless `answers` has one."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.items = defaultdict(list, nodes=[node()])
        self.answers = defaultdict(deque)  # by (verb, last part of the path): (status, headers, body)
        self.seen = []
        self.watches = defaultdict(list)
        self.kubeconfig = folder / "mock.kubeconfig"
        self.write_kubeconfig({"token": "first"})
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def write_kubeconfig(self, user, scheme="http"):
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"{scheme}://127.0.0.1:{self.server_port}"}}],
            "users": [{"name": "u", "user": user}],
        }
        self.kubeconfig.write_text(json.dumps(config))

    def refuse(self, verb, what, status, times=1, retry_after=None, body=b"{}"):
        headers = {"Retry-After": str(retry_after)} if retry_after else {}
        self.answers[verb, what].extend([(status, headers, body)] * times)

    def push(self, plural, kind, obj=None):
        """To the newest watch: an event, or raw bytes, or None to end it."""
        line = json.dumps({"type": kind, "object": obj}).encode() + b"\n" if obj else kind
        wait_for(lambda: self.watches[plural])[-1].put(line)

    def requests(self, verb, what):
        return [request for request in self.seen if (request["verb"], request["what"]) == (verb, what)]

    def close(self):
        self.shutdown()
        for watches in self.watches.values():
            for lines in watches:
                lines.put(None)
        self.server_close()

    def handle_error(self, *_):
        pass  # clients hang up on purpose


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        query, what = dict(parse_qsl(url.query)), url.path.rpartition("/")[2]
        reading = "watch" if "watch" in query else "list" if query else "get"
        verb = {"POST": "create", "PATCH": "patch"}.get(self.command, reading)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        request = {"verb": verb, "what": what, "query": query, "headers": self.headers, "body": body}
        self.server.seen.append({**request, "at_s": time.monotonic()})
        if answers := self.server.answers[verb, what]:
            self._answer(*answers.popleft())
        elif verb == "watch":
            self._stream(what)
        else:
            listed = {"metadata": {"resourceVersion": "10"}, "items": self.server.items[what]}
            self._answer(200, {}, json.dumps(listed).encode())

    def do_POST(self):
        self.do_GET()

    def do_PATCH(self):
        self.do_GET()

    def _answer(self, status, headers, body):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _stream(self, what):
        lines = queue.Queue()
        self.server.watches[what].append(lines)
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        while line := lines.get():
            self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass
