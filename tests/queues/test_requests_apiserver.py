"""Generated pods get the requests that the real API server gives them, and that its ResourceQuota charges."""

import base64
import json
import os
import random
import ssl
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from koordlet.api.limit_ranges import LimitRange
from koordlet.api.objects import convert
from koordlet.api.quantity import parse_amount
from koordlet.queues.defaulting import Defaults, RuntimeClass, as_created
from koordlet.queues.objects.templates import PlannedPod
from koordlet.testing import container, pod_document
from tests.queues.cluster import BATCH_CPU, BATCH_MEMORY, limit_range, runtime_class
from tests.support.apiserver import RequestError, wait_for

PODS = int(os.environ.get("KOORDLET_GENERATED", "60"))  # for each case of LimitRanges
NATIVE = ("cpu", "memory", "ephemeral-storage")
UNITS = {"cpu": "m", "memory": "Mi", "ephemeral-storage": "M", BATCH_CPU: ""}
SANDBOX = runtime_class("requests-sandbox", {"cpu": "45m", "memory": "24Mi"})
LIMIT_RANGES = {
    "none": [],
    "both": [{"default": {"cpu": "900m", "memory": "1Gi"}, "defaultRequest": {"cpu": "150m", BATCH_CPU: "300"}}],
    "bounds": [{"max": {"cpu": "950m"}, "min": {"cpu": "20m", "memory": "30Mi"}}],
    "two": [{"default": {"memory": "800Mi"}}, {"defaultRequest": {"ephemeral-storage": "70M"}}],
}


def resources(rng, names, scale=1):
    result = {"requests": {}, "limits": {}}
    for name in names:
        amounts = sorted(rng.randint(0, 1000) * scale for _ in result)
        for part, amount in zip(result, amounts, strict=True):
            if rng.random() < 0.4:
                result[part][name] = f"{amount}{UNITS[name]}"
    return result


def generated_pod(rng, name, namespace):
    def containers(prefix, count):
        return [container(f"{prefix}{i}") | {"resources": resources(rng, UNITS)} for i in range(count)]

    init = [
        each | ({"restartPolicy": "Always"} if rng.random() < 0.5 else {})
        for each in containers("i", rng.randint(0, 3))
    ]
    spec = {"resources": resources(rng, ("cpu", "memory"), scale=20)} if rng.random() < 0.3 else {}
    if rng.random() < 0.3:
        spec["runtimeClassName"] = SANDBOX["metadata"]["name"]
    return pod_document(name, *containers("c", rng.randint(1, 3)), init=init, namespace=namespace, **spec)


def make_namespace(server, name, items):
    server.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    ranges = [limit_range(f"range-{i}", name, **item) for i, item in enumerate(items)]
    for document in (*ranges, SANDBOX):
        server.apply(document)
    return ranges


def resources_of(pod):
    spec = pod.spec
    return (
        [each.resources for each in (*spec.init_containers, *spec.containers)],
        spec.resources.requests,
        spec.overhead,
    )


def predicted(document, ranges, **options):
    defaults = Defaults.of([convert(each, LimitRange) for each in ranges], [convert(SANDBOX, RuntimeClass)])
    return resources_of(as_created(convert(document, PlannedPod), defaults, **options))


def create(server, document, query=""):
    """The pod as stored, or the server's refusal."""
    try:
        return server.request("POST", f"/api/v1/namespaces/{document['metadata']['namespace']}/pods{query}", document)
    except RequestError as error:
        return str(error)


def add_quota(server, namespace):
    """No controller runs to start its status; the API server keeps it up from there."""
    hard = {f"requests.{name}": "1P" for name in NATIVE}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "all", "namespace": namespace}}
    server.apply(quota | {"spec": {"hard": hard}, "status": {"hard": hard, "used": dict.fromkeys(hard, "0")}})
    huge = container(cpu="100m", memory="100Mi", **{"ephemeral-storage": "2P"})
    wait_for(lambda: "exceeded quota" in create(server, pod_document("huge", huge, namespace=namespace), "?dryRun=All"))
    return quota


