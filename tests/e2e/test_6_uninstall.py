"""After deploy/uninstall.sh the node reads as if it had never had the agent."""

import json
import time

from tests.e2e import workloads
from tests.e2e.agent import set_slo
from tests.e2e.node import NAME
from tests.e2e.shell import eventually, kubectl
from tests.e2e.workloads import EVERYTHING, SUPPRESSION, allowed_cpus, batch, container, pod

INSTALL = ("nri",)
PAUSE = "koordlet.koordinator.sh/pause"
RESERVATION = "node.koordinator.sh/reservation"
EVERY_CPU = "0-1"
KINDS = (
    "daemonset,service,serviceaccount,role,rolebinding,clusterrole,clusterrolebinding,priorityclass,"
    "validatingadmissionpolicy,validatingadmissionpolicybinding,secret"
)


def suppress_to_one_cpu(node):
    """Suppression leaves two CPUs, which is all that the guest has, unless one is reserved."""

    def is_narrowed():
        assert node.cgroups().cpu_sets("besteffort") == {"1"}

    kubectl("annotate", "--overwrite", "node", NAME, f"{RESERVATION}={json.dumps({'reservedCPUs': '0'})}")
    set_slo(EVERYTHING | {"resourceUsedThresholdWithBE": SUPPRESSION | {"cpuSuppressPolicy": "cpuset"}})
    eventually(is_narrowed, 60)


def filled(settings):
    """Cgroup v2 does not let a set with processes be emptied again, and every CPU means the same."""
    return settings | {key: EVERY_CPU for key, text in settings.items() if (key[1], text) == ("cpuset.cpus", "")}


def test_uninstall_first_names_the_batch_pods(node, agent, everything):
    done = agent.uninstall()

    assert done.returncode == 1
    assert f"default/job on {NAME}" in done.stdout
    assert "default/web" not in done.stdout
    assert agent.status()["ready"]
    node.expect(everything, 5)  # the kubelet may have just reset the tier


def test_uninstall_restores_every_file_even_when_paused(node, agent, everything, untouched, request, report):
    request.addfinalizer(lambda: workloads.delete("newborn"))
    agent.await_nri()
    suppress_to_one_cpu(node)
    workloads.start(pod("newborn", container("main", batch(600, 32))))
    assert allowed_cpus("newborn") == "1"
    kubectl("annotate", "pod", "web", f"{PAUSE}=true")
    kubectl("annotate", "node", NAME, f"{PAUSE}=true")
    changed = node.cgroups().settings(workloads.RESIDENTS).items() - untouched.items()
    weight = "cpu.weight" if node.cgroup == "v2" else "cpu.shares"
    covered = {("job", "cpu.idle"), ("job/main", weight), ("job/main", "cpuset.cpus"), ("besteffort", "cpuset.cpus")}
    assert covered <= dict(changed).keys()
    assert len(changed) >= 12
    began = time.monotonic()

    done = agent.uninstall("--force")

    assert done.returncode == 0, done.stdout + done.stderr
    report(f"uninstall: {time.monotonic() - began:.0f} s; {len(changed)} of {len(untouched)} files had differed")
    kubectl("annotate", "pod", "web", f"{PAUSE}-")
    kubectl("annotate", "node", NAME, f"{PAUSE}-", f"{RESERVATION}-")
    restored = node.cgroups()
    assert filled(restored.settings(workloads.RESIDENTS)) == filled(untouched)
    assert restored.cpu_sets() == {EVERY_CPU}
    assert allowed_cpus("newborn") == EVERY_CPU
    restored.expect(workloads.both("newborn", quota=None, memory=None))  # which NRI had set
    # Long enough for the kubelet to send its next status, which must not bring anything back.
    time.sleep(12)
    after = node.object()
    assert restored.knobs("kubepods")["memory"] == int(after["status"]["capacity"]["memory"].removesuffix("Ki")) * 1024
    assert "batch-" not in str(after["status"])
    assert "koordinator" not in str(after["metadata"]["annotations"])
    assert "koord" not in kubectl("get", KINDS, "-A", "-o", "name")
