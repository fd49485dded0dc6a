"""The real `koordlet admission-check`, with its shipped RBAC, on a real API server. The tests play Kueue's part."""

import os
import signal
import sys
from contextlib import ExitStack

import pytest

from koordlet.kube.client import connect
from koordlet.kube.election import Election
from koordlet.queues.room.snapshot import POD_SET
from koordlet.testing import cluster_queue, container, pod_set, reservation, resource_flavor, workload
from tests.deploy.tools import DEPLOY, NAMESPACE, kustomize, program
from tests.queues.cluster import BATCH_CPU, KUEUE, batch_node, batch_pod, custom
from tests.support.apiserver import wait_for
from tests.support.daemon import Daemon

NAME = "koordlet-admission-check"
FOLDER = DEPLOY / "admission-check"
PATIENCE_S = 120


class Replica(Daemon):
    def __init__(self, log_path, *flags):
        # The workloads here were reserved long ago.
        self.command = [
            sys.executable,
            "-m",
            "koordlet",
            "admission-check",
            "--addr=127.0.0.1:0",
            "--max-wait=0",
            *flags,
        ]
        self.environment = os.environ | {"KUBECONFIG": os.devnull}
        self._log_path = log_path


@pytest.fixture
def kubeconfig(empty_cluster):
    """The service account's, once its Deployment has passed the restricted Pod Security level."""
    program("kubectl")
    server = empty_cluster.server
    labels = {"pod-security.kubernetes.io/warn": "restricted"}
    server.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}})
    server.kubectl("apply", "--warnings-as-errors", "-k", FOLDER)
    yield server.token_kubeconfig(NAMESPACE, NAME)
    server.request("DELETE", f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases")


@pytest.fixture
def start(kubeconfig, tmp_path):
    with ExitStack() as stack:
        yield lambda name, *flags: stack.enter_context(Replica(tmp_path / name, f"--kubeconfig={kubeconfig}", *flags))


class FakeKueue:
    def __init__(self, cluster, version="v1beta2"):
        self._cluster, self._version = cluster, version
        cluster.install_kueue(version)
        self.ours, self.theirs = (
            {
                "apiVersion": f"{KUEUE}/{version}",
                "kind": "AdmissionCheck",
                "metadata": {"name": name},
                "spec": {"controllerName": owner},
            }
            for name, owner in (("room", "koordlet.koordinator.sh/capacity"), ("other", "example.com/other"))
        )
        cluster.add(self.ours, self.theirs, resource_flavor(version=version))

    def reserve(self, name, cores, devices=None, **fields):
        pods = pod_set("main", container(batch_cpu=1000, **(devices or {})), count=cores)
        checks = {"room": "Pending", "other": "Pending"}
        document = workload(name, pods, reserved_in="batch", checks=checks, version=self._version, **fields)
        self._cluster.add({**document, "status": None})
        self._apply(document, document["status"])
        return document

    def admit(self, document):
        """As Kueue does, it applies every entry as its own."""
        status = self._cluster.server.get(document)["status"]
        status["conditions"].append(status["conditions"][0] | {"type": "Admitted"})
        self._apply(document, status)

    def entry(self, document, check="room"):
        return next(
            each for each in self._cluster.server.get(document)["status"]["admissionChecks"] if each["name"] == check
        )

    def awaits(self, document, state, text=""):
        wait_for(lambda: (entry := self.entry(document))["state"] == state and text in entry["message"], PATIENCE_S)
        return self.entry(document)

    def _apply(self, document, status):
        body = {key: document[key] for key in ("apiVersion", "kind", "metadata")} | {"status": status}
        path = f"{self._cluster.server.path_of(document)}/status?fieldManager=kueue-admission&force=true"
        self._cluster.server.request("PATCH", path, body, "application/apply-patch+yaml")


def resize(cluster, node, millicores):
    cluster.change(node, {"status": {"allocatable": {BATCH_CPU: str(millicores)}}}, "/status")


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
def test_a_workloads_life(empty_cluster, start, version):
    kueue, server, node = FakeKueue(empty_cluster, version), empty_cluster.server, batch_node("n", 3000)
    empty_cluster.add(node)
    low, high = kueue.reserve("low", 2), kueue.reserve("high", 2, priority=5)
    theirs = kueue.entry(high, "other")

    replica = start("log", "--retry-after=2s")

    assert f"kueue={KUEUE}/{version}" in replica.log
    assert kueue.awaits(high, "Ready")["podSetUpdates"] == [{"name": "main", "annotations": {POD_SET: "high/main"}}]
    kueue.awaits(low, "Pending", "no room for 1 of 2 pods: short of batch-cpu on 1 node (1000m needed, 0m free)")
    assert [(each["type"], each["status"]) for each in server.get(kueue.ours)["status"]["conditions"]] == [
        ("Active", "True")
    ]
    assert "status" not in server.get(kueue.theirs)
    [owned] = [each["fieldsV1"] for each in server.get(high)["metadata"]["managedFields"] if each["manager"] == NAME]
    assert {key: list(fields) for key, fields in owned["f:status"].items()} == {
        "f:admissionChecks": ['k:{"name":"room"}']
    }

    kueue.admit(high)
    pods = [batch_pod(f"high-{i}", 1000, "n", annotations={POD_SET: "high/main"}) for i in range(2)]
    empty_cluster.add(*pods)
    resize(empty_cluster, node, 4000)
    kueue.awaits(low, "Ready")

    resize(empty_cluster, node, 1000)
    server.delete(pods[1])
    empty_cluster.add(batch_pod("replacement", 1000, annotations={POD_SET: "high/main"}))
    assert "requeueAfterSeconds" not in kueue.awaits(
        high, "Retry", "It lost its room for 2 s. main: no room for 1 of 1"
    )
    assert "podSetUpdates" not in kueue.awaits(low, "Pending")
    assert kueue.entry(high, "other") == theirs

    wait_for(lambda: replica.metric("koordlet_admission_transitions_total", state="Retry") == 1)
    assert replica.metric("koordlet_admission_transitions_total", state="Ready") == 2
    assert replica.metric("koordlet_admission_workloads", state="waiting") == 1
    assert replica.metric("koordlet_admission_api_requests_total", code="403") is None
    assert (replica.get("/readyz"), replica.stop()) == ((200, "ok\n"), 0)
    assert "level=warning" not in replica.log


def test_a_device_class_and_a_strict_queue_whose_quota_cannot_be_parsed(empty_cluster, start):
    kueue, gpu = FakeKueue(empty_cluster), "example.com/gpu"
    strict = cluster_queue("batch", {"default": {"batch_cpu": "1e1.5"}})
    strict["spec"]["queueingStrategy"] = "StrictFIFO"
    empty_cluster.add(batch_node("n", 3000), strict)
    first, second = kueue.reserve("first", 1, {gpu: 1}, priority=5), kueue.reserve("second", 1)
    start("log")
    kueue.awaits(first, "Pending", f"short of {gpu}")
    kueue.awaits(second, "Pending", "batch is StrictFIFO")

    empty_cluster.add(custom("resource.k8s.io/v1", "DeviceClass", {"extendedResourceName": gpu}))

    kueue.awaits(first, "Ready", "Not checked: a DeviceClass's devices.")


def test_the_next_leader_carries_on(empty_cluster, start):
    kueue, node = FakeKueue(empty_cluster), batch_node("n", 4000)
    empty_cluster.install_reservations()
    held = reservation("r", container(batch_cpu=1000), owners={"team": "a"}, on="n")
    empty_cluster.add(node, held)
    passed, running = kueue.reserve("passed", 1), kueue.reserve("running", 2, priority=1)
    first = start("first", "--retry-after=1h")
    kueue.awaits(passed, "Ready")
    kueue.admit(running)
    kueue.admit(passed)
    second = start("second", "--retry-after=1h")
    resize(empty_cluster, node, 3000)
    lost = kueue.awaits(passed, "Pending", "It has lost its room")
    wait_for(lambda: second.get("/readyz")[0] == 200)
    assert [each.metric("koordlet_admission_leader") for each in (first, second)] == [1, 0]
    assert second.metric("koordlet_admission_api_requests_total", verb="list") is None

    assert first.stop() == 0
    urgent = kueue.reserve("urgent", 1, priority=9)

    kueue.awaits(urgent, "Pending", "1000m in Reservations")
    assert (kueue.entry(running)["state"], kueue.entry(passed)) == ("Ready", lost)
    assert second.metric("koordlet_admission_workloads", state="lost") == 1
    empty_cluster.server.delete(held)
    kueue.awaits(passed, "Ready")
    assert kueue.entry(urgent)["state"] == "Pending"


def test_it_decides_nothing_while_it_cannot_see_the_pods(empty_cluster, start):
    kueue = FakeKueue(empty_cluster)
    role = kustomize(FOLDER)["ClusterRole", NAME]
    role["rules"][0]["resources"].remove("pods")
    empty_cluster.change(role, {"rules": role["rules"]})
    empty_cluster.add(batch_node("n", 1000))
    waiting = kueue.reserve("w", 1)

    replica = start("log")

    wait_for(lambda: "cannot list pods" in replica.get("/readyz")[1], PATIENCE_S)
    wait_for(lambda: replica.metric("koordlet_admission_stale") == 1)
    assert (replica.get("/healthz")[0], kueue.entry(waiting)["message"]) == (200, "")
    assert replica.stop(signal.SIGINT) == 0


def test_a_dead_leaders_lease_is_taken_only_after_its_term(kubeconfig):
    now_s = 0
    one, other = (
        Election(connect(kubeconfig, 0, 0), NAMESPACE, NAME, name, lambda: now_s) for name in ("one", "other")
    )

    def leaders(at_s, *steppers):
        nonlocal now_s
        now_s = at_s
        for each in steppers:
            each.step()
        return [bool(one.term), bool(other.term)]

    assert leaders(0, one, other) == [True, False]
    assert leaders(9, one, other) == [True, False]
    first_term = one.term
    assert leaders(23, other) == [False, False]
    assert leaders(24, other, one) == [False, True]
    other.resign()
    assert leaders(25, one, other) == [True, False]
    assert one.term != first_term


@pytest.mark.parametrize("flag", ["--retry-after=soon", "--max-wait=-1m", "--addr=9317"])
def test_a_bad_flag(command, flag):
    done = command("admission-check", flag)

    assert done.code == 1
    assert done.err.startswith(f"koordlet: {flag.partition('=')[0]}: ")


def test_it_may_write_only_statuses_and_its_own_lease():
    objects = kustomize(FOLDER)
    rules = [rule for kind in ("ClusterRole", "Role") for rule in objects[kind, NAME]["rules"]]

    assert [(rule["resources"], rule.get("resourceNames")) for rule in rules if rule["verbs"] != ["list", "watch"]] == [
        (["workloads/status", "admissionchecks/status"], None),
        (["leases"], [NAME]),
    ]
