"""`koordlet fit` on a real API server."""

import json
import socket

import pytest

from koordlet.kube import listing
from koordlet.testing import (
    cluster_queue,
    container,
    local_queue,
    node_document,
    pod_set,
    reservation,
    resource_flavor,
    workload,
)
from tests.queues.cluster import BATCH_CPU, CRDS, batch_node, batch_pod, custom, job, limit_range, runtime_class
from tests.queues.operators import INCOMPLETE, NODE, leader_worker_set, replicated, runtime, spark, train_job
from tests.support.apiserver import wait_for

CORE = container(batch_cpu=1000)
QUEUED = {"kueue.x-k8s.io/queue-name": "batch"}
SPOT = {"key": "spot", "effect": "NoSchedule"}


def where(result):
    return [each["nodes"] for each in result["podSets"]]


def test_it_packs_node_by_node_and_says_what_is_short(empty_cluster, fit, command, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_SIZE", 2)
    empty_cluster.add(
        batch_node("a", 3900),
        batch_node("b", 2800),
        batch_node("c", 9000, taints=[SPOT]),
        batch_node("d", 9000, unschedulable=True),
        batch_pod("running", 1000, "a"),
        batch_pod("done", 2000, "a", status={"phase": "Succeeded"}),
        batch_pod("also", 100, "b"),
        batch_pod("waiting", 5000),
    )

    assert where(fit(job(4, CORE))) == [{"a": 2, "b": 2}]
    reason = (
        "main: no room for 1 of 5 pods: short of batch-cpu on 2 nodes "
        "(1000m needed, 1600m free, at most 900m on one node); nodes ruled out: 1 by taint spot, 1 by cordon."
    )
    assert fit(job(5, CORE)) == {
        "fits": False,
        "podSets": [
            {
                "name": "main",
                "count": 5,
                "requests": {BATCH_CPU: 1000},
                "flavors": [],
                "placed": 4,
                "nodes": {"a": 2, "b": 2},
                "short": [
                    {"resource": BATCH_CPU, "nodes": 2, "needed": 1000, "free": 1600, "largest": 900, "reserved": 0}
                ],
                "excluded": {"taint spot": 1, "cordon": 1},
            }
        ],
        "reasons": [reason],
        "smaller": {"name": "main", "count": 4, "minCount": None},
        "unchecked": ["quota", "preemption"],
        "warnings": ["pods without a node that ask for the same reclaimed resources, and may come first: 1"],
    }
    elastic = job(5, CORE, job_annotations={"kueue.x-k8s.io/job-min-parallelism": "3"})
    done = command("fit", "-f", "-", "--kubeconfig", empty_cluster.server.kubeconfig, given=[elastic])
    assert done.code == 1
    for text in ("It does not fit", "2 on a, 2 on b", reason, "main cut to 4, which meets its minimum of 3."):
        assert text in done.out


def test_as_batch_reads_cpu_as_batch_cpu(empty_cluster, fit):
    empty_cluster.add(batch_node("a", 3000))
    native = job(3, container(cpu=1.5, memory="1Gi"))

    assert fit(native)["fits"]
    assert "nothing here asks for reclaimed capacity" in fit(native)["warnings"][0]
    assert fit(native, flags=["--as-batch"])["smaller"]["count"] == 2


def test_the_clusters_defaults_apply_as_they_will_to_the_pods(empty_cluster, fit):
    empty_cluster.add(
        batch_node("a", 9000),
        batch_node("b", 2300, labels={"vm": "yes"}),
        limit_range(defaultRequest={BATCH_CPU: 100}),
        runtime_class("vm", {BATCH_CPU: 50}, scheduling={"nodeSelector": {"vm": "yes"}}),
    )

    result = fit(workload("w", pod_set("main", CORE, container("bare"), count=3, runtimeClassName="vm"), queue=""))

    assert (result["podSets"][0]["requests"], where(result)) == ({BATCH_CPU: 1150}, [{"b": 2}])


def test_it_names_what_it_did_not_check(empty_cluster, fit):
    term = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]}
    empty_cluster.add(batch_node("a", 9000), batch_pod("aloof", 1000, "a", affinity={"podAntiAffinity": term}))
    picky = job(
        1,
        CORE | {"ports": [{"containerPort": 80, "hostPort": 80}]},
        affinity={"podAffinity": term},
        topologySpreadConstraints=[{"whenUnsatisfiable": "DoNotSchedule"}],
        volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}],
        schedulerName="koord-scheduler",
    )

    assert fit(picky)["unchecked"] == [
        "pod affinity",
        "topology spread",
        "host ports",
        "persistent volumes",
        "its scheduler's own rules",
        "the anti-affinity of running pods",
        "quota",
        "preemption",
    ]


