"""`koordlet requests`, with every figure worked out by hand."""

import json

import pytest
import yaml

from koordlet.testing import container, pod_document, pod_set, reservation, workload
from tests.queues.cluster import BATCH_CPU, custom, job, limit_range, runtime_class

MI = 1024**2
GROUPS = "yunikorn.apache.org/task-groups"


def asking(name="main", *, sidecar=False, **requests):
    return container(name, requests=requests, sidecar=sidecar)


TEMPLATE = {"spec": {"containers": [asking(cpu=1)]}}


def resizing(*, infeasible=False, **spec):
    observed = {"name": "main", "resources": {"requests": {"cpu": "1100m"}}, "allocatedResources": {"cpu": "1400m"}}
    conditions = [{"type": "PodResizePending", "reason": "Infeasible"}] * infeasible
    return pod_document(
        "p", asking(cpu="3200m"), status={"containerStatuses": [observed], "conditions": conditions}, **spec
    )


INITS = [asking("a", cpu="900m"), asking("s", cpu="170m", sidecar=True), asking("b", cpu="810m")]


@pytest.mark.parametrize(
    ("pod", "requests"),
    [
        pytest.param(
            pod_document("p", asking("a", cpu="350m", memory="192Mi"), asking("b", cpu=1.2, memory="1Gi")),
            {"cpu": 1550, "memory": 1216 * MI},
            id="containers add",
        ),
        pytest.param(
            pod_document(
                "p",
                asking(cpu="430m", memory="700Mi"),
                init=[asking("a", cpu="1900m", memory="90Mi"), asking("b", cpu="60m", memory="820Mi")],
            ),
            {"cpu": 1900, "memory": 820 * MI},
            id="init containers peak, resource by resource",
        ),
        pytest.param(pod_document("p", asking(cpu="540m"), init=INITS), {"cpu": 980}, id="a sidecar between"),
        pytest.param(
            pod_document("p", asking(cpu="540m"), init=[INITS[1], INITS[0], INITS[2]]),
            {"cpu": 1070},
            id="a sidecar first",
        ),
        pytest.param(
            pod_document(
                "p",
                asking(cpu="310m", memory="384Mi"),
                resources={"requests": {"cpu": "2600m"}},
                overhead={"cpu": "45m", "memory": "24Mi"},
            ),
            {"cpu": 2645, "memory": 408 * MI},
            id="pod level and overhead",
        ),
        pytest.param(resizing(), {"cpu": 3200}, id="in mid-resize"),
        pytest.param(resizing(infeasible=True), {"cpu": 1400}, id="an infeasible resize"),
        pytest.param(resizing(infeasible=True, schedulerName="yunikorn"), {"cpu": 1100}, id="the same under YuniKorn"),
    ],
)
def test_a_pod(sets, pod, requests):
    assert sets(pod) == [("main", 1, requests)]


def test_a_limit_range_comes_after_own_limits_for_a_pod_and_before_them_for_kueue(sets):
    usual = limit_range(default={"cpu": "900m"}, defaultRequest={"cpu": "150m"})
    containers = container("a", cpu="1300m"), container("b")

    assert sets(usual, pod_document("p", *containers)) == [("main", 1, {"cpu": 1450})]
    assert sets(workload("w", pod_set("main", *containers)), usual) == [("main", 1, {"cpu": 300})]


def test_only_kueue_takes_a_pod_level_limit_over_the_containers_requests(sets):
    limit = {"limits": {"cpu": 3}}

    assert sets(pod_document("p", asking(cpu="450m"), resources=limit)) == [("main", 1, {"cpu": 450})]
    assert sets(workload("w", pod_set("main", asking(cpu="450m"), resources=limit))) == [("main", 1, {"cpu": 3000})]


@pytest.mark.parametrize("version", ["v1beta2", "v1beta1"])
def test_reclaimable_pods_and_partial_admission(sets, version):
    lead, rest = pod_set("lead", container(batch_cpu=750)), pod_set("rest", container(batch_cpu=1250), count=7)
    document = workload("w", lead, rest, version=version)
    document["status"]["reclaimablePods"] = [{"name": "rest", "count": 2}]
    assert sets(document) == [("lead", 1, {BATCH_CPU: 750}), ("rest", 5, {BATCH_CPU: 1250})]  # 7000

    assignments = [
        {"name": "lead", "resourceUsage": {BATCH_CPU: "750"}},
        {"name": "rest", "count": 4, "resourceUsage": {BATCH_CPU: "5k"}},
    ]
    document["status"]["admission"] = {"clusterQueue": "q", "podSetAssignments": assignments}
    assert sets(document) == [("lead", 1, {BATCH_CPU: 750}), ("rest", 4, {BATCH_CPU: 1250})]  # 5750


