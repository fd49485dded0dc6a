"""ResourceQuotas on reclaimed resources, beside Kubernetes' own quota controller."""

import itertools
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from koordlet.api.objects import convert
from koordlet.api.quotas import ResourceQuota
from koordlet.controller.quotas import ADMITTED, KEPT_S, Recount
from koordlet.testing import container, pod_document
from tests.deploy.tools import program
from tests.support.apiserver import RequestError, wait_for
from tests.support.controller import Controller, namespace, quota, review

CPU, MEMORY = "requests.kubernetes.io/batch-cpu", "requests.kubernetes.io/batch-memory"
HALF_A_CORE = container(cpu="500m", memory="1Gi")
NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def server(controller_server, controller):
    flags = ["--controllers=resourcequota-controller", "--resource-quota-sync-period=1s", "--leader-elect=false"]
    command = [program("kube-controller-manager"), f"--kubeconfig={controller_server.kubeconfig}", "--secure-port=0"]
    with subprocess.Popen([*command, *flags], stderr=subprocess.DEVNULL) as manager:
        yield controller_server
        manager.kill()


class Tenant:
    def __init__(self, server):
        self.server, self.name = server, f"tenant-{next(NUMBERS)}"
        server.apply(namespace(self.name))
        wait_for(lambda: self.create("probe", dry_run=True)["spec"]["priority"])

    def cap(self, hard, **spec):
        self._quota = self.server.apply(quota(self.name, hard, **spec))
        wait_for(lambda: self.used().keys() == hard.keys() == self._status().get("hard", {}).keys(), 90)

    def used(self):
        return self._status().get("used", {})

    def _status(self):
        return self.server.get(self._quota)["status"]

    def create(self, name, *containers, dry_run=False, **fields):
        pod = pod_document(name, *containers or [HALF_A_CORE], namespace=self.name, **fields)
        return self.server.request("POST", f"/api/v1/namespaces/{self.name}/pods{'?dryRun=All' * dry_run}", pod)

    def refusal(self, *arguments, **options):
        try:
            self.create(*arguments, **options)
        except RequestError as error:
            return str(error)
        return ""


@pytest.fixture
def tenant(server):
    return Tenant(server)


def test_a_cap_counts_earlier_pods_refuses_in_kubernetes_words_and_frees_what_ends(server, tenant):
    first = tenant.create("first")
    tenant.cap({CPU: "1000", MEMORY: "8Gi", "pods": "10"})
    assert tenant.used() == {CPU: "500", MEMORY: "1Gi", "pods": "1"}
    second = tenant.create("second")

    refusal = tenant.refusal("third")

    assert refusal.startswith("403")
    assert f"exceeded quota: cap, requested: {CPU}=500, used: {CPU}=1000, limited: {CPU}=1000" in refusal
    assert tenant.refusal("service", labels={"koordlet.koordinator.sh/batch": "never"}) == ""
    wait_for(lambda: ADMITTED not in server.get(tenant._quota)["metadata"].get("annotations", {}))
    server.delete(first)
    server.request("PATCH", f"{server.path_of(second)}/status", {"status": {"phase": "Succeeded"}})
    wait_for(lambda: tenant.used() == {CPU: "0", MEMORY: "0", "pods": "1"})
    wait_for(lambda: not tenant.refusal("third"))


@pytest.mark.parametrize(
    ("key", "fitting"),
    [("requests.kubernetes.io/batch-cpu", 4), ("kubernetes.io/batch-cpu", 4), ("limits.kubernetes.io/batch-cpu", 2)],
)
def test_each_spelling_counts(tenant, key, fitting):
    tenant.cap({key: "1000"})
    sized = container(requests={"cpu": "250m"}, cpu="500m", memory="1Gi")

    assert [bool(tenant.refusal(f"p{n}", sized)) for n in range(5)] == [False] * fitting + [True] * (5 - fitting)


def test_a_native_limit_is_no_way_round_a_cap_on_limits(tenant):
    tenant.cap({"limits.kubernetes.io/batch-cpu": "1000"})
    evasive = container(requests={"batch_cpu": 100}, cpu=8, memory="1Gi")

    refusal = tenant.refusal("p", evasive, labels={"koordlet.koordinator.sh/batch": "never"})

    assert "failed quota: cap: must specify limits.kubernetes.io/batch-cpu" in refusal


def test_mid_resources_and_scopes(tenant):
    tenant.cap({"requests.kubernetes.io/mid-memory": "1Gi"}, scopes=["Terminating"])
    mid = container(mid_cpu=100, mid_memory="2Gi")

    assert "exceeded quota" in tenant.refusal("timed", mid, activeDeadlineSeconds=60)
    assert tenant.refusal("untimed", mid) == tenant.refusal("batch", activeDeadlineSeconds=60) == ""


def test_a_dry_run_is_judged_and_takes_nothing(tenant):
    tenant.cap({CPU: "500"})

    assert [tenant.refusal("p", dry_run=True) for _ in range(3)] == [""] * 3
    assert "exceeded quota" in tenant.refusal("p", container(cpu=1, memory="1Gi"), dry_run=True)
    assert tenant.used() == {CPU: "0"}


def test_a_rush_gets_exactly_the_cap(server, tenant):
    tenant.cap({CPU: "5000"})

    with ThreadPoolExecutor(20) as pool:
        refusals = list(pool.map(tenant.refusal, (f"p{n}" for n in range(40))))
    refusals += (tenant.refusal(f"p{n}") for n in range(40, 50))  # in place of any that was told to try again

    assert refusals.count("") == len(server.request("GET", f"/api/v1/namespaces/{tenant.name}/pods")["items"]) == 10
    assert tenant.used() == {CPU: "5k"}


def test_two_replicas_never_give_away_the_same_room(server, controller, tenant):
    tenant.cap({CPU: "5000"})

    def is_allowed(replica, number):
        pod = pod_document(f"p{number}", container(batch_cpu=500))
        pod["metadata"]["uid"] = f"{tenant.name}-{number}"
        return json.loads(replica.call("validating", review(pod, tenant.name))[1])["response"]["allowed"]

    with Controller(server, "second") as second, ThreadPoolExecutor(16) as pool:
        allowed = list(pool.map(is_allowed, itertools.cycle((second.ready(), controller)), range(40)))
        asked = second.metric("koordlet_quota_checks_total")

    assert (sum(allowed), asked) == (10, 20)


def test_a_pod_that_never_appears_gives_its_room_back_after_a_while():
    client = Mock()
    document = quota("a", {CPU: "1000"}) | {"status": {"used": {CPU: "500"}}}
    document["metadata"]["annotations"] = {ADMITTED: json.dumps({"uid": {CPU: 500}})}
    recount, quotas = Recount(client), [convert(document, ResourceQuota)]

    assert [list(recount.writes(quotas, (), now_s)) for now_s in (100, 99 + KEPT_S)] == [[], []]
    [(_, write)] = recount.writes(quotas, (), 100 + KEPT_S)
    write()

    patch = client.send.call_args.kwargs["body"]
    assert (patch["status"]["used"], patch["metadata"]["annotations"]) == ({CPU: "0"}, {ADMITTED: None})
