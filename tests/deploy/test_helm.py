"""The life of a release, with the real helm on a real API server. The tests play the Job's controller and kubelet."""

import base64
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from tests.deploy import objects
from tests.deploy.tools import DEPLOY, NAMESPACE, attempt, program
from tests.support.apiserver import ApiServer, wait_for
from tests.support.needs import need_apiserver

CHART = DEPLOY / "chart"
RELEASED = Path(__file__).with_name("koordlet-0.1.0.tgz")
CLASS = "/apis/scheduling.k8s.io/v1/priorityclasses/koord-batch"
JOBS = f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs"
SECRET = f"/api/v1/namespaces/{NAMESPACE}/secrets/koordlet-metrics-token"
OFFERED = {f"kubernetes.io/{tier}-{resource}": "100" for tier in ("batch", "mid") for resource in ("cpu", "memory")}
MARKS = {"koordlet.koordinator.sh/publishes-capacity": "true", "node.koordinator.sh/originExtendedAllocatable": "{}"}
KINDS = "daemonset,job,secret,configmap,service,serviceaccount,role,rolebinding,clusterrole,clusterrolebinding"
KINDS += ",deployment,mutatingwebhookconfiguration,validatingwebhookconfiguration"
KINDS += ",priorityclass,validatingadmissionpolicy,validatingadmissionpolicybinding"


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    """Helm would not adopt what the other tests have applied."""
    program("helm")
    need_apiserver()
    with ApiServer(tmp_path_factory.mktemp("helm-apiserver")) as server:
        server.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
        yield server


@pytest.fixture
def server(own_server):
    yield own_server
    helm(own_server, "uninstall", "--no-hooks", "--ignore-not-found")
    own_server.kubectl("delete", "priorityclass", "koord-batch", "--ignore-not-found")
    own_server.request("DELETE", "/api/v1/nodes")
    own_server.request("DELETE", f"{JOBS}?propagationPolicy=Background")


def try_helm(server, verb, *flags):
    return attempt("helm", verb, "koordlet", *flags, "--namespace", NAMESPACE, kubeconfig=server.kubeconfig)


def helm(server, *words):
    done = try_helm(server, *words)
    assert done.returncode == 0, done.stderr
    return done.stdout


def ours(server):
    return server.kubectl(
        "get",
        KINDS,
        "-A",
        "-l",
        "app.kubernetes.io/name in (koordlet,koordlet-controller)",
        "-o",
        "jsonpath={..metadata.name}",
    ).split()


def await_job(server):
    [job] = wait_for(lambda: server.request("GET", JOBS)["items"], 60)
    return job["spec"]


def end_job(server, *conditions, **status):
    if server.request("GET", "/version")["minor"] == "30":
        conditions = conditions[-1:]  # the interim ones came later
    now = "2030-01-01T00:00:00Z"
    status |= {"startTime": now, "conditions": [{"type": each, "status": "True"} for each in conditions]}
    if "Complete" in conditions:
        status["completionTime"] = now
    server.request("PATCH", f"{JOBS}/koordlet-withdraw/status", {"status": status})


def test_what_others_own_survives_the_whole_life_of_a_release(server):
    helm(server, "install", CHART)  # for the CRD
    helm(server, "uninstall", "--no-hooks")
    owner = {"meta.helm.sh/release-name": "koordinator", "meta.helm.sh/release-namespace": "default"}
    theirs = [
        {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": "koord-batch", "annotations": owner},
            "value": 5000,
        },
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "slo-controller-config", "namespace": NAMESPACE},
            "data": {"cpu-burst-config": "{}"},
        },
        {"apiVersion": "slo.koordinator.sh/v1alpha1", "kind": "NodeSLO", "metadata": {"name": "a"}, "spec": {}},
    ]
    before = list(map(server.apply, theirs))

    helm(server, "install", CHART, "--set", "colocation.enabled=true")
    helm(server, "upgrade", CHART, "--set", "settings.cpuBurstStrategy.policy=auto")
    done = attempt(DEPLOY / "uninstall.sh", kubeconfig=server.kubeconfig)

    assert done.returncode == 0, done.stderr
    assert list(map(server.get, theirs)) == before
    assert ours(server) == []


def test_an_upgrade_from_the_released_chart_stops_and_names_the_one_command(server):
    helm(server, "install", RELEASED)
    before = server.request("GET", "/apis/apps/v1/daemonsets")["items"]

    stopped = try_helm(server, "upgrade", CHART, "--reset-then-reuse-values")

    assert stopped.returncode == 1
    assert server.request("GET", "/apis/apps/v1/daemonsets")["items"] == before
    program_name, *words = stopped.stderr.split("`")[1].split()
    assert program_name == "kubectl"
    server.kubectl(*words)
    for _ in range(2):
        helm(server, "upgrade", CHART, "--reset-then-reuse-values")
    assert server.request("GET", CLASS)["value"] == -100


@pytest.mark.parametrize("flags", [[], ["--set", "colocation.enabled=true"]], ids=str)
def test_the_released_charts_values_can_be_reused(server, flags):
    helm(server, "install", RELEASED)

    notes = helm(server, "upgrade", CHART, "--reuse-values", *flags)

    assert "koord-batch is 5000" in notes
    defaults = server.request("GET", f"/api/v1/namespaces/{NAMESPACE}/configmaps/koordlet-defaults")
    assert ("enable: true" in defaults["data"]["defaults.yaml"]) == bool(flags)


