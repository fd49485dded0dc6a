"""koord-scheduler decides by the agent's reports, and the agent applies what it decides."""

import json

import pytest

from tests.conformance.node import put
from tests.conformance.objects import TRUST_ALL
from tests.conformance.play import cpu_list
from tests.interop.cluster import RBAC, named
from tests.interop.machine import BATCH, GI, LONG_AGO, MID, NUMA_CPUS, SERVICE, near, pod
from tests.support.apiserver import wait_for

EVERY_CPU = set(range(16))
SMALL = {"cpu": "100m", "memory": "100Mi"}
JOB = pod("job", dict(zip(BATCH, ("1500", "1Gi"), strict=True)), qos="BE", priority="koord-batch")


@pytest.fixture(scope="module")
def cluster(cluster):
    cluster.configure({"koordlet-config": {"clusterStrategy": TRUST_ALL}})
    cluster.start_scheduler()
    return cluster


@pytest.fixture
def ready(machine):
    def make(*pods, **options):
        node = machine(*pods, **options)
        node.wait_for_manager()
        return node

    return make


def pinned(name, qos="LSR", cpus=2, **metadata):
    return pod(name, {"cpu": str(cpus), "memory": "1Gi"}, qos=qos, priority="koord-prod", **metadata)


def placement(stored):
    return json.loads(stored["metadata"]["annotations"]["scheduling.koordinator.sh/resource-status"])


def given(stored):
    return cpu_list(placement(stored)["cpuset"])


def test_a_hot_node_is_refused(ready):
    cool, hot = ready(), ready(host={"system": {"cpu": 13, "memory": "2Gi"}})  # the threshold is 65%

    assert "cpu usage exceed threshold" in hot.verdict(hot.create(pod("web", SMALL)))
    cool.run(pod("web", SMALL))


def test_a_node_is_refused_while_its_nodemetric_is_expired(cluster, ready):
    node = ready()
    node.kill_agent()
    cluster.request("PATCH", f"{cluster.path_of(node.get('NodeMetric'))}/status", {"status": {"updateTime": LONG_AGO}})
    wait_for(lambda: not node.figures())

    assert "nodeMetric expired" in node.verdict(node.create(pod("early", SMALL)))

    node.agent.start()
    wait_for(node.figures)
    node.run(pod("late", SMALL))


@pytest.mark.parametrize("qos", ["LSR", "LSE"])
def test_a_pod_gets_the_core_that_the_scheduler_gave_it_and_services_lose_it(ready, qos):
    node = ready(SERVICE)

    cpus = given(node.run(pinned("db", qos)))

    assert cpus == {min(cpus), min(cpus) + 8}
    wait_for(lambda: (node.cpus("db"), node.cpus("service")) == (cpus, EVERY_CPU - cpus))
    wait_for(lambda: node.value("db", "quota") == "max")


def test_a_pod_is_held_to_the_numa_node_that_the_scheduler_chose(ready):
    node = ready(labels={"node.koordinator.sh/numa-topology-policy": "SingleNUMANode"})

    [chosen] = placement(node.run(pod("web", {"cpu": "3", "memory": "1Gi"}, qos="LS")))["numaNodeResources"]

    wait_for(lambda: node.cpus("web") == cpu_list(NUMA_CPUS[chosen.get("node", 0)]))


def test_batch_and_mid_pods_are_placed_and_limited(ready):
    node = ready(annotations={"node.koordinator.sh/colocation-strategy": {"midUnallocatedPercent": 50}})

    node.run(JOB)
    node.run(pod("near", dict(zip(MID, ("500", "2Gi"), strict=True)), qos="LS", priority="koord-mid"))

    def limits(name):
        return node.value(name, "quota"), node.value(name, "memory.max")

    wait_for(lambda: (limits("job"), limits("near")) == (("150000", str(GI)), ("50000", str(2 * GI))))


def test_a_reservation_is_charged_and_its_pod_gets_its_cpus(cluster, ready):
    group = "scheduling.koordinator.sh"
    rule = {"apiGroups": [group], "resources": ["reservations"], "verbs": ["list", "watch"]}
    cluster.apply(named(f"{RBAC}/v1", "ClusterRole", "reservations", rules=[rule]))
    cluster.grant("koordlet", "reservations")
    node = ready(flags=["--count-reservations"])
    owner = pinned("db", labels={"app": node.name})
    template = {"metadata": {"labels": {"koordinator.sh/qosClass": "LSR"}}, "spec": owner["spec"] | {"priority": 9000}}
    template["spec"]["nodeSelector"] = {"kubernetes.io/hostname": node.name}
    spec = {"template": template, "owners": [{"labelSelector": {"matchLabels": {"app": node.name}}}]}

    reservation = cluster.apply(named(f"{group}/v1alpha1", "Reservation", node.name, spec=spec))

    wait_for(lambda: near(node.offer(), (9600 - 1000 - 2000, (26 - 2 - 1) * GI)))
    reserved = given(cluster.get(reservation))
    assert f"{group}/reservation-allocated" in node.run(owner)["metadata"]["annotations"]
    wait_for(lambda: node.cpus("db") == reserved)


def test_nobody_gets_the_cpus_that_the_node_reserves_by_amount(ready):
    node = ready(annotations={"node.koordinator.sh/reservation": {"resources": {"cpu": "2"}}})
    assert cpu_list(node.topology("reservation")["reservedCPUs"]) == {0, 8}

    node.run(JOB)

    assert wait_for(lambda: node.cpus("job") and cpu_list(node.files.value("@besteffort", "cpuset"))) & {0, 8} == set()
    assert node.cpus("job") & {0, 8} == set()
    assert given(node.run(pinned("db", cpus=8))) & {0, 8} == set()


def test_the_kubelets_pin_of_an_annotated_pod_is_not_given_out_again(ready):
    def static(node, entries=None, shared="0-15"):
        state = {"policyName": "static", "defaultCpuSet": shared, "entries": entries or {}}
        put(node.files.root / "kubelet/cpu_manager_state", json.dumps(state))

    node = ready(prepare=static, allocatable={"cpu": "14"})
    first = node.run(pinned("first"))
    # The kubelet knows nothing of the annotation. It takes the core that the scheduler would give out next.
    core = min(set(range(1, 8)) - given(first))
    pins = {core, core + 8}
    shared = ",".join(map(str, sorted(EVERY_CPU - pins)))
    static(node, {first["metadata"]["uid"]: {"main": f"{core},{core + 8}"}}, shared)
    node.files.write("first/main", "cpuset", f"{core},{core + 8}")

    wait_for(lambda: [cpu_list(each["cpuset"]) for each in node.topology("pod-cpu-allocs") or ()] == [pins])
    assert given(node.run(pinned("second", cpus=6))) & (pins | {0, 8}) == set()
    assert node.cpus("first") == pins