@pytest.mark.parametrize(
    ("spec", "status", "count"),
    [
        pytest.param({"parallelism": 6, "completions": 11}, {"succeeded": 8}, 3, id="near its end"),
        pytest.param({"parallelism": 6, "completions": 4}, {}, 4, id="fewer completions"),
        pytest.param({"parallelism": 6}, {"succeeded": 2}, 4, id="a work queue"),
        pytest.param({"parallelism": 1, "completions": 3}, {"succeeded": 3}, 1, id="one pod keeps its room"),
        pytest.param(
            {"parallelism": 6, "completions": 11, "completionMode": "Indexed"},
            {"completedIndexes": "0,2-7", "failedIndexes": "1,8"},
            2,
            id="failed indexes are done",
        ),
    ],
)
def test_a_job(sets, spec, status, count):
    document = job(1, asking(cpu="650m"))
    document["spec"] |= spec

    assert sets(document | {"status": status}) == [("main", count, {"cpu": 650})]


def test_task_groups_stand_for_the_pod_that_declares_them(sets, command):
    groups = [
        {"name": "driver", "minMember": 1, "minResource": {"cpu": "700m"}},
        {"name": "executor", "MinMember": 9, "minResource": {BATCH_CPU: 1100}},
    ]
    annotations = {GROUPS: groups, "yunikorn.apache.org/task-group-name": "driver"}
    pod = pod_document("p", asking(cpu="700m"), schedulerName="yunikorn", annotations=annotations)

    assert sets(pod) == [("driver", 1, {"cpu": 700}), ("executor", 9, {BATCH_CPU: 1100})]
    assert "Total 10 cpu 700m, batch-cpu 9900m" in " ".join(command("requests", "-f", "-", given=[pod]).out.split())
    pod["spec"]["schedulerName"] = "default-scheduler"
    assert sets(pod) == [("main", 1, {"cpu": 700})]


def test_a_reservation_takes_what_it_was_granted_and_no_defaults(sets):
    document = reservation("r", asking(cpu=2, memory="1Mi"), container("limited", cpu=9))
    usual = limit_range(default={"memory": "1Gi"})
    assert sets(document, usual) == [("main", 1, {"cpu": 2000, "memory": MI})]

    document["status"] = {"phase": "Available", "nodeName": "n", "allocatable": {"cpu": 3}}
    assert sets(document) == [("main", 1, {"cpu": 3000, "memory": MI})]


@pytest.mark.parametrize(
    ("document", "counts"),
    [
        (custom("apps/v1", "Deployment", {"replicas": 3, "template": TEMPLATE}), {"main": 3}),
        (custom("apps/v1", "StatefulSet", {"replicas": 0, "template": TEMPLATE}), {"main": 0}),
        (
            custom("batch/v1", "CronJob", {"jobTemplate": {"spec": {"parallelism": 4, "template": TEMPLATE}}}),
            {"main": 4},
        ),
        (
            {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"generateName": "x-"}, "template": TEMPLATE},
            {"main": 1},
        ),
        (
            custom(
                "jobset.x-k8s.io/v1alpha2",
                "JobSet",
                {
                    "replicatedJobs": [
                        {"name": "w", "replicas": 2, "template": {"spec": {"parallelism": 3, "template": TEMPLATE}}}
                    ]
                },
            ),
            {"w": 6},
        ),
        (
            custom(
                "kubeflow.org/v1",
                "PyTorchJob",
                {
                    "pytorchReplicaSpecs": {
                        "Master": {"template": TEMPLATE},
                        "Worker": {"replicas": 5, "template": TEMPLATE},
                    }
                },
            ),
            {"master": 1, "worker": 5},
        ),
        (
            custom(
                "ray.io/v1",
                "RayCluster",
                {
                    "headGroupSpec": {"template": TEMPLATE},
                    "workerGroupSpecs": [{"groupName": "g", "replicas": 2, "numOfHosts": 4, "template": TEMPLATE}],
                },
            ),
            {"head": 1, "g": 8},
        ),
        (
            custom("batch.volcano.sh/v1alpha1", "Job", {"tasks": [{"name": "t", "replicas": 2, "template": TEMPLATE}]}),
            {"t": 2},
        ),
    ],
    ids=lambda value: value.get("kind", ""),
)
def test_other_objects_with_a_template(sets, document, counts):
    assert sets(document) == [(name, count, {"cpu": 1000}) for name, count in counts.items()]


def test_several_objects_are_told_apart_and_defaults_keep_to_their_namespace(sets):
    old = pod_document("old")
    old["metadata"]["creationTimestamp"] = "2025-01-01T00:00:00Z"
    items = [
        job(2, runtimeClassName="vm"),
        pod_document("p", namespace="other"),
        old,
        custom("a.example/v1", "Schema", {"replicas": {}, "template": {}}),
    ]
    defaults = limit_range(max={"cpu": 2}), runtime_class("vm", {"cpu": "250m"})

    assert sets({"apiVersion": "v1", "kind": "List", "items": items}, *defaults) == [
        ("Job/default/job/main", 2, {"cpu": 2250}),
        ("Pod/other/p/main", 1, {}),
        ("Pod/default/old/main", 1, {}),
    ]


