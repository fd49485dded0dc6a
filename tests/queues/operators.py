"""Objects of the kinds whose operators add pods or containers."""

from koordlet.testing import container, pod_document
from tests.queues.cluster import custom, job

GPU = "nvidia.com/gpu"


def template(cpu, name="main", **spec):
    return {"spec": {"containers": [container(name, requests={"cpu": cpu})], **spec}}


def ray_cluster(group=None, **spec):
    workers = {"groupName": "pool", "replicas": 3, "template": template(2)} | (group or {})
    return {"headGroupSpec": {"template": template(1)}, "workerGroupSpecs": [workers], **spec}


def ray(kind, spec):
    return custom("ray.io/v1", kind, spec)


JOB = {"rayClusterSpec": ray_cluster()}


def leader_worker_set(**group):
    spec = {"replicas": 2, "leaderWorkerTemplate": {"size": 4, "workerTemplate": template(2), **group}}
    return custom("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", spec)


def spark(executor=None, **spec):
    roles = {"driver": {"coreRequest": "700m", "memory": "512m"}, "executor": executor or {}}
    return custom("sparkoperator.k8s.io/v1beta2", "SparkApplication", roles | spec)


def replicated(name, step, pod, **fields):
    labels = {"trainer.kubeflow.org/trainjob-ancestor-step": step} if step else {}
    return {"name": name, "template": {"metadata": {"labels": labels}, "spec": {"template": pod}}, **fields}


def runtime(*jobs, kind="ClusterTrainingRuntime", **policy):
    spec = {"mlPolicy": policy, "template": {"spec": {"replicatedJobs": jobs}}}
    return custom("trainer.kubeflow.org/v1alpha1", kind, spec)


def train_job(kind="ClusterTrainingRuntime", spec=None, **trainer):
    spec = {"runtimeRef": {"name": "x", "kind": kind}, "trainer": trainer, **(spec or {})}
    return custom("trainer.kubeflow.org/v1alpha1", "TrainJob", spec)


NODE = template(1, "node")


FOUR = train_job(numNodes=4, resourcesPerNode={"limits": {GPU: 2}})


def app_wrapper(*components):
    return custom("workload.codeflare.dev/v1beta2", "AppWrapper", {"components": components})


STRANGE = custom("a.example/v1", "Set", {"size": 6, "roles": [{"pod": template(4)}]})


def of_group(total, **annotations):
    annotations = {
        f"kueue.x-k8s.io/pod-group-{key}": text for key, text in (annotations | {"total-count": total}).items()
    }
    return pod_document("p", container(cpu=1), labels={"kueue.x-k8s.io/pod-group-name": "g"}, annotations=annotations)


def in_gang(name):
    groups = [{"name": "g", "minMember": 1, "minResource": {}}]
    annotations = {"yunikorn.apache.org/task-groups": groups, "yunikorn.apache.org/task-group-name": "g"}
    return pod_document(name, labels={"applicationId": "app"}, annotations=annotations)


QUEUED = {"name": "x", "labels": {"kueue.x-k8s.io/queue-name": "batch"}}
INCOMPLETE = [
    ([STRANGE], "Set/default/x: the containers in spec.roles[0].pod.spec are not counted"),
    ([app_wrapper({"template": STRANGE})], "AppWrapper/default/x: its Set x: the containers in"),
    ([leader_worker_set(leaderTemplte=template(1))], "spec.leaderWorkerTemplate.leaderTemplte.spec are not counted"),
    ([custom("argoproj.io/v1alpha1", "Workflow", {"templates": [{"container": {"image": "a"}}]})], "it is not counted"),
    ([custom("spark.apache.org/v1", "SparkApplication", {})], "it is not counted"),
    (
        [custom("a.example/v1", "Set", {"a": {"template": NODE}, "b": {"template": NODE["spec"]}})],
        "spec.b.template are",
    ),
    ([spark({"template": NODE["spec"]})], "the containers in spec.executor.template are not counted"),
    ([custom("a.example/v1", "Model", {"predictor": {"resources": {"limits": {"cpu": 4}}}})], "it is not counted"),
    ([custom("a.example/v1", "Run", {}) | {"metadata": QUEUED}], "it is not counted"),
    ([ray("RayJobs", JOB)], "what KubeRay adds to its templates is not counted"),
    ([FOUR], "its ClusterTrainingRuntime x was not found"),
    ([of_group(3), of_group(3)], "1 of the 3 pods of group g are not in the file"),
    ([in_gang("a"), in_gang("b")], "Pod/default/b: only its task groups are counted"),
    ([job(1, runtimeClassName="vm", name="other")], "RuntimeClass vm was not found"),
]
