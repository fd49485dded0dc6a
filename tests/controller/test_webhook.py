"""The real API server calls the real webhook, as the chart registers it."""

import base64
import itertools
import json
import signal
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from koordlet.controller.webhook.certificate import issue
from koordlet.testing import container, pod_document
from tests.deploy.tools import attempt
from tests.profiles.cases import AS_USUAL, CPU, LEFT_WHOLE, MOVED, USUAL, USUAL_CLASS, sizes
from tests.queues.cluster import job, runtime_class
from tests.support.apiserver import wait_for
from tests.support.controller import HOST, SECRET, namespace, profile, review

NUMBERS = itertools.count()


def create(server, where, *containers, dry_run=True, metadata=None, **fields):
    pod = pod_document("p", *containers, namespace=where, **fields)
    pod["metadata"] |= metadata or {}
    return server.request("POST", f"/api/v1/namespaces/{where}/pods{'?dryRun=All' * dry_run}", pod)


def is_moved(server, where):
    return CPU in create(server, where, USUAL)["spec"]["containers"][0]["resources"]["limits"]


def warnings(server, where, *containers, **fields):
    pod = json.dumps(pod_document("p", *containers, namespace=where, **fields))
    done = attempt("kubectl", "create", "--dry-run=server", "-f", "-", stdin=pod, kubeconfig=server.kubeconfig)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.fixture
def server(controller_server, controller):
    controller_server.apply(USUAL_CLASS)
    return controller_server


@pytest.fixture
def jobs(server):
    """A new namespace with the one label."""
    name = server.apply(namespace(f"jobs-{next(NUMBERS)}"))["metadata"]["name"]
    wait_for(lambda: is_moved(server, name))
    return name


def put(server, where, beside):
    for make in beside:
        made = server.apply(make(where))
        if made["kind"] == "ResourceQuota":  # as the quota controller would
            hard = made["spec"]["hard"]
            server.request(
                "PATCH", f"{server.path_of(made)}/status", {"status": {"hard": hard, "used": dict.fromkeys(hard, "0")}}
            )


def eventually(check):
    """The API server's own caches lag too."""

    def passes():
        try:
            check()
        except AssertionError:
            return False
        return True

    try:
        wait_for(passes, 10)
    finally:
        check()


@pytest.mark.parametrize(("containers", "fields", "beside", "expected"), MOVED)
def test_moved(server, jobs, containers, fields, beside, expected):
    put(server, jobs, beside)

    def check():
        pod = create(server, jobs, *containers, **fields)
        assert sizes(pod) == expected
        assert (pod["status"]["qosClass"], pod["spec"]["priority"], pod["spec"]["preemptionPolicy"]) == (
            "BestEffort",
            -100,
            "Never",
        )

    eventually(check)


@pytest.mark.parametrize(("containers", "fields", "beside", "expected"), LEFT_WHOLE)
def test_left_whole_and_its_author_is_told(server, jobs, containers, fields, beside, expected):
    put(server, jobs, beside)
    opted_out = fields | {"labels": fields.get("labels", {}) | {"koordlet.koordinator.sh/batch": "never"}}

    def essence(pod):
        resources = [each["resources"] for each in pod["spec"]["containers"]]
        labels = pod["metadata"].get("labels", {}).keys() - {"koordlet.koordinator.sh/batch"}
        return resources, labels, pod["metadata"].get("annotations"), pod["spec"]["priority"]

    wait_for(lambda: expected in warnings(server, jobs, *containers, **fields))

    assert essence(create(server, jobs, *containers, **fields)) == essence(
        create(server, jobs, *containers, **opted_out)
    )


def test_overhead_stays_native(server, jobs):
    server.apply(runtime_class("sandboxed", {"cpu": "100m", "memory": "32Mi"}))

    pod = create(server, jobs, USUAL, runtimeClassName="sandboxed")

    assert (sizes(pod), pod["spec"]["overhead"]) == ({"main": AS_USUAL}, {"cpu": "100m", "memory": "32Mi"})


def test_the_author_of_a_job_finds_the_reason_in_its_events(server, controller, jobs):
    owner = server.apply(job(1, USUAL, container("helper")) | {"metadata": {"name": "render", "namespace": jobs}})
    reference = {"apiVersion": "batch/v1", "kind": "Job", "name": "render", "uid": owner["metadata"]["uid"]}
    skipped = controller.metric("koordlet_profile_pods_total", result="skipped") or 0

    create(server, jobs, USUAL, container("helper"), dry_run=False, metadata={"ownerReferences": [reference]})

    wait_for(lambda: "container helper has no cpu" in server.kubectl("-n", jobs, "describe", "job", "render"))
    assert controller.metric("koordlet_profile_pods_total", profile="koordlet-batch", result="skipped") == skipped + 1