def test_a_reservation_is_room_only_for_its_owners(empty_cluster, fit):
    empty_cluster.install_reservations()
    held = reservation("r", container(requests={"batch_cpu": 3000}), owners={"team": "a"}, on="a")
    held["spec"]["allocateOnce"] = False
    empty_cluster.add(batch_node("a", 4000), held)

    assert fit(job(4, CORE, labels={"team": "a"}))["fits"]
    assert fit(job(4, CORE))["reasons"] == [
        "main: no room for 3 of 4 pods: short of batch-cpu on 1 node (3000m needed, 0m free, 3000m in Reservations)."
    ]


def test_flavors(empty_cluster, fit):
    empty_cluster.install_kueue()
    pools = {"guarded": 9000, "small": 2000, "spot": 4000}
    empty_cluster.add(
        *(
            batch_node(name, size, labels={"pool": name}, taints=[SPOT] * (name == "spot"))
            for name, size in pools.items()
        ),
        resource_flavor("guarded", labels={"pool": "guarded"}, nodeTaints=[{"key": "guard", "effect": "NoSchedule"}]),
        resource_flavor("small", labels={"pool": "small"}),
        resource_flavor("spot", labels={"pool": "spot"}, tolerations=[SPOT]),
        cluster_queue("batch", {name: {"batch_cpu": 9000} for name in pools}),
        local_queue(),
    )

    assert [where(fit(job(count, CORE, job_labels=QUEUED))) for count in (2, 3, 5)] == [
        [{"small": 2}],
        [{"spot": 3}],
        [{"spot": 4}],
    ]
    assigned = workload("w", pod_set("main", CORE, count=3), reserved_in="batch", flavor="small")
    assert fit(assigned)["podSets"][0]["excluded"] == {"flavor small": 2}
    assert "has no quota for cpu" in fit(job(1, container(cpu=1), job_labels=QUEUED))["warnings"][0]
    empty_cluster.add(
        cluster_queue("native", {"small": {"cpu": 9}, "guarded": {"memory": 9}}), local_queue("native", "native")
    )
    native = {"job_labels": {"kueue.x-k8s.io/queue-name": "native"}}
    assert where(fit(job(3, container(cpu=1), **native), flags=["--as-batch"])) == [{"small": 2}]
    assert fit(job(1, container(memory=1), **native))["podSets"][0]["excluded"] == {
        "the flavors of ClusterQueue native": 3
    }
    assert "LocalQueue x/batch" in fit(job(1, CORE, job_labels=QUEUED), flags=["-n", "x"])["warnings"][0]


def test_a_running_workload_needs_room_only_for_the_rest(empty_cluster, fit):
    marks = {"annotations": {"kueue.x-k8s.io/workload": "w"}, "labels": {"kueue.x-k8s.io/podset": "main"}}
    empty_cluster.add(batch_node("a", 2000), batch_pod("first", 1000, "a", **marks))

    result = fit(workload("w", pod_set("main", CORE, count=2), reserved_in="batch"), resource_flavor())

    assert (result["fits"], where(result)) == (True, [{"a": 1}])


def test_an_empty_cluster_with_no_crds_is_no_error(fit):
    assert fit(job(1, CORE))["reasons"] == ["main: no room for 1 of 1 pods: the cluster has no nodes."]


@pytest.mark.parametrize(
    "arguments", [("fit", "-f", "-"), ("admission-check", "--addr=127.0.0.1:0")], ids=lambda a: a[0]
)
def test_an_unreachable_server(command, tmp_path, arguments):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        cluster = {"server": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
        }
        (tmp_path / "config").write_text(json.dumps(config))

        done = command(*arguments, "--kubeconfig", tmp_path / "config", given=[job(1)])

    assert (done.code, done.err) == (
        1,
        f"koordlet: cannot reach the API server at {cluster['server']}: Connection refused\n",
    )


