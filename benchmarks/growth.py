"""`make bench-growth`: each offline command on a usual input and on one ten times as large. Exits 1 on a miss."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

import yaml

from benchmarks import scenario
from benchmarks.fit import pages
from benchmarks.machine import describe_machine
from benchmarks.manifests import put_manifest
from koordlet.demo import objects
from koordlet.demo.counters import counting
from koordlet.demo.node import Node
from koordlet.demo.objects import Document
from koordlet.telemetry.tables import open_console, print_table
from koordlet.testing import cluster_queue, container, local_queue, node_document, pod_set, resource_flavor, workload

FACTOR = 10
MAX_GROWTH = 1.25 * FACTOR
MAX_NO_OVER_YES = 3
_POD_SETS = 64

Arguments = Iterator[Sequence[object]]


def _job(i: int, count: int, millicores: int = 500) -> Document:
    template = {"spec": {"containers": [container(batch_cpu=millicores, batch_memory="1Gi")]}}
    metadata = {"name": f"job-{i}", "namespace": f"team-{i}"}
    spec = {"parallelism": count, "template": template}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def _file(folder: Path, documents: Sequence[Document]) -> Path:
    (folder / "input.yaml").write_text(yaml.dump_all(json.loads(json.dumps(documents)), Dumper=yaml.CSafeDumper))
    return folder / "input.yaml"


def _list(folder: Path, plural: str, documents: Sequence[Document]) -> None:
    pages.write(folder, plural, len(documents), lambda i: json.dumps(documents[i]))


def _nodes(count: int) -> list[Document]:
    room = {"batch_cpu": 64000, "batch_memory": "256Gi", "pods": 110}
    return [node_document(f"node-{i}", labels={"pool": str(i % 8)}, allocatable=room) for i in range(count)]


@contextmanager
def requests(folder: Path, jobs: int) -> Arguments:
    limits = {"limits": [{"type": "Container", "default": {"ephemeral-storage": "1Gi"}}]}
    ranges = [
        {"kind": "LimitRange", "metadata": {"name": "usual", "namespace": f"team-{i}"}, "spec": limits}
        for i in range(jobs)
    ]
    yield "requests", "-f", _file(folder, [*ranges, *(_job(i, 3) for i in range(jobs))])


@contextmanager
def validate(folder: Path, pods: int) -> Arguments:
    documents = [objects.pod_object(pod, "node") for pod in scenario.make_pods(pods)]
    documents += [scenario.nodeslo(f"node-{i}", 100) for i in range(pods // 4)]
    yield "validate", _file(folder, [objects.colocation_object(), *documents])


@contextmanager
def fit(folder: Path, nodes: int, pods_per_node: float, last_per_node: float) -> Arguments:
    """Sets of different sizes, near a core each. A node has room for about 62 of their pods."""
    _list(folder, "nodes", _nodes(nodes))
    shares = [pods_per_node] * (_POD_SETS - 1) + [last_per_node]
    jobs = [_job(i, max(int(nodes * share), 2), 1000 + i) for i, share in enumerate(shares)]
    with pages.serving(folder) as kubeconfig:
        yield "fit", "-f", _file(folder, jobs), f"--kubeconfig={kubeconfig}"


@contextmanager
def queues(folder: Path, nodes: int) -> Arguments:
    """For every ten nodes there is a queue, with five Workloads that wait."""
    teams, flavors = [f"team-{i}" for i in range(nodes // 10 + 1)], [f"pool-{i}" for i in range(8)]
    pods = pod_set("main", container(batch_cpu=1000), count=8)
    _list(folder, "nodes", _nodes(nodes))
    _list(folder, "resourceflavors", [resource_flavor(name, labels={"pool": name[-1]}) for name in flavors])
    quota = {name: {"batch_cpu": 64000} for name in flavors}
    _list(folder, "clusterqueues", [cluster_queue(team, quota) for team in teams])
    _list(folder, "localqueues", [local_queue(team, team) for team in teams])
    _list(folder, "workloads", [workload(f"{team}-{i}", pods, queue=team) for team in teams for i in range(5)])
    with pages.serving(folder) as kubeconfig:
        yield "queues", f"--kubeconfig={kubeconfig}"


@contextmanager
def on_node(folder: Path, count: int, command: Sequence[str]) -> Arguments:
    pods, size = scenario.make_pods(count), scenario.node_size(count)
    node = Node(folder, size, pods, None)
    (manifests := folder / "manifests").mkdir()
    settings = objects.node_object("node", size), objects.colocation_object(), scenario.nodeslo("node", 100)
    for document in (*settings, *(objects.pod_object(pod, "node") for pod in pods)):
        put_manifest(manifests, document)
    with counting(node, 0.5):
        yield *command, f"--manifests={manifests}", *node.flags()


Case = Callable[[Path, int], AbstractContextManager[Sequence[object]]]
# The name, the usual size, what that counts, the input, and the exit statuses that are answers.
CASES: list[tuple[str, int, str, Case, tuple[int, ...]]] = [
    ("requests", 300, "Jobs", requests, (0,)),
    ("validate", 200, "pods", validate, (0,)),
    ("queues", 500, "nodes", queues, (0,)),
    ("fit: yes", 500, "nodes", partial(fit, pods_per_node=0.9, last_per_node=0.9), (0,)),
    ("fit: no", 500, "nodes", partial(fit, pods_per_node=1.2, last_per_node=1.2), (1,)),
    ("fit: no, but smaller", 500, "nodes", partial(fit, pods_per_node=0.9, last_per_node=20), (1,)),
    ("plan", 110, "pods", partial(on_node, command=["plan"]), (0,)),
    ("explain node", 110, "pods", partial(on_node, command=["explain", "node"]), (0,)),
    ("explain POD", 110, "pods", partial(on_node, command=["explain", "job-1"]), (0,)),
    ("doctor", 110, "pods", partial(on_node, command=["doctor"]), (0, 1)),
]


def cpu_s(case: Case, size: int, statuses: tuple[int, ...]) -> float:
    with tempfile.TemporaryDirectory() as folder, case(Path(folder), size) as arguments:
        command = [sys.executable, "-m", "koordlet", *map(str, arguments)]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in statuses or output.startswith(("koordlet:", "Traceback")):
        sys.exit(f"{arguments[0]} gave no answer: {output[:2000]}")
    return usage.ru_utime + usage.ru_stime


def main() -> int:
    parser = argparse.ArgumentParser(prog="benchmarks.growth", description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="run only the commands whose name starts so")
    only = parser.parse_args().only
    rows, largest, met = [], {}, True
    for name, size, unit, case, statuses in (each for each in CASES if each[0].startswith(only)):
        usual_s, largest[name] = (cpu_s(case, each, statuses) for each in (size, size * FACTOR))
        growth = largest[name] / usual_s
        rows.append((name, f"{size} {unit}", f"{usual_s:.2f}", f"{largest[name]:.2f}", f"{growth:.1f}"))
        met &= growth <= MAX_GROWTH
    print_table(open_console(), describe_machine(), ("Command", "Usual size", "CPU, s", "At ten times", "Ratio"), rows)
    if "fit: yes" in largest and "fit: no" in largest:
        ratio = largest["fit: no"] / largest["fit: yes"]
        print(f"A no from fit costs {ratio:.1f} times as much as a yes")
        met &= ratio <= MAX_NO_OVER_YES
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