@pytest.mark.parametrize("case", LIMIT_RANGES)
def test_generated_pods(apiserver, command, case):
    namespace, rng = f"requests-{case}", random.Random(case)
    ranges = make_namespace(apiserver, namespace, LIMIT_RANGES[case])

    def requests(document):
        return command("requests", "-f", "-", "-o", "json", given=[document, *ranges, SANDBOX])

    accepted = []
    for document in (generated_pod(rng, f"pod-{i}", namespace) for i in range(PODS)):
        stored, foreseen = create(apiserver, document, "?dryRun=All"), "would refuse" in requests(document).err
        if isinstance(stored, str):
            assert foreseen or "resources" in document["spec"], stored  # pod-level resources have rules of their own
            continue
        assert not foreseen, document
        assert predicted(document, ranges) == resources_of(convert(stored, PlannedPod)), document
        for group in ("containers", "initContainers"):  # a quota wants these two named in every container
            for written, filled in zip(document["spec"][group], stored["spec"].get(group, ()), strict=True):
                unnamed = {"cpu", "memory"} - filled["resources"].get("requests", {}).keys()
                written["resources"]["requests"] |= dict.fromkeys(unnamed, "0")
        accepted.append(document)

    quota, expected, charged = add_quota(apiserver, namespace), Counter(), 0
    for document in accepted:
        if isinstance(create(apiserver, document), dict):
            charged += 1
            expected.update(json.loads(requests(document).out)[0]["requests"])
            used = apiserver.get(quota)["status"]["used"]
            assert [parse_amount(name, used[f"requests.{name}"]) for name in NATIVE] == [expected[n] for n in NATIVE], (
                document
            )
    print(f"{case}: {PODS} pods, {len(accepted)} accepted, {charged} charged")
    assert charged > PODS / 4
    apiserver.request("DELETE", f"/api/v1/namespaces/{namespace}/pods?gracePeriodSeconds=0")


class RenamingWebhook(BaseHTTPRequestHandler):
    """Stands in for Koordinator's, on a container whose limits are 500m and 64Mi."""

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        renamed = {BATCH_CPU: "500", BATCH_MEMORY: "64Mi"}
        patch = [
            {"op": "replace", "path": "/spec/containers/0/resources", "value": {"requests": renamed, "limits": renamed}}
        ]
        answer = {
            "allowed": True,
            "patchType": "JSONPatch",
            "patch": base64.b64encode(json.dumps(patch).encode()).decode(),
        }
        review["response"] = answer | {"uid": review.pop("request")["uid"]}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())

    def log_message(self, *_):
        pass


def test_a_limit_range_puts_its_defaults_back_after_a_webhook(apiserver):
    namespace = "requests-webhook"
    ranges = make_namespace(apiserver, namespace, [{"defaultRequest": {"cpu": "150m"}}])
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(apiserver.ca_file, apiserver.folder / "server.key")
    webhook = HTTPServer(("127.0.0.1", 0), RenamingWebhook)
    webhook.socket = tls.wrap_socket(webhook.socket, server_side=True)
    threading.Thread(target=webhook.serve_forever, daemon=True).start()
    hook = {
        "name": "rename.example.com",
        "clientConfig": {
            "url": f"https://127.0.0.1:{webhook.server_port}/",
            "caBundle": base64.b64encode(apiserver.ca_file.read_bytes()).decode(),
        },
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    configuration = kind | {"metadata": {"name": namespace}, "webhooks": [hook]}
    document = pod_document("p", container(cpu="500m", memory="64Mi"), namespace=namespace)
    apiserver.apply(configuration)
    try:
        wait_for(lambda: BATCH_CPU in json.dumps(create(apiserver, document, "?dryRun=All")))
        stored = convert(create(apiserver, document, "?dryRun=All"), PlannedPod)
    finally:
        apiserver.delete(configuration)
        webhook.shutdown()
        webhook.server_close()

    assert stored.spec.containers[0].resources.requests == {"cpu": 150, BATCH_CPU: 500, BATCH_MEMORY: 64 * 1024**2}
    assert predicted(document, ranges, as_batch=True) == resources_of(stored)
