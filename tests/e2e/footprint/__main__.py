"""The comparison of `make bench` on the QEMU node, with real pods. Emulation distorts CPU, so nothing is judged."""

import compileall
import io
import json
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import msgspec
from msgspec.structs import replace

from benchmarks import scenario
from benchmarks.footprint import report, work
from benchmarks.footprint.agents import OURS, PEER, image_environment
from benchmarks.footprint.cluster import NAMESPACE, administrator, groundwork
from benchmarks.footprint.measure import Outcome, Plan
from benchmarks.footprint.options import make_parser, plan_of
from benchmarks.machine import describe_machine
from koordlet.demo.objects import MIB, Container, Size
from tests.e2e.agent import set_colocation
from tests.e2e.footprint.guest import SCRATCH, Job, real_pod
from tests.e2e.node import NAME, Node
from tests.e2e.shell import ENVIRONMENT, LAB, LAB_DIR, REPO, apply, attempt, eventually, get, kubectl, run
from tests.e2e.workloads import BATCH_CPU, BATCH_MEMORY

FOLDER, IMAGE = "/root/footprint", "/root/footprint/image"
PYTHON = {"PYTHONHOME": f"{IMAGE}/usr", "PYTHONPATH": f"{FOLDER}:{IMAGE}/opt/koordlet/lib/python3.11/site-packages"}
PACKAGES = ("koordlet", "cgroups", "benchmarks")
SERVICE = Container("", Size(10, 16 * MIB), Size(200, 64 * MIB), used=Size(0, 0))
BATCH = Container("", Size(50, 16 * MIB), Size(200, 64 * MIB), used=Size(0, 0))
BUILDING = (
    *("setup.sh --all", "guest-build.sh", "image.sh base", "image.sh koordlet", "node.sh preload"),
    "control-plane.sh up --full",
)
PODS_AT_ONCE = 4  # more make an emulated runtime time out


def say(text):
    print(text, file=sys.stderr)


def prepare(node, peer):
    """Boots a guest unless one runs. The image lends its Python and dependencies to this checkout's code."""
    say("preparing the lab")
    if attempt(LAB / "node.sh", "exec", "true").returncode:
        for script, *arguments in map(str.split, BUILDING):
            run(LAB / script, *arguments)
    node.boot()
    # containerd takes an inotify instance for each container, and the guest's 128 run out before 60 pods.
    node.sh("echo 1024 >/proc/sys/fs/inotify/max_user_instances")
    kubectl("delete", "daemonsets", "--all", "--all-namespaces", "--cascade=foreground")
    apply(*groundwork(), *administrator("kube-system", "footprint"))
    set_colocation()
    node.sh(f"mkdir -p {IMAGE}; mountpoint -q {IMAGE} || ctr -n k8s.io images mount localhost/koordlet:lab {IMAGE}")
    send_programs(node, peer)


def send_programs(node, peer):
    for package in PACKAGES:  # an emulated guest is slow to compile
        compileall.compile_dir(REPO / package, quiet=2)
    node.sh(f"cd {FOLDER}; rm -rf {' '.join(PACKAGES)}")
    files = {package: REPO / package for package in PACKAGES} | {"guest.py": Path(__file__).with_name("guest.py")}
    if peer and not node.sh(f"find {FOLDER} -maxdepth 1 -name peer -size {peer.stat().st_size}c"):
        libraries = re.findall(r"(libpfm\S+) => (\S+)", run("ldd", peer))
        files |= {"peer": peer} | dict(libraries)
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w", dereference=True) as tar:
        for name, path in files.items():
            tar.add(path, name)
    unpack = [LAB / "node.sh", "exec", "tar", "-x", "-C", FOLDER]
    subprocess.run(unpack, input=archive.getvalue(), env=ENVIRONMENT, check=True)


def have_pods(count):
    """Exactly these, and running."""
    pods = [
        replace(pod, containers=tuple(replace(BATCH if pod.batch else SERVICE, name=c.name) for c in pod.containers))
        for pod in scenario.make_pods(count)
    ]
    present = {pod["metadata"]["name"] for pod in get("pods")["items"]}
    if surplus := present - {pod.name for pod in pods}:
        kubectl("delete", "pods", *surplus)
    offer = {BATCH_CPU: "2000", BATCH_MEMORY: "1Gi"}
    patch = json.dumps({"status": {"capacity": offer, "allocatable": offer}})
    kubectl("patch", "node", NAME, "--subresource=status", "--type=merge", "--patch", patch)
    absent = [pod for pod in pods if pod.name not in present]
    for start in range(0, len(absent), PODS_AT_ONCE):
        some = absent[start : start + PODS_AT_ONCE]
        say(f"starting {some[0].name} to {some[-1].name}")
        apply(*(real_pod(pod, NAME) for pod in some))
        kubectl("wait", "--for=condition=Ready", "--timeout=600s", "pod", *(pod.name for pod in some))
    kubectl("wait", "--for=condition=Ready", "--timeout=600s", "pod", "--all")  # those of an earlier run too
    return pods


def measure(node, count, name, options):
    pods = have_pods(count)
    say(f"measuring {name} with {count} pods")
    kubectl("delete", "nodemetrics,noderesourcetopologies", "--all")
    eventually(lambda: apply(work.nodemetric(NAME), work.nodeslo(NAME, work.BURST_PERCENTS[0])))
    job = Job(
        NAME,
        pods,
        plan_of(options),
        peer=f"{FOLDER}/peer" if name == PEER else None,
        environment={"LD_LIBRARY_PATH": FOLDER} if name == PEER else image_environment() | PYTHON,
        agent_token=kubectl("-n", NAMESPACE, "create", "token", name).strip(),
        admin_token=kubectl("-n", "kube-system", "create", "token", "footprint").strip(),
    )
    python = ["env", *map("=".join, PYTHON.items()), f"{IMAGE}/usr/bin/python3.11", f"{FOLDER}/guest.py"]
    done = attempt(LAB / "node.sh", "exec", *python, stdin=msgspec.json.encode(job).decode())
    attempt(LAB / "node.sh", "get", SCRATCH / "log", LAB_DIR / f"log/footprint-{name}-{count}.log")
    if done.returncode:
        say(f"{name} could not be measured with {count} pods: {done.stderr.strip()}")
        return None
    outcome = msgspec.json.decode(done.stdout, type=Outcome)
    report.count_requests(outcome, LAB_DIR / "log/audit.log")
    return outcome


def main():
    parser = make_parser("tests.e2e.footprint", __doc__, [25, 60], Plan(seconds=60, edits=6, new_pods=1, warm_up=15))
    parser.add_argument("--keep-pods", action="store_true", help="for the next run, as they are slow to start")
    options, node = parser.parse_args(), Node("v2-systemd")
    prepare(node, options.peer)
    results, complete = [], True
    for count in options.pods:
        outcomes = {name: measure(node, count, name, options) for name in (OURS, PEER)[: 2 if options.peer else 1]}
        complete &= all(outcomes.values())
        if outcomes[OURS]:
            results.append(report.judge(count, outcomes[OURS], outcomes.get(PEER), targets=False))
            if options.output == "table":  # at once, as a run is long
                report.show(f"Emulated on {describe_machine()}; {options.seconds} s steady", results[-1:])
    if options.output == "json":
        print(json.dumps({"machine": describe_machine(), "results": results}, indent=2))
    if not options.keep_pods:
        kubectl("delete", "pods", "--all")
    return int(not complete)


if __name__ == "__main__":
    sys.exit(main())