def test_an_unknown_version_of_a_crd(empty_cluster, command, monkeypatch):
    server, group = empty_cluster.server, "future.example.com"
    for module in ("fit", "objects.kueue"):  # its importer first, or that would keep the stand-in
        monkeypatch.setattr(f"koordlet.queues.{module}.GROUP", group)
    version = {"name": "v9", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "Workload", "plural": "workloads"},
        "versions": [version],
    }
    server.request("POST", CRDS, {"metadata": {"name": f"workloads.{group}"}, "spec": spec})

    def refusal(*arguments):
        done = command(*arguments, "--kubeconfig", server.kubeconfig, given=[job(1, job_labels=QUEUED)])
        return done.code, done.err

    expected = (
        f"koordlet: unknown API version: the cluster serves {group} as 'v9', "
        "but this release of koordlet knows only v1beta2 and v1beta1\n"
    )
    wait_for(lambda: refusal("fit", "-f", "-") == (1, expected))
    assert refusal("admission-check", "--addr=127.0.0.1:0") == (1, expected)


def test_too_many_pod_sets(empty_cluster, command):
    jobs = [job(1, name=f"job-{i}") for i in range(65)]

    done = command("fit", "-f", "-", "--kubeconfig", empty_cluster.server.kubeconfig, given=jobs)

    assert (done.code, done.err) == (
        1,
        "koordlet: standard input: it holds 65 pod sets, and at most 64 can be placed together\n",
    )


def test_a_pod_that_is_on_its_node_is_not_counted_again(empty_cluster, fit):
    running = batch_pod("running", 3000, "a")
    empty_cluster.add(batch_node("a", 4000), running)

    result = fit(running | {"metadata": running["metadata"] | {"creationTimestamp": "2026-01-01T00:00:00Z"}})

    assert (result["fits"], where(result)) == (True, [{}])


def native_node(name, cpu=64, **fields):
    return node_document(name, cpu=cpu, **fields)


def test_an_answer_that_left_something_out_is_not_a_yes(empty_cluster, fit, command):
    empty_cluster.add(native_node("a"))
    assert fit(job(1), custom("v1", "Service", {}))["fits"]

    for documents, what in INCOMPLETE:
        result = fit(job(1), *documents)
        assert (result["fits"], what in result["reasons"][-1]) == (False, True), what
    done = command("fit", "-f", "-", "--kubeconfig", empty_cluster.server.kubeconfig, given=[job(1), *INCOMPLETE[0][0]])
    assert (done.code, "It may not fit, as something was left out" in done.out) == (1, True)


def test_every_pod_of_a_leader_worker_set_needs_room(empty_cluster, fit):
    empty_cluster.add(native_node("a", 15))

    assert fit(leader_worker_set())["smaller"]["count"] == 7


def test_sparks_pods_need_room_for_their_overhead(empty_cluster, fit):
    # The driver takes 512Mi + 384Mi, and an executor 1024Mi + 384Mi. Kueue charges 2560Mi for all three.
    empty_cluster.add(native_node("a", memory="3711Mi"))
    assert fit(spark({"instances": 2}))["smaller"] == {"name": "executor", "count": 1, "minCount": None}
    empty_cluster.add(native_node("b", memory="3712Mi", labels={"pool": "b"}))
    assert where(fit(spark({"instances": 2}, nodeSelector={"pool": "b"}))) == [{"b": 1}, {"b": 2}]


B = {"nodeSelector": {"pool": "b"}}
PATCHED_JOBS = {"replicatedJobs": [{"name": "node", "template": {"spec": {"template": {"spec": B}}}}]}


