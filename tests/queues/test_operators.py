"""Kinds whose operators add pods or containers. The figures are worked out from Kueue's and the operators' rules."""

import json

import pytest

from koordlet.testing import container, pod_document
from tests.queues.cluster import custom, job
from tests.queues.operators import (
    FOUR,
    GPU,
    INCOMPLETE,
    JOB,
    NODE,
    QUEUED,
    STRANGE,
    app_wrapper,
    leader_worker_set,
    of_group,
    ray,
    ray_cluster,
    replicated,
    runtime,
    spark,
    template,
    train_job,
)

MI = 1024**2
HEAD, POOL = ("head", 1, {"cpu": 1000}), ("pool", 3, {"cpu": 2000})
SUBMITTER = ("submitter", 1, {"cpu": 500, "memory": 200 * MI})
AUTOSCALED = ("head", 1, {"cpu": 1500, "memory": 512 * MI})


@pytest.mark.parametrize(
    ("kind", "spec", "expected"),
    [
        pytest.param("RayJob", JOB, [HEAD, POOL, SUBMITTER], id="the default submitter"),
        pytest.param(
            "RayJob",
            JOB | {"submitterPodTemplate": template(3)},
            [HEAD, POOL, ("submitter", 1, {"cpu": 3000})],
            id="its own submitter",
        ),
        pytest.param(
            "RayJob",
            JOB | {"submissionMode": "SidecarMode"},
            [("head", 1, {"cpu": 1500, "memory": 200 * MI}), POOL],
            id="a submitter in the head",
        ),
        pytest.param("RayJob", JOB | {"submissionMode": "HTTPMode"}, [HEAD, POOL], id="no submitter"),
        pytest.param("RayJob", {"clusterSelector": {"ray.io/cluster": "a"}}, [SUBMITTER], id="on a running cluster"),
        pytest.param("RayCronJob", {"jobTemplate": JOB}, [HEAD, POOL, SUBMITTER], id="on a schedule"),
        pytest.param(
            "RayService",
            {"rayClusterConfig": ray_cluster(enableInTreeAutoscaling=True)},
            [AUTOSCALED, POOL],
            id="the autoscaler",
        ),
        pytest.param(
            "RayCluster",
            ray_cluster(enableInTreeAutoscaling=True, autoscalerOptions={"resources": {"limits": {"cpu": "70m"}}}),
            [("head", 1, {"cpu": 1070}), POOL],
            id="an autoscaler of its own size",
        ),
        pytest.param(
            "RayCluster",
            ray_cluster(gcsFaultToleranceOptions={}),
            [("head", 1, {"cpu": 1000, "memory": 256 * MI}), POOL],
            id="the cleanup of Redis",
        ),
        pytest.param(
            "RayCluster",
            ray_cluster(historyServerOptions={"collectorOptions": {}}),
            [("head", 1, {"cpu": 1050, "memory": 64 * MI}), ("pool", 3, {"cpu": 2050, "memory": 64 * MI})],
            id="the history collector",
        ),
        pytest.param("RayCluster", ray_cluster({"numOfHosts": 0}), [HEAD, POOL], id="no hosts are one"),
        pytest.param(
            "RayCluster",
            ray_cluster({"minReplicas": 5, "numOfHosts": 4}),
            [HEAD, ("pool", 20, {"cpu": 2000})],
            id="a minimum of groups of hosts",
        ),
    ],
)
def test_ray(sets, kind, spec, expected):
    assert sets(ray(kind, spec)) == expected


def test_a_leader_is_one_of_its_group(sets):
    assert sets(leader_worker_set()) == [("main", 8, {"cpu": 2000})]
    assert sets(leader_worker_set(leaderTemplate=template(1))) == [
        ("leader", 2, {"cpu": 1000}),
        ("worker", 6, {"cpu": 2000}),
    ]


@pytest.mark.parametrize(
    ("document", "count", "requests", "more"),
    [
        pytest.param(spark(), 1, {"cpu": 1000, "memory": 1024 * MI}, "384Mi", id="defaults"),
        pytest.param(
            spark({"instances": 5, "cores": 4, "coreRequest": "1500m", "coreLimit": "4", "memory": "8G"}),
            5,
            {"cpu": 1500, "memory": 8192 * MI},
            "819Mi",
            id="a request comes before cores",
        ),
        pytest.param(
            spark({"cores": 1, "coreLimit": "1200m"}),
            1,
            {"cpu": 1200, "memory": 1024 * MI},
            "384Mi",
            id="without a request Kueue charges the limit",
        ),
        pytest.param(
            spark({"cores": 3, "memory": "2000"}, type="Python", sparkConf={"spark.executor.pyspark.memory": "100"}),
            1,
            {"cpu": 3000, "memory": 2000 * MI},
            "900Mi",
            id="Python",
        ),
        pytest.param(
            spark(
                {"memoryOverhead": "100m"},
                sparkConf={
                    "spark.executor.instances": "7",
                    "spark.executor.cores": 2,
                    "spark.memory.offHeap.enabled": True,
                    "spark.memory.offHeap.size": str(30 * MI),
                    "spark.executor.resource.gpu.amount": "2",
                    "spark.executor.resource.gpu.vendor": "nvidia.com",
                },
            ),
            7,
            {"cpu": 2000, "memory": 1024 * MI, GPU: 2},
            "130Mi",
            id="properties",
        ),
        pytest.param(
            spark(
                {"gpu": {"name": GPU, "quantity": 1}, "sidecars": [container("logs", cpu="250m")]},
                dynamicAllocation={"enabled": True, "minExecutors": 4, "initialExecutors": 2},
                memoryOverheadFactor="0.5",
            ),
            4,
            {"cpu": 1250, "memory": 1024 * MI, GPU: 1},
            "512Mi",
            id="a sidecar, a GPU and dynamic allocation",
        ),
        pytest.param(
            spark(
                {
                    "template": {
                        "spec": {"containers": [container("a", cpu=2), container("spark-kubernetes-executor", cpu=9)]}
                    }
                }
            ),
            1,
            {"cpu": 3000, "memory": 1024 * MI},
            "384Mi",
            id="a template",
        ),
    ],
)
def test_spark(command, document, count, requests, more):
    done = command("requests", "-f", "-", "-o", "json", given=[document])

    assert json.loads(done.out) == [
        {"name": "driver", "count": 1, "requests": {"cpu": 700, "memory": 512 * MI}},
        {"name": "executor", "count": count, "requests": requests},
    ]
    assert f"executor: this is the memory that Kueue charges. Each pod requests {more} more" in done.err