@pytest.mark.parametrize(
    ("documents", "warning"),
    [
        ([job(1, runtimeClassName="vm")], "RuntimeClass vm was not found"),
        ([job(1), limit_range(namespace="other")], "LimitRange usual applies to nothing"),
        ([job(1, container(batch_cpu="500m"))], "batch-cpu counts millicores, and this pod asks for 1;"),
        ([job(1, asking(cpu=2)), limit_range(default={"cpu": 1})], "cpu request 2000m is above its limit 1000m"),
        ([custom("apps/v1", "DaemonSet", {"template": TEMPLATE})], "counted as one pod"),
        (
            [job(3, annotations={GROUPS: [{"name": "g", "minMember": 2, "minResource": {}}]})],
            "leaves out 3 of its pods",
        ),
    ],
)
def test_warnings(command, documents, warning):
    done = command("requests", "-f", "-", "-o", "json", given=documents)

    assert (done.code, bool(json.loads(done.out))) == (0, True)
    assert warning in done.err


CLEAN = yaml.safe_dump(job(2, asking(cpu="650m")))


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), id="CRLF and a BOM"),
        pytest.param(CLEAN.encode("utf-16"), id="PowerShell's redirection"),
        pytest.param(f"---\n# Source: a.yaml\n---\n{CLEAN}---\n".encode(), id="empty documents"),
        pytest.param(CLEAN.replace("650m", "0.65").encode(), id="a plain number"),
        pytest.param(
            json.dumps({"kind": "JobList", "items": [yaml.safe_load(CLEAN) | {"kind": None}]}).encode(), id="a raw list"
        ),
    ],
)
def test_files_as_people_save_them(command, tmp_path, data):
    (tmp_path / "job").write_bytes(data)

    done = command("requests", "-f", tmp_path / "job", "-ojson")

    assert json.loads(done.out) == [{"name": "main", "count": 2, "requests": {"cpu": 650}}]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (b"", "it holds no Pod"),
        (b"kind: [", "line 2, column 1"),
        (b"- 1", "document 1: expected an object"),
        (b"a: 1", "kind is missing"),
        (b"kind: Limitrange", "did you mean kind LimitRange?"),
        (b"kind: Pod\nmetadata: 3", "metadata: Expected `object`"),
        ((CLEAN * 2).encode(), "Is a `---` line missing"),
        (CLEAN.replace("650m", "2 cores").encode(), "'2 cores' is not a quantity"),
        (CLEAN.replace("650m", "-1").encode(), "is negative"),
        (CLEAN.replace("requests:", "request:").encode(), "unknown key 'resources.request'"),
        (CLEAN.replace("template:", "templte:").encode(), "Job job: it has no pod template"),
        (CLEAN.replace("batch/v1", "batch/v2").encode(), "unknown API version 'batch/v2'"),
        ([job(-1)], "parallelism: Expected `int` >= 0"),
        ([workload(version="v1")], "unknown API version 'kueue.x-k8s.io/v1'"),
        ([job(1, annotations={GROUPS: "[{"})], f"annotation {GROUPS}"),
        ([job(1, annotations={GROUPS: [{"name": "g", "minMember": 0, "minResource": {}}]})], "minMember"),
        ([job(1, annotations={GROUPS: [{"name": "g", "minMember": 1}]})], "minResource"),
        pytest.param(b"#" * (16 * MI + 1), "larger than 16 MiB", id="too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_line_and_exit_1(command, given, message):
    done = command("requests", "-f", "-", given=given)

    [line] = done.err.splitlines()
    assert (done.code, done.out) == (1, "")
    assert line.startswith("koordlet: standard input: ")
    assert message in line


def test_a_missing_file(command, tmp_path):
    done = command("requests", "-f", tmp_path / "none")

    assert (done.code, done.err) == (1, f"koordlet: {tmp_path}/none: No such file or directory\n")


def test_an_authors_text_stays_text(command):
    done = command("requests", "-f", "-", given=[workload("w", pod_set("[bold]\x1b[2J", runtimeClassName="\x1b[2J"))])

    assert "[bold]\\x1b[2J" in done.out
    assert "\x1b" not in done.out + done.err


def test_a_gang_that_each_member_declares_counts_once(sets):
    groups = {GROUPS: [{"name": "workers", "minMember": 2, "minResource": {"cpu": "1"}}]}

    def member(name, application):
        return pod_document(name, labels={"applicationId": application}, annotations=groups)

    assert sets(member("a", "one"), member("b", "one")) == [("workers", 2, {"cpu": 1000})]
    assert len(sets(member("a", "one"), member("b", "two"))) == 2


def test_two_containers_of_one_name_are_refused(command):
    done = command("requests", "-f", "-", given=[pod_document("p", asking("c", cpu=3), asking("c", cpu=1))])

    assert (done.code, "two containers are named 'c'" in done.err) == (1, True)
