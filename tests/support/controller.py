"""The chart on a real API server, and the real `koordlet controller` on loopback with the chart's rights."""

import base64
import json
import os
import re
import socket
import ssl
import sys
from http.client import HTTPSConnection

from tests.deploy.tools import DEPLOY, NAMESPACE, attempt
from tests.support.apiserver import ApiServer, wait_for
from tests.support.daemon import Daemon

HOST = f"koordlet-controller.{NAMESPACE}.svc"
CONFIGURATIONS = {
    kind: f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations/koordlet"
    for kind in ("mutating", "validating")
}
SECRET = f"/api/v1/namespaces/{NAMESPACE}/secrets/koordlet-webhook-tls"


def bare_server(folder, *flags):
    # The first follows a Service's external name. No kubelet would lift the taint of a new node.
    return ApiServer(
        folder, ["--enable-aggregator-routing=false", "--disable-admission-plugins=TaintNodesByCondition", *flags]
    )


def install(server, *helm_flags):
    """Returns the port on loopback at which the API server calls the webhooks."""
    flags = ["--namespace", NAMESPACE, "--create-namespace", *helm_flags]
    done = attempt("helm", "install", "koordlet", DEPLOY / "chart", *flags, kubeconfig=server.kubeconfig)
    assert done.returncode == 0, done.stderr
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    service = f"/api/v1/namespaces/{NAMESPACE}/services/koordlet-controller"
    server.request("PATCH", service, {"spec": {"type": "ExternalName", "externalName": "127.0.0.1"}})
    for path in CONFIGURATIONS.values():
        patch = [{"op": "replace", "path": "/webhooks/0/clientConfig/service/port", "value": port}]
        server.request("PATCH", path, patch, "application/json-patch+json")
    return port


class Controller(Daemon):
    def __init__(self, server, name, *flags, port=0):
        kubeconfig = server.token_kubeconfig(NAMESPACE, "koordlet-controller")
        addresses = ["--addr=127.0.0.1:0", f"--webhook-addr=127.0.0.1:{port}"]
        self.command = [
            sys.executable,
            "-m",
            "koordlet",
            "controller",
            f"--kubeconfig={kubeconfig}",
            *addresses,
            *flags,
        ]
        self.environment = os.environ | {"KUBECONFIG": os.devnull}
        self._log_path, self._server = server.folder / f"{name}.log", server

    def ready(self):
        wait_for(lambda: self.get("/readyz")[0] == 200 and self.registration("validating").get("caBundle"), 90)
        return self

    def registration(self, kind):
        return self._server.request("GET", CONFIGURATIONS[kind])["webhooks"][0]["clientConfig"]

    def connect(self, kind):
        """As the API server does. Returns the connection and the path."""
        registered = self.registration(kind)
        tls = ssl.create_default_context(cadata=base64.b64decode(registered["caBundle"]).decode())
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        port = int(re.search(r"webhooks=\S+:(\d+)", self.log)[1])
        connection = HTTPSConnection("127.0.0.1", port, timeout=30)
        plain = socket.create_connection(("127.0.0.1", port), 30)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sock = tls.wrap_socket(plain, server_hostname=HOST)
        return connection, registered["service"]["path"]

    def call(self, kind, body, *, path=None, method="POST", **headers):
        connection, registered = self.connect(kind)
        try:
            headers = {"Content-Type": "application/json"} | {name.replace("_", "-"): v for name, v in headers.items()}
            connection.request(method, path or registered, body, headers)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()


def review(pod, namespace, uid="1", **request):
    request = {
        "uid": uid,
        "operation": "CREATE",
        "kind": {"kind": "Pod"},
        "namespace": namespace,
        "object": pod,
        **request,
    }
    return json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).encode()


def profile(name, own_annotations=None, **spec):
    metadata = {"name": name, "annotations": own_annotations or {}}
    return {
        "apiVersion": "config.koordinator.sh/v1alpha1",
        "kind": "ClusterColocationProfile",
        "metadata": metadata,
        "spec": spec,
    }


def namespace(name, batch="all", **labels):
    labels |= {"koordlet.koordinator.sh/batch": batch} if batch else {}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def quota(where, hard, name="cap", **spec):
    metadata = {"name": name, "namespace": where}
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard, **spec}}


def agents_pod(node, *, ready=True, where=NAMESPACE, started="2020-01-01T00:00:00Z"):
    labels = {"app.kubernetes.io/name": "koordlet"}
    spec = {"nodeName": node, "containers": [{"name": "koordlet", "image": "example"}]}
    spec |= {"serviceAccountName": "koordlet"} if where == NAMESPACE else {}
    state = {"running": {"startedAt": started}} if ready else {"waiting": {"reason": "CrashLoopBackOff"}}
    container = {"name": "koordlet", "image": "example", "imageID": "", "ready": ready, "restartCount": 0}
    state = {"running": None, "waiting": None} | state
    status = {
        "conditions": [{"type": "Ready", "status": str(ready)}],
        "containerStatuses": [container | {"state": state}],
    }
    metadata = {"name": f"koordlet-{node}", "namespace": where, "labels": labels}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status}
