"""With every feature on, the node goes about its business, and what it resets is repaired."""

import json
import time

import pytest

from tests.e2e import workloads
from tests.e2e.node import NAME
from tests.e2e.shell import attempt, eventually, kubectl
from tests.e2e.workloads import MIB, batch, both, container, pod, service

REPAIR_S = 5
# On v1, with or without the agent, a sandbox's process can end up in its pod's `devices` cgroup. A restarting
# containerd then finds the sandbox's own empty, and the pod is made anew.
MEND_DEVICES = """
for pid in $(ctr -n k8s.io tasks ls | tail -n +2 | tr -s ' ' | cut -d' ' -f2); do
  own=/sys/fs/cgroup/devices$(grep :memory: /proc/$pid/cgroup | cut -d: -f3)
  mkdir -p $own
  echo $pid >$own/cgroup.procs
done
"""


def identities():
    return [workloads.main_status(name)["containerID"] for name in workloads.RESIDENTS]


def check_repairs(history, wanted, report, what):
    lapses = history.lapses(wanted)
    slowest = max(lapses.values(), default=0)
    names = ", ".join(sorted({name for name, _ in lapses}))
    report(f"{what}: " + (f"reset on {names}, for {slowest:.1f} s at most" if lapses else "no reset was seen"))
    assert slowest <= REPAIR_S, lapses


def test_an_overwritten_value_is_repaired(node, everything, report):
    file, unlimited = ("cpu.max", "max") if node.cgroup == "v2" else ("cpu.cfs_quota_us", "-1")
    job = workloads.main_status("job")["containerID"].partition("://")[2]
    root = "/sys/fs/cgroup" + ("" if node.cgroup == "v2" else "/cpu")

    with node.recording() as history:
        # Again and again, as one quick repair could fall between two readings.
        node.sh(f"cd {root}/kubepods*/*/*/*{job}*; for i in 1 2 3 4; do echo {unlimited} >{file}; sleep 1.7; done")
        node.expect(everything)

    assert ("job/main", "quota") in history.lapses(everything)
    check_repairs(history, everything, report, "an edit by hand")


@pytest.mark.parametrize("command", ["restart kubelet", "restart containerd", "daemon-reload"])
def test_systemctl(node, agent, everything, report, command):
    before = identities(), agent.status()["containerID"]
    if node.cgroup == "v1":
        node.sh(MEND_DEVICES)

    with node.recording() as history:
        if command == "restart kubelet":
            node.restart_kubelet()
        else:
            node.sh(f"systemctl {command}")
        time.sleep(2 * REPAIR_S)
        eventually(lambda: kubectl("exec", "job", "--", "true"))
        node.expect(everything)

    check_repairs(history, everything, report, f"systemctl {command}")
    assert (identities(), agent.status()["containerID"]) == before
    assert node.sh("systemctl show -P NRestarts kubelet containerd").split() == ["0", "0"]


def test_containers_restart(node, everything, report):
    before = identities()

    def have_restarted():
        assert not set(identities()) & set(before)
        assert all(workloads.main_status(name)["ready"] for name in workloads.RESIDENTS)

    with node.recording() as history:
        for identity in before:
            node.sh(f"ctr -n k8s.io tasks kill -s KILL {identity.partition('://')[2]}")
        eventually(have_restarted)
        # The agent can name a new container's cgroup only once the pod's status does.
        node.expect(everything, REPAIR_S)

    # When a container ends, systemd writes the kubelet's values to its pod's slice again.
    if node.driver == "cgroupfs":
        assert history.lapses({"job": everything["job"]}) == {}
    check_repairs(history, {"job": everything["job"]}, report, "a container restarts")
    own_s = max(history.lapses({"job/main": everything["job/main"]}).values(), default=0)
    report(f"a container restarts: {own_s:.1f} s from its new cgroup to limits of its own")


def test_sidecars_and_init_containers(node, everything, request, report):
    request.addfinalizer(lambda: workloads.delete("staged", "meshed"))
    sidecar = {"restartPolicy": "Always"}
    gate = container("init", batch(600, 32), "until [ -e /go ]; do sleep 1; done")
    staged = pod(
        "staged",
        container("main", batch(200, 64)),
        initContainers=[container("side", batch(100, 32), **sidecar), gate],
    )
    meshed = pod(
        "meshed",
        container("main", service(300)),
        initContainers=[container("init", service(200), "true"), container("side", service(200), **sidecar)],
    )
    # CPU peaks while init runs beside the sidecar, and memory when main does.
    throughout = {"staged": {"quota": 70_000, "memory": 96 * MIB}, "staged/side": {"quota": 10_000}}

    workloads.apply(staged, meshed)
    node.expect(throughout | {"staged/init": {"quota": 60_000, "memory": 32 * MIB}}, 180)
    with node.recording() as history:
        attempt("kubectl", "exec", "staged", "-c", "init", "--", "touch", "/go")
        workloads.await_ready("staged", "meshed")
        node.expect(throughout | {"staged/main": {"quota": 20_000, "memory": 64 * MIB}})

    check_repairs(history, throughout, report, "an init container ends")
    assert history.values("staged/side", "quota") == [10_000]
    node.expect({"meshed": {"burst": 50_000}, "meshed/side": {"burst": 20_000}, "meshed/main": {"burst": 30_000}})


def test_a_static_pod(node, everything, request):
    manifest = "/etc/kubernetes/manifests/static.json"
    request.addfinalizer(lambda: node.sh(f"rm {manifest}"))

    node.put(manifest, json.dumps(pod("static", container("main", service(300)))))

    node.expect(both(f"static-{NAME}", burst=30_000), 180)
