"""After deploy/uninstall.sh the node reads as if it had never had the agent."""

import time

from tests.e2e import workloads
from tests.e2e.node import NAME
from tests.e2e.shell import kubectl

PAUSE = "koordlet.koordinator.sh/pause"
KINDS = (
    "daemonset,service,serviceaccount,role,rolebinding,clusterrole,clusterrolebinding,priorityclass,"
    "validatingadmissionpolicy,validatingadmissionpolicybinding,secret"
)


def test_uninstall_first_names_the_batch_pods(node, agent, everything):
    done = agent.uninstall()

    assert done.returncode == 1
    assert f"default/job on {NAME}" in done.stdout
    assert "default/web" not in done.stdout
    assert agent.status()["ready"]
    node.cgroups().expect(everything)


def test_uninstall_restores_every_file_even_when_paused(node, agent, everything, untouched, report):
    kubectl("annotate", "pod", "web", f"{PAUSE}=true")
    kubectl("annotate", "node", NAME, f"{PAUSE}=true")
    changed = node.cgroups().settings(workloads.RESIDENTS).items() - untouched.items()
    assert len(changed) >= 8
    began = time.monotonic()

    done = agent.uninstall("--force")

    assert done.returncode == 0, done.stdout + done.stderr
    report(f"uninstall: {time.monotonic() - began:.0f} s; {len(changed)} of {len(untouched)} files had differed")
    kubectl("annotate", "pod", "web", f"{PAUSE}-")
    kubectl("annotate", "node", NAME, f"{PAUSE}-")
    assert node.cgroups().settings(workloads.RESIDENTS) == untouched
    # Long enough for the kubelet to send its next status, which must not bring anything back.
    time.sleep(12)
    after = node.object()
    assert "batch-" not in str(after["status"])
    assert "koordinator" not in str(after["metadata"]["annotations"])
    assert "koord" not in kubectl("get", KINDS, "-A", "-o", "name")