TORCH = replicated("data", "dataset-initializer", template("300m")), replicated("node", "trainer", NODE)
MPI = replicated("launcher", "trainer", NODE), replicated("node", "", NODE)
DATA, WITH_GPUS = ("data", 1, {"cpu": 300}), {"cpu": 1000, GPU: 2}


@pytest.mark.parametrize(
    ("documents", "expected"),
    [
        pytest.param([FOUR, runtime(*TORCH, torch={})], [DATA, ("node", 4, WITH_GPUS)], id="its own numbers"),
        pytest.param(
            [runtime(*TORCH, kind="TrainingRuntime", numNodes=3), train_job("TrainingRuntime")],
            [DATA, ("node", 3, {"cpu": 1000})],
            id="the runtime's",
        ),
        pytest.param(
            [FOUR, runtime(*MPI, mpi={"runLauncherAsNode": True})],
            [("launcher", 1, WITH_GPUS), ("node", 3, WITH_GPUS)],
            id="a launcher that trains",
        ),
        pytest.param(
            [FOUR | {"status": {"jobsStatus": [{"name": "data", "succeeded": 1}]}}, runtime(*TORCH)],
            [("data", 0, {"cpu": 300}), ("node", 4, WITH_GPUS)],
            id="a step is done",
        ),
    ],
)
def test_a_train_job(sets, documents, expected):
    assert sets(*documents) == expected


def test_a_job_set_frees_the_jobs_that_have_succeeded(sets):
    jobs = [{"name": "w", "replicas": 5, "template": {"spec": {"parallelism": 3, "template": template(1)}}}]
    document = custom("jobset.x-k8s.io/v1alpha2", "JobSet", {"replicatedJobs": jobs})
    document["status"] = {"replicatedJobsStatus": [{"name": "w", "succeeded": 1}]}

    assert sets(document) == [("w", 12, {"cpu": 1000})]


def test_an_app_wrapper_holds_objects_of_any_kind(sets):
    wrapper = app_wrapper(
        {"template": pod_document("p", container(cpu="100m"))},
        {"template": custom("v1", "Service", {})},
        {"template": ray("RayJob", JOB)},
        {"template": STRANGE, "podSets": [{"path": "template.spec.roles[0].pod", "replicas": 6}]},
    )

    assert sets(wrapper) == [
        ("x-0", 1, {"cpu": 100}),
        ("x-1", *HEAD[1:]),
        ("x-2", *POOL[1:]),
        ("x-3", *SUBMITTER[1:]),
        ("x-4", 6, {"cpu": 4000}),
    ]


def test_under_fast_admission_one_pod_stands_for_its_group(sets):
    assert sets(of_group(5, **{"fast-admission": "true"})) == [("main", 5, {"cpu": 1000})]


@pytest.mark.parametrize(("documents", "what"), INCOMPLETE, ids=lambda value: value if isinstance(value, str) else "")
def test_what_is_left_out_is_named(command, documents, what):
    done = command("requests", "-f", "-", given=[job(1), *documents])

    assert (done.code, what in done.err) == (0, True)


@pytest.mark.parametrize(
    ("api_version", "kind"),
    [("v1", "PersistentVolumeClaim"), ("policy/v1", "PodDisruptionBudget"), ("rbac.authorization.k8s.io/v1", "Role")],
)
def test_a_queues_label_on_a_built_in_kind_without_pods_leaves_nothing_out(command, api_version, kind):
    document = custom(api_version, kind, {"resources": {"requests": {"storage": "1Gi"}}}) | {"metadata": QUEUED}

    done = command("requests", "-f", "-", given=[job(1), document])

    assert (done.code, done.err) == (0, "")


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (spark({"memory": "2Gi"}), "spark.executor.memory: '2Gi' is not a size as Spark takes it"),
        (spark(memoryOverheadFactor="much"), "spark.kubernetes.memoryOverheadFactor: 'much' is not a quantity"),
        (ray("RayJob", JOB | {"submissionMode": "Sidecar"}), "submissionMode 'Sidecar' is none of"),
        (ray("RayJob", {}), "neither rayClusterSpec nor clusterSelector"),
        (leader_worker_set(size=0), "size: Expected `int` >= 1"),
        (train_job(resourcesPerNode={"cpu": 1}), "resourcesPerNode: unknown key 'cpu'"),
        (app_wrapper({"template": STRANGE, "podSets": [{"path": "template.spec[3]"}]}), "nothing is at"),
        (of_group("many"), "'many' is not a count"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(command, document, message):
    done = command("requests", "-f", "-", given=[document])

    assert (done.code, done.out, message in done.err) == (1, "", True)
