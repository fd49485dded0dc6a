"""Nothing that we write comes back as a native request, and no batch pod outweighs a plain BestEffort pod."""

import pytest
from msgspec.structs import replace

from koordlet.api.objects import Pod, convert
from koordlet.features.pressure_guard import cpu_guard
from koordlet.model import samples
from tests.support.read_back import request_milli
from tests.support.rig import PAUSED

JOB = {"containers": {"main": {"limits": {"batch-cpu": 1000, "batch-memory": "1Gi"}}}}
MID = {"containers": {"main": {"limits": {"kubernetes.io/mid-cpu": 1000}}}}
PROXY = {"containers": {"main": {}}}
WEB = {"containers": {"app": {"requests": {"cpu": 1}}}}
LENDING = {"allocatable": {"kubernetes.io/batch-cpu": "8000"}}
NEW, OLD = {"kubelet": "v1.37.3"}, {"kubelet": "v1.34.3"}
GATES = ("BatchResource", "PressureGuard", "BECPUSuppress")
LAYOUTS = pytest.mark.parametrize("layout", ["v2-systemd", "v1-cgroupfs"])


def guard(**fields):
    return {"extensions": {"koordlet": {"pressureGuard": fields}}}


def upgraded(rig):
    rig.node.host |= NEW
    return rig.edit()


def weight(rig, target):
    return int(rig.node.file(target, "cpu/cpu.shares", "cpu.weight").read_text())


def charged_milli(rig, pod="job"):
    return request_milli(weight(rig, pod), rig[pod, "idle"], v2=rig.node.v2)


def test_the_model_gives_the_known_figures():
    assert request_milli(39, 0, v2=True) == 975
    assert request_milli(1, 1, v2=True) > 10**15
    assert request_milli(1, 1, v2=True, linux=(6, 12)) == request_milli(2, 0, v2=False) == 0


@LAYOUTS
@pytest.mark.parametrize("node", [{}, LENDING], ids=["unguarded", "guarded"])
@pytest.mark.parametrize("kubelet", ["v1.36.0", "v1.36.2-eks-4f2d9a", "v1.38.0-rc.0", "v1.100.1+k3s1", "v2.0.0", ""])
def test_no_pod_is_charged_where_the_kubelet_may_read_back(make_rig, layout, node, kubelet):
    rig = make_rig({"job": JOB, "mid": MID}, layout=layout, gates=GATES, host={"kubelet": kubelet}, node=node)

    rig.tick(3)

    assert (charged_milli(rig), charged_milli(rig, "mid")) == (0, 0)
    assert (rig["job", "quota"], rig["mid", "quota"], rig.warnings) == (100_000, 100_000, "")


@pytest.mark.parametrize("kubelet", ["v1.30.0", "v1.34.3-gke.1036", "v1.35.9+rke2r1", "v1.4.0"])
def test_an_older_kubelet_lets_batch_pods_share_by_their_requests(make_rig, kubelet):
    rig = make_rig({"job": JOB, "web": WEB}, gates=GATES, host={"kubelet": kubelet})

    rig.tick()

    assert weight(rig, "job") == 39


@pytest.mark.parametrize("resources", [{}, {"requests": {"cpu": "1"}}])
def test_any_pods_status_shows_that_an_older_kubelet_reads_back(make_rig, resources):
    rig = make_rig({"job": JOB}, gates=GATES, host=OLD)
    rig.tick()
    other = {"metadata": {"name": "web"}, "spec": {"containers": [{"name": "app", "resources": resources}]}}
    other["status"] = {"qosClass": "Burstable", "resources": resources}

    rig.state = replace(rig.state, pods=(*rig.state.pods, convert(other, Pod)))
    rig.tick()

    assert charged_milli(rig) == 0


@LAYOUTS
@pytest.mark.parametrize("node", [{}, LENDING], ids=["weighted", "idle"])
@pytest.mark.parametrize("pod", [{}, PAUSED], ids=["running", "paused"])
@pytest.mark.parametrize("restarted", [False, True])
def test_an_upgrade_of_the_kubelet_takes_back_what_was_written_before(make_rig, layout, node, pod, restarted):
    rig = make_rig({"job": JOB}, layout=layout, gates=GATES, host=OLD, node=node)
    rig.tick(2)
    rig.edit(pods={"job": pod}).tick()
    assert charged_milli(rig) > 0

    upgraded(rig.start() if restarted else rig).tick()

    assert charged_milli(rig) == 0
    assert (rig.restore()[1], rig.changed()) == (True, {})