def test_an_upgrade_without_the_new_crds_works_and_says_what_is_left(server):
    helm(server, "install", RELEASED)
    server.kubectl("delete", "priorityclass", "koord-batch")
    server.kubectl("delete", "crd", "clustercolocationprofiles.config.koordinator.sh", "--ignore-not-found")

    notes = helm(server, "upgrade", CHART, "--reset-then-reuse-values")

    assert "kubectl apply -f deploy/chart/crds" in notes
    server.kubectl("apply", "-f", CHART / "crds")
    wait_for(lambda: "batch=all\n" in helm(server, "upgrade", CHART, "--reset-then-reuse-values"))
    assert "koordlet-batch" in server.kubectl("get", "clustercolocationprofiles")


def test_an_upgrade_keeps_what_the_controller_has_filled_in(server):
    helm(server, "install", CHART)
    secret = f"/api/v1/namespaces/{NAMESPACE}/secrets/koordlet-webhook-tls"
    configuration = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/koordlet"
    filled = {
        "name": "profiles.koordlet.koordinator.sh",
        "clientConfig": {"caBundle": "YQ==", "service": {"path": "/a"}},
    }
    before = [
        server.request("PATCH", secret, {"data": {"tls.crt": "YQ=="}})["data"],
        server.request("PATCH", configuration, {"webhooks": [filled]}, "application/strategic-merge-patch+json")[
            "webhooks"
        ],
    ]

    helm(server, "upgrade", CHART, "--set", "colocation.enabled=true")

    assert [server.request("GET", secret)["data"], server.request("GET", configuration)["webhooks"]] == before


def test_the_token_is_random_and_kept_across_upgrades(server):
    def token_after(*words):
        helm(server, *words, CHART)
        return base64.b64decode(server.request("GET", SECRET)["data"]["token"])

    first, upgraded = token_after("install"), token_after("upgrade")
    helm(server, "uninstall", "--no-hooks")

    assert len(first) >= 32
    assert first == upgraded != token_after("install")


@pytest.mark.parametrize("dry_run", [False, True], ids=["live", "turned into a dry run"])
def test_uninstall_leaves_no_capacity(server, tmp_path, dry_run):
    published = [objects.node(f"n{number}", MARKS, **OFFERED) for number in range(6)]
    for node in published:
        server.apply(node)
    managed = server.apply(objects.node("managed", **OFFERED))
    helm(server, "install", CHART)
    if dry_run:
        helm(server, "upgrade", CHART, "--set", "dryRun=true")

    with ThreadPoolExecutor() as pool:
        uninstall = pool.submit(helm, server, "uninstall")
        pod = await_job(server)["template"]["spec"]
        beside_the_job = ours(server)
        account = server.request(
            "POST", f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{pod['serviceAccountName']}/token", {"spec": {}}
        )
        kubeconfig = server.write_kubeconfig(tmp_path / "kubeconfig", {"token": account["status"]["token"]})
        command = [Path(sys.executable).with_name("koordlet"), *pod["containers"][0]["command"][1:]]
        subprocess.run([*command, f"--kubeconfig={kubeconfig}"], check=True, timeout=60)
        end_job(server, "SuccessCriteriaMet", "Complete", succeeded=1)
        uninstall.result()

    assert set(beside_the_job) == {"koordlet-withdraw"}, "no agent can publish again"
    for node in map(server.get, published):
        assert node["metadata"]["annotations"] == {"a": "b"}
        assert node["status"]["capacity"].keys() == node["status"]["allocatable"].keys() == {"cpu", "memory", "pods"}
    assert server.get(managed) == managed
    assert ours(server) == []


def test_a_job_that_cannot_run_ends_the_uninstall_and_the_script_finishes_it(server):
    node = server.apply(objects.node("a", MARKS, **OFFERED))
    helm(server, "install", CHART)

    with ThreadPoolExecutor() as pool:
        uninstall = pool.submit(try_helm, server, "uninstall")
        assert await_job(server)["activeDeadlineSeconds"] < 300
        end_job(server, "FailureTarget", "Failed", failed=1)
        done = uninstall.result()
    attempt(DEPLOY / "uninstall.sh", "--force", kubeconfig=server.kubeconfig)

    assert done.returncode == 1
    assert "koordlet-withdraw" in done.stderr
    assert OFFERED.keys().isdisjoint(server.get(node)["status"]["allocatable"])
    assert ours(server) == []
    helm(server, "install", CHART)


def test_the_job_may_run_on_a_tainted_node_but_not_on_a_dead_one(server):
    rendered = helm(server, "template", CHART, "--show-only", "templates/withdraw-hook.yaml")
    [job] = (obj for obj in yaml.safe_load_all(rendered) if obj and obj["kind"] == "Job")
    pod = objects.pod("p", **job["spec"]["template"]["spec"] | {"serviceAccountName": "default"})

    admitted = server.request("POST", "/api/v1/namespaces/default/pods?dryRun=All", pod)

    tolerated = [each for each in admitted["spec"]["tolerations"] if each.get("operator") == "Exists"]
    assert tolerated == [{"operator": "Exists", "effect": "NoSchedule"}]


def test_a_dry_run_goes_without_a_job(server):
    helm(server, "install", CHART, "--set", "dryRun=true")

    helm(server, "uninstall")

    assert ours(server) == []


def test_a_node_that_cannot_be_cleared_is_named(server):
    server.apply(objects.node("a", MARKS, **OFFERED))
    server.kubectl("create", "clusterrole", "lister", "--verb=list", "--resource=nodes")
    server.kubectl("create", "clusterrolebinding", "lister", "--clusterrole=lister", "--serviceaccount=default:lister")
    command = [Path(sys.executable).with_name("koordlet"), "withdraw-capacity"]

    done = attempt(*command, f"--kubeconfig={server.token_kubeconfig('default', 'lister')}")

    assert done.returncode == 1
    assert "a still offers capacity" in done.stderr
    assert "uninstall.sh --force" in done.stderr
