"""In-place resizes under a standing burst, which the kernel does not let a quota fall below."""

import json
import time

import pytest

from tests.e2e import workloads
from tests.e2e.agent import set_slo
from tests.e2e.shell import eventually, get, kubectl
from tests.e2e.workloads import MIB, both, container, pod, service

WATCH_DEAD_S = 15


def ask(milli, memory="64Mi"):
    resources = {"limits": {"cpu": f"{milli}m", "memory": memory}}
    patch = json.dumps({"spec": {"containers": [{"name": "main", "resources": resources}]}})
    kubectl("patch", "pod", "sized", "--subresource=resize", "--patch", patch)


def resizing():
    return [item for item in get("pod", "sized")["status"]["conditions"] if item["type"].startswith("PodResize")]


def await_size(milli, memory="64Mi"):
    """The seconds until the kubelet reports it."""
    began = time.monotonic()

    def is_resized():
        assert workloads.main_status("sized")["resources"]["limits"] == {"cpu": f"{milli}m", "memory": memory}
        assert resizing() == []

    eventually(is_resized, 150)
    return time.monotonic() - began


@pytest.fixture(scope="module")
def container_id(installer):
    """A pod of its own: the kubelet may refuse to lower the memory limit of a container that has restarted."""
    workloads.start(pod("sized", container("main", service(400))))
    yield workloads.main_status("sized")["containerID"]
    workloads.delete("sized")


@pytest.fixture(autouse=True)
def _from_400m_and_without_a_restart(container_id, node, everything):
    ask(400)
    await_size(400)
    node.expect(both("sized", burst=40_000))
    yield
    assert workloads.main_status("sized")["containerID"] == container_id


def test_resize_up_and_down(node, everything, report):
    ask(800, "112Mi")
    report(f"resize up: {await_size(800, '112Mi'):.1f} s")
    node.expect(both("sized", burst=80_000, memory=112 * MIB))
    if node.cgroup == "v2":
        node.expect({"sized/main": {"min": 8 * MIB, "high": 64 * MIB}})

    # CPU alone is timed, since a lower memory limit waits for the kubelet's statistics.
    ask(200, "112Mi")
    report(f"resize down, agent alive: {await_size(200, '112Mi'):.1f} s")
    ask(200)
    await_size(200)
    node.expect(both("sized", burst=20_000, memory=64 * MIB))

    # What comes back is the kubelet's value of now, not the one from before the resize.
    set_slo({})
    node.expect(both("sized", burst=0, quota=20_000))


def test_resize_down_waits_for_a_dead_agent(node, agent, everything, report):
    # Stopped, since the kubelet would bring a killed agent straight back.
    node.sh(f"kill -STOP {agent.pid()}")
    try:
        ask(200)
        time.sleep(WATCH_DEAD_S)
        [condition] = resizing()
        assert condition["reason"] == "Error"
        node.cgroups().expect(both("sized", burst=40_000))
    finally:
        killed_at = time.monotonic()
        agent.kill()
    away_s = time.monotonic() - killed_at

    waited_s = await_size(200)
    report(f"resize down, agent dead: refused; agent back in {away_s:.0f} s, done {waited_s:.0f} s later")
    node.expect(both("sized", burst=20_000))