def test_the_weight_is_the_very_next_write_after_leaving_idle(make_rig):
    rig = make_rig({"a": JOB, "b": JOB}, gates=GATES, host=OLD, node=LENDING)
    rig.tick(2)

    writes = [(str(write.owner), write.file) for write in upgraded(rig).tick()]

    for pod in ("default/a", "default/b"):
        assert writes[writes.index((pod, "cpu.idle")) + 1] == (pod, "cpu.weight")


@pytest.mark.parametrize(("host", "idle"), [({}, 1), ({"cpu_manager": "static"}, 0)], ids=["none", "static"])
def test_containers_are_idle_in_the_pods_place_unless_the_runtime_must_write_their_weight(make_rig, host, idle):
    rig = make_rig({"job": JOB}, host=host | NEW, gates=GATES, node=LENDING)

    rig.tick()

    assert [rig[target, "idle"] for target in ("@besteffort", "job", "job/@sandbox", "job/main")] == [0, 0, 0, idle]


@pytest.mark.parametrize(
    ("layout", "cpus", "idle"), [("v2-systemd", "", 1), ("v2-systemd", "0-15", 0), ("v1-cgroupfs", "0-15", 0)]
)
def test_without_the_kubelets_folder_a_containers_own_cpus_tell_of_a_static_manager(make_rig, layout, cpus, idle):
    rig = make_rig({"job": JOB}, layout=layout, host=NEW, gates=GATES, node=LENDING)
    (rig.roots.kubelet / "cpu_manager_state").unlink()
    rig["job/main", "cpuset"] = cpus

    rig.tick(2)

    assert (rig["job", "idle"], rig["job/main", "idle"], rig.warnings) == (0, idle, "")


@LAYOUTS
@pytest.mark.parametrize("node", [{}, LENDING], ids=["unguarded", "guarded"])
@pytest.mark.parametrize("pod", [{}, PAUSED], ids=["running", "paused"])
def test_no_pod_outweighs_a_service_that_joins_the_tier(make_rig, layout, node, pod):
    rig = make_rig({"job": JOB, "mid": MID}, layout=layout, gates=GATES, host=OLD, node=node)
    rig.tick(2)
    rig.node.start_pod("proxy", PROXY)

    rig.edit(pods={"proxy": PROXY, "job": pod}).tick()

    assert weight(rig, "job") == weight(rig, "mid") == weight(rig, "proxy")
    assert (rig["proxy", "idle"], rig["proxy/main", "idle"]) == (0, 0)
    assert rig.node.v2 or rig["job", "idle"] == 0  # on v1 an idle cgroup has 3 shares, to the service's 2


def test_weights_return_when_the_service_leaves(make_rig):
    rig = make_rig({"job": JOB, "proxy": PROXY}, gates=GATES, host=OLD)
    rig.tick()

    rig.edit(pods={"proxy": None}).tick()

    assert weight(rig, "job") == 39


@pytest.mark.parametrize(
    ("node", "nodeslo", "idle", "cuts"),
    [
        pytest.param({}, {}, 0, False, id="nothing is lent"),
        pytest.param(LENDING, {}, 1, True, id="the node lends"),
        pytest.param(LENDING, guard(cpuFloorPercent=100), 1, False, id="batch work keeps all"),
        pytest.param(LENDING, guard(enable=False), 0, False, id="written as off"),
        pytest.param({}, guard(enable=True), 1, True, id="written as on"),
    ],
)
def test_cpu_protection_follows_lending(make_rig, node, nodeslo, idle, cuts):
    rig = make_rig({"job": JOB, "web": WEB}, gates=GATES, host=OLD, node=node, nodeslo=nodeslo)

    rig.tick()

    assert (rig["job", "idle"], samples.CPU_WAITS in cpu_guard.needed_samples(rig.status.snapshot)) == (idle, cuts)


@pytest.mark.parametrize(
    ("nodeslo", "warns"), [({}, False), (guard(enable=True), False), (guard(idleBatchPods=True), True)]
)
def test_a_kernel_without_cpu_idle_is_named_only_to_somebody_who_asked_for_it(make_rig, nodeslo, warns):
    rig = make_rig({"job": JOB}, gates=GATES, node=LENDING, nodeslo=nodeslo)
    for target in rig.node.dirs:
        rig.node.file(target, None, "cpu.idle").unlink()

    rig.tick()

    assert ("cpu.idle" in rig.warnings) == warns
