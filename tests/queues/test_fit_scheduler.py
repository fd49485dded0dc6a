"""`koordlet fit` against the real kube-scheduler, on generated Node objects that have no kubelet."""

import copy
import os
import random
from collections import Counter

from koordlet.testing import container, pod_document
from tests.queues.cluster import batch_node, batch_pod, job
from tests.support.apiserver import wait_for
from tests.support.scheduler import scheduler

SCENARIOS = int(os.environ.get("KOORDLET_GENERATED", "60")) // 2
EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")


def generated_nodes(rng, scenario):
    """The scenarios share a cluster, and each keeps to its own nodes by a label."""
    for i in range(4):
        name = f"{scenario}-{i}"
        labels = {"scenario": scenario, "name": name, "zone": rng.choice("ab"), "generation": str(rng.randint(1, 4))}
        labels |= {"fast": ""} if rng.random() < 0.5 else {}
        taints = [{"key": "t", "value": rng.choice("xy"), "effect": rng.choice(EFFECTS)}] * (rng.random() < 0.4)
        size = rng.randint(0, 60) * 100, f"{rng.randint(1, 8)}Gi"
        yield batch_node(
            name, *size, slots=rng.randint(2, 6), labels=labels, taints=taints, unschedulable=rng.random() < 0.15
        )
        for j in range(rng.randint(0, 2)):
            yield batch_pod(
                f"{name}-{j}", rng.randint(1, 15) * 100, name, status={"phase": rng.choice(["Running", "Failed"])}
            )


def generated_job(rng, scenario, name):
    requirements = [
        {"key": "zone", "operator": "In", "values": ["a"]},
        {"key": "zone", "operator": "NotIn", "values": ["a", "c"]},
        {"key": "fast", "operator": "Exists"},
        {"key": "fast", "operator": "DoesNotExist"},
        {"key": "generation", "operator": "Gt", "values": ["1"]},
        {"key": "generation", "operator": "Lt", "values": ["4"]},
    ]
    terms = [
        *({"matchExpressions": rng.sample(requirements, rng.randint(1, 2))} for _ in range(4)),
        {
            "matchFields": [
                {"key": "metadata.name", "operator": rng.choice(["In", "NotIn"]), "values": [f"{scenario}-1"]}
            ]
        },
        {},
    ]
    tolerations = [
        {"key": "t", "value": "x"},
        {"key": "t", "operator": "Exists", "effect": "NoSchedule"},
        {"operator": "Exists", "effect": "NoExecute"},
        {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"},
    ]
    spec = {"nodeSelector": {"scenario": scenario}, "tolerations": rng.sample(tolerations, rng.randint(0, 2))}
    if rng.random() < 0.5:
        required = {"nodeSelectorTerms": rng.sample(terms, 2)}
        spec["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    main = container(
        batch_cpu=rng.randint(3, 15) * 100, batch_memory=f"{rng.randint(1, 15) * 100}Mi", cpu=rng.choice([0, 0, 6])
    )
    init = [container("init", batch_cpu=rng.randint(1, 12) * 100, sidecar=rng.random() < 0.5)] * (rng.random() < 0.4)
    return job(rng.randint(1, 6), main, name=f"{scenario}-{name}", init=init, **spec)


def pods_of(document, pinned_to):
    """One for each entry, which is a node's name or None."""
    name = document["metadata"]["name"]
    for i, node in enumerate(pinned_to):
        spec = copy.deepcopy(document["spec"]["template"]["spec"])
        spec["nodeSelector"] |= {"name": node} if node else {}
        yield pod_document(f"{name}-{i}", labels={"job": name}) | {"spec": spec}


def outcome(server):
    """Where the pods of each Job are, once the scheduler has bound or given up on every one."""
    pods = server.request("GET", "/api/v1/pods?labelSelector=job")["items"]
    if all(pod["status"].get("conditions") for pod in pods):
        return Counter((pod["metadata"]["labels"]["job"], pod["spec"].get("nodeName")) for pod in pods)
    return None


def test_the_scheduler_agrees(empty_cluster, fit):
    rng, lone, gangs, pods = random.Random(7), {}, {}, []
    for scenario in (f"s{i}" for i in range(SCENARIOS)):
        empty_cluster.add(*generated_nodes(rng, scenario))
        jobs = [generated_job(rng, scenario, name) for name in ("a", "b")[: rng.choice([1, 1, 2])]]
        for document, predicted in zip(jobs, fit(*jobs)["podSets"], strict=True):
            (lone if len(jobs) == 1 else gangs)[document["metadata"]["name"]] = predicted
            # With several sets the result depends on the scheduler's choices, so there it is asked to follow ours.
            pods += pods_of(
                document, [None] * predicted["count"] if len(jobs) == 1 else Counter(predicted["nodes"]).elements()
            )
    empty_cluster.add(*pods)

    with scheduler(empty_cluster.server):
        bound = wait_for(lambda: outcome(empty_cluster.server), 300)

    for name, predicted in (lone | gangs).items():
        nodes = {node: count for (each, node), count in bound.items() if each == name and node}
        assert sum(nodes.values()) == predicted["placed"], name
        if name in gangs or predicted["placed"] < predicted["count"]:  # else it had a choice of nodes
            assert nodes == predicted["nodes"], name
    verdicts = Counter(each["placed"] == each["count"] for each in lone.values())
    print(f"one set: {verdicts[True]} fit, {verdicts[False]} do not; two sets: {len(gangs) // 2}; {len(pods)} pods")
    assert min(verdicts[True], verdicts[False], len(gangs)) >= 3