class Injector(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["request"]
        added = container("proxy", cpu="100m", memory="64Mi"), container("bare")
        patch = json.dumps([{"op": "add", "path": "/spec/containers/-", "value": each} for each in added])
        response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch"}
        response["patch"] = base64.b64encode(patch.encode()).decode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(
            json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).encode()
        )

    def log_message(self, *_):
        pass


def configuration(name, webhook, url, where, **client):
    rules = [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}]
    selector = {"matchLabels": {"kubernetes.io/metadata.name": where}}
    common = {"admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": rules, "namespaceSelector": selector}
    webhooks = [{"name": webhook, "clientConfig": {"url": url, **client}, **common}]
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    return kind | {"metadata": {"name": name}, "webhooks": webhooks}


def test_sidecars_that_a_later_webhook_injects_are_moved_too(server, jobs, request):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(server.ca_file, server.folder / "server.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Injector) as injector:
        injector.socket = tls.wrap_socket(injector.socket, server_side=True)
        threading.Thread(target=injector.serve_forever, args=[0.05], daemon=True).start()
        request.addfinalizer(injector.shutdown)
        bundle, url = (
            base64.b64encode(server.ca_file.read_bytes()).decode(),
            f"https://127.0.0.1:{injector.server_port}",
        )
        made = server.apply(configuration("mesh", "inject.example.com", url, jobs, caBundle=bundle))
        request.addfinalizer(lambda: server.delete(made))

        pod = wait_for(lambda: len((found := create(server, jobs, USUAL))["spec"]["containers"]) == 3 and found)

    assert sizes(pod) == {"main": AS_USUAL, "proxy": ("100", "64Mi") * 2, "bare": ("0", "0", "1500", "1Gi")}
    assert pod["status"]["qosClass"] == "BestEffort"


def test_every_field_gets_through_the_crd_and_a_suffix_is_added_once(server, request):
    server.apply(namespace("fields", "allowed", team="a"))
    server.apply(
        {
            "apiVersion": "v1",
            "kind": "LimitRange",
            "metadata": {"name": "a", "namespace": "fields"},
            "spec": {"limits": [{"type": "Container", "default": {"cpu": "2"}}]},
        }
    )
    spec = {
        "namespaceSelector": {"matchLabels": {"team": "a"}},
        "selector": {"matchLabels": {"app": "x"}},
        "probability": "100%",
        "labels": {"app": "y"},
        "annotations": {"a.b/c": "d"},
        "labelKeysMapping": {"app": "queue"},
        "annotationKeysMapping": {"a.b/c": "copy"},
        "labelSuffixes": {"queue": "-batch"},
        "schedulerName": "other",
        "qosClass": "BE",
        "priorityClassName": "koord-batch",
        "koordinatorPriority": 3,
        "patch": {"spec": {"terminationGracePeriodSeconds": 7, "volumes": [{"name": "v", "emptyDir": {}}]}},
    }
    made = server.apply(profile("fields", **spec))
    request.addfinalizer(lambda: server.delete(made))

    pod = wait_for(
        lambda: (found := create(server, "fields", USUAL, labels={"app": "x"}))["spec"]["priority"] and found
    )

    assert made["spec"] == spec
    assert pod["metadata"]["labels"] == {
        "app": "y",
        "queue": "y-batch",
        "koordinator.sh/qosClass": "BE",
        "koordinator.sh/priority": "3",
    }
    assert pod["metadata"]["annotations"]["copy"] == "d"
    assert (pod["spec"]["schedulerName"], pod["spec"]["terminationGracePeriodSeconds"]) == ("other", 7)
    assert (sizes(pod), pod["spec"]["volumes"][-1]["name"]) == ({"main": AS_USUAL}, "v")


def test_it_stands_down_beside_koord_managers_webhook(server, controller, jobs):
    name = "koordinator-mutating-webhook-configuration"
    theirs = server.apply(configuration(name, "mpod-create.koordinator.sh", "https://127.0.0.1:1", "no-such-namespace"))

    wait_for(lambda: not is_moved(server, jobs))
    assert "left to it" in controller.log
    server.delete(theirs)
    wait_for(lambda: is_moved(server, jobs))


@pytest.mark.parametrize("kind", ["mutating", "validating"])
@pytest.mark.parametrize(
    ("body", "how", "status", "said"),
    [
        (b"{", {}, 400, "no AdmissionReview"),
        (b"[" * 100_000, {}, 400, "no AdmissionReview"),
        (b'{"apiVersion": "admission.k8s.io/v1"}', {}, 400, "`request`"),
        (review({}, "a", operation="DELETE"), {}, 400, "only the creation of a Pod"),
        (b"", {"Content_Length": str(17 * 2**20)}, 413, "16 MiB"),
        (b"a: b", {"Content_Type": "text/yaml"}, 415, "application/json"),
        (b"", {"method": "GET"}, 405, ""),
        (review({}, "a"), {"path": "/check-quota"}, 404, "only the API server"),
        (review({}, "a"), {"path": f"/mutate-pod/{'0' * 32}"}, 404, "only the API server"),
    ],
    ids=["cut short", "deep", "no request", "a deletion", "oversized", "YAML", "GET", "no token", "a wrong token"],
)
def test_bad_requests_get_a_clear_refusal(controller, kind, body, how, status, said):
    answered, text = controller.call(kind, body, **how)

    assert (answered, said in text) == (status, True), text


@pytest.mark.parametrize(
    "pod",
    [
        {},
        {"metadata": []},
        {"metadata": "a", "spec": 1},
        {"spec": {"containers": [{"name": "a", "resources": {"limits": {"cpu": "-1"}}}]}},
    ],
)
def test_a_pod_that_cannot_be_read_is_left_to_the_api_server(controller, jobs, pod):
    response = json.loads(controller.call("mutating", review(pod, jobs))[1])["response"]

    assert (response["allowed"], "patch" in response) == (True, False)
    assert "cannot be read" in response["warnings"][0]


@pytest.mark.parametrize("text", [b'"\xff"', b'"\\ud800"', b"1e999"], ids=repr)
def test_broken_json_in_a_pod_is_no_way_past_a_quota(controller, jobs, text):
    body = review({"metadata": {"managedFields": "here"}}, jobs).replace(b'"here"', text)

    answers = [json.loads(controller.call(kind, body)[1])["response"] for kind in ("mutating", "validating")]

    assert [(each["uid"], each["allowed"]) for each in answers] == [("1", True), ("1", False)]


def test_large_pods(server, controller, jobs):
    variables = [{"name": f"V{n}", "value": "x" * 100} for n in range(4000)]
    crowd = [container(f"c{n}", cpu="10m", memory="1Mi") for n in range(257)]
    body = review(pod_document("p", USUAL | {"env": variables}), jobs)

    assert sizes(create(server, jobs, USUAL | {"env": variables})) == {"main": AS_USUAL}
    assert "more than 256 containers" in warnings(server, jobs, *crowd)
    stalled, path = controller.connect("mutating")
    stalled.request("POST", path, body[:1000], {"Content-Type": "application/json", "Content-Length": len(body)})
    wait_for(lambda: "too many pods of over 256 KiB" in controller.call("validating", body)[1], 8)
    assert is_moved(server, jobs)
    stalled.send(body[1000:])
    assert b"JSONPatch" in stalled.getresponse().read()


def test_a_certificate_near_its_end_is_renewed(server, controller, jobs):
    old = issue(HOST, datetime.now(UTC) - timedelta(days=300))
    earlier = controller.metric("koordlet_webhook_certificate_expiry_timestamp_seconds")
    made = controller.log.count("made a certificate")

    server.request("PATCH", SECRET, {"data": {key: base64.b64encode(text).decode() for key, text in old.items()}})

    wait_for(lambda: controller.log.count("made a certificate") == made + 1)
    current = base64.b64decode(server.request("GET", SECRET)["data"]["tls.crt"]).decode()
    wait_for(lambda: controller.connect("mutating")[0].sock.getpeercert(True) == ssl.PEM_cert_to_DER_cert(current))
    assert controller.metric("koordlet_webhook_certificate_expiry_timestamp_seconds") >= earlier
    assert base64.b64decode(controller.registration("mutating")["caBundle"]).count(b"BEGIN CERTIFICATE") == 2
    wait_for(lambda: is_moved(server, jobs))


@pytest.mark.parametrize("number", [signal.SIGSTOP, signal.SIGKILL], ids=["hung", "dead"])
def test_its_death_blocks_no_pod(server, controller, jobs, number):
    controller.process.send_signal(number)
    try:
        assert not is_moved(server, jobs)
        assert create(server, jobs, container(batch_cpu=500, batch_memory="1Gi"))
    finally:
        if number == signal.SIGSTOP:
            controller.process.send_signal(signal.SIGCONT)
        else:
            controller.process.wait()
            controller.start().ready()
            server.request("DELETE", "/apis/coordination.k8s.io/v1/namespaces/koordinator-system/leases")
    wait_for(lambda: is_moved(server, jobs))