def test_a_train_job_takes_its_runtime_from_the_cluster(empty_cluster, fit):
    empty_cluster.install_schemaless("trainer.kubeflow.org", "v1alpha1", "ClusterTrainingRuntime")
    empty_cluster.add(
        native_node("a"), native_node("b", labels={"pool": "b"}), runtime(replicated("node", "trainer", NODE))
    )

    for patch, node in (
        ({}, "a"),
        ({"runtimePatches": [{"trainingRuntimeSpec": {"template": {"spec": PATCHED_JOBS}}}]}, "b"),
        ({"podTemplateOverrides": [{"targetJobs": [{"name": "node"}], "spec": B}]}, "b"),
        ({"podSpecOverrides": [{"targetJobs": [{"name": "node"}], **B}]}, "b"),
    ):
        result = fit(train_job(spec=patch, numNodes=3))
        assert (result["fits"], where(result)) == (True, [{node: 3}])


def test_a_daemon_set_needs_room_on_each_of_its_nodes(empty_cluster, fit):
    empty_cluster.add(
        batch_node("a", 9000), batch_node("b", 1000, unschedulable=True), batch_node("c", 0, taints=[SPOT])
    )
    daemons = custom("apps/v1", "DaemonSet", {"template": {"spec": {"containers": [CORE]}}})

    assert where(fit(job(8, CORE), daemons)) == [{"a": 8}, {"a": 1, "b": 1}]
    assert fit(job(9, CORE), daemons)["smaller"] == {"name": "Job/default/job/main", "count": 8, "minCount": None}
    empty_cluster.add(batch_node("d", 999))
    assert fit(daemons)["reasons"][0].startswith("main: no room for 1 of 3 pods")


def test_a_device_class_provides_what_a_node_does_not_list(empty_cluster, fit):
    gpu, implicit = "example.com/gpu", "deviceclass.resource.kubernetes.io/x"
    empty_cluster.add(native_node("a", allocatable={gpu: 1}), native_node("b", 2))
    three = job(3, container(cpu=1, **{gpu: 1}))
    assert where(fit(three)) == [{"a": 1}]

    empty_cluster.add(custom("resource.k8s.io/v1", "DeviceClass", {"extendedResourceName": gpu}))

    result = fit(three)
    assert (result["fits"], where(result)) == (True, [{"a": 1, "b": 2}])
    assert result["unchecked"][0] == "a DeviceClass's devices"
    assert fit(job(3, container(**{implicit: 1})))["fits"]
    assert [each["resource"] for each in fit(job(4, container(cpu=1, **{gpu: 1})))["podSets"][0]["short"]] == ["cpu"]


def test_nulls_that_the_api_server_sends(empty_cluster, fit):
    empty_cluster.install_reservations()
    held = reservation("r", container(requests={"batch_cpu": 3000}), owners={"team": "a"}, on="a")
    held["spec"]["template"]["spec"]["initContainers"] = None
    stored = empty_cluster.add(batch_node("a", 4000), held)
    assert stored["spec"]["template"]["spec"]["initContainers"] is None
    assert empty_cluster.add(limit_range() | {"spec": {}})["spec"] == {"limits": None}

    assert [fit(job(count, CORE))["fits"] for count in (1, 2)] == [True, False]


def test_a_quota_that_cannot_be_parsed_hides_no_flavor(empty_cluster, fit):
    empty_cluster.install_kueue()
    empty_cluster.add(
        batch_node("a", 9000),
        batch_node("b", 1000, labels={"pool": "b"}),
        resource_flavor("b", labels={"pool": "b"}),
        cluster_queue("batch", {"b": {"batch_cpu": "1e1.5"}}),
        local_queue(),
    )

    assert where(fit(job(2, CORE, job_labels=QUEUED))) == [{"b": 1}]


def test_a_cron_job_is_queued_by_its_jobs_labels(fit):
    cron_job = custom("batch/v1", "CronJob", {"jobTemplate": job(1, CORE, job_labels=QUEUED)})

    assert "LocalQueue default/batch" in fit(cron_job)["warnings"][0]


def test_the_set_to_shrink_need_not_be_one_that_is_short(empty_cluster, fit):
    empty_cluster.add(batch_node("a", 10000))
    small = [job(2, container(batch_cpu=500), name=f"small-{i}") for i in range(4)]

    result = fit(*small, job(20, CORE))

    assert result["smaller"] == {"name": "Job/default/job/main", "count": 6, "minCount": None}
