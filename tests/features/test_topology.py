"""The NodeResourceTopology, from a made-up node's files through the real pipeline."""

import json

import pytest
from msgspec.structs import replace

from tests.conformance.node import put, uid_of
from tests.support.builders import GI, MI
from tests.support.reporting import split_in_two

N, MANAGER = "node.koordinator.sh/", "kubelet.koordinator.sh/cpu-manager-policy"
TWO_CPUS = {"containers": {"main": {"limits": {"cpu": 2, "memory": "1Gi"}}}}
KUBELET = """\
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
topologyManagerPolicy: single-numa-node
topologyManagerScope: pod
reservedSystemCPUs: 0,12
cpuManagerPolicyOptions:
  full-pcpus-only: "true"
"""


@pytest.fixture
def machine(make_rig):
    def make(pods=None, *, gates=(), kubelet="kind: KubeletConfiguration", **options):
        rig = make_rig(pods or {}, gates=["NodeTopologyReport", *gates], **options)
        split_in_two(rig.node)
        if kubelet is not None:
            (rig.roots.kubelet / "config.yaml").write_bytes(kubelet.encode())
        rig.state = replace(rig.state, topology_served=True)
        return rig

    return make


def report(rig):
    rig.tick()
    [found] = rig.status.reports
    return found


def annotations(rig):
    return {key: json.loads(text) for key, text in report(rig).metadata.annotations.items() if text}


def zones(rig, field="capacity"):
    return {zone.name: {each.name: getattr(each, field) for each in zone.resources} for zone in report(rig).zones}


def pools(first, second):
    return [{"socket": 0, "node": 0, "cpuset": first}, {"socket": 1, "node": 1, "cpuset": second}]


def pinned(qos, cpus):
    return TWO_CPUS | {"qos": qos, "annotations": {"scheduling.koordinator.sh/resource-status": {"cpuset": cpus}}}


def test_a_plain_machine(machine):
    rig = machine(host={"resctrl": {"cbm_mask": "7ff", "schemata": "L3:0=7ff"}})
    put(rig.roots.sys / "devices/system/cpu/intel_pstate/no_turbo", 0)

    found = annotations(rig)

    detail = found.pop(f"{N}cpu-topology")["detail"]
    assert [each["id"] for each in detail] == list(range(16))
    assert (detail[3], detail[13]) == (
        {"id": 3, "core": 2, "socket": 0, "node": 0},
        {"id": 13, "core": 12, "socket": 1, "node": 1},
    )
    assert found == {
        f"{N}cpu-basic-info": {
            "cpuModel": "Example",
            "hyperThreadEnabled": True,
            "turboEnabled": True,
            "catL3CbmMask": "7ff",
            "vendorID": "GenuineIntel",
        },
        f"{N}cpu-shared-pools": pools("0-11", "12-15"),
        f"{N}be-cpu-shared-pools": pools("0-11", "12-15"),
        f"{N}pod-cpu-allocs": None,
        MANAGER: {"policy": "none"},
    }
    assert (report(rig).topology_policies, rig.warnings) == (("None",), "")
    assert [zone.type for zone in report(rig).zones] == ["Node", "Node"]


@pytest.mark.parametrize(("gates", "small", "large"), [([], 0, 0), (["HugePageReport"], 200 * MI, 2 * GI)])
def test_zones_show_huge_pages_under_their_gate(machine, gates, small, large):
    rig = machine(gates=gates)
    for size, pages in (("2048kB", 100), ("1048576kB", 2)):
        put(rig.roots.sys / f"devices/system/node/node0/hugepages/hugepages-{size}/nr_hugepages", pages)

    assert zones(rig) == {
        "node-0": {
            "cpu": "12",
            "memory": str(22 * GI - 200 * MI),
            "hugepages-2Mi": str(small),
            "hugepages-1Gi": str(large),
        },
        "node-1": {"cpu": "4", "memory": str(8 * GI), "hugepages-2Mi": "0", "hugepages-1Gi": "0"},
    }


@pytest.mark.parametrize(("label", "cpu", "memory"), [("true", "3249m", 7 * GI), ("false", "4", 8 * GI)])
def test_the_kubelets_reservation_is_shared_out_on_request(machine, label, cpu, memory):
    labels = {f"{N}enable-numa-reservation": label}
    rig = machine(node={"labels": labels, "allocatable": {"cpu": "14499m", "memory": "30Gi"}})

    free = zones(rig, "allocatable")

    assert (free["node-1"]["cpu"], free["node-1"]["memory"]) == (cpu, str(memory))
    assert (zones(rig, "available"), zones(rig)["node-1"]["cpu"]) == (free, "4")
    assert report(rig).metadata.labels == labels | {"app.kubernetes.io/managed-by": "Koordinator"}


def test_pools_leave_out_what_is_pinned_or_reserved(machine):
    on_the_node = {
        f"{N}reservation": {"resources": {"cpu": "1500m"}, "applyPolicy": "ReservedCPUsOnly"},
        f"{N}system-qos-resource": {"cpuset": "15"},
    }
    pods = {"exclusive": pinned("LSE", "4-5"), "reserved": pinned("LSR", "12-13")}

    found = annotations(machine(pods, node={"annotations": on_the_node}))

    assert found[f"{N}reservation"] == on_the_node[f"{N}reservation"] | {"reservedCPUs": "0-1"}
    assert found[f"{N}system-qos-resource"] == {"cpuset": "15", "cpusetExclusive": True}
    assert found[f"{N}cpu-shared-pools"] == pools("2-3,6-11", "14")
    assert found[f"{N}be-cpu-shared-pools"] == pools("2-3,6-11", "12-14")


def test_what_the_kubelet_has_pinned(machine):
    pods = {"db": TWO_CPUS, "web": TWO_CPUS | {"qos": "LS"}, "lsr": pinned("LSR", "12-13")}
    rig = machine(pods, node={"allocatable": {"cpu": "13500m"}})
    entries = {uid_of("db"): {"a": "4", "b": "5"}, uid_of("web"): {"main": "6-7"}, "zz-static": {"etcd": "14"}}
    state = {"policyName": "static", "defaultCpuSet": "0-2,8,12-13,15", "entries": entries}
    entries[uid_of("lsr")] = {"main": "3,9"}  # the scheduler's choice is not the kubelet's
    state["podEntries"] = {"zz-whole": {"cpuSet": "10-11"}}
    put(rig.roots.kubelet / "cpu_manager_state", json.dumps(state))

    found = annotations(rig)

    assert found[MANAGER] == {"policy": "static", "reservedCPUs": "0-2"}
    allocations = {each.pop("uid"): each for each in found[f"{N}pod-cpu-allocs"]}
    assert allocations == {
        uid_of("db"): {"namespace": "default", "name": "db", "cpuset": "4-5", "managedByKubelet": True},
        uid_of("web"): {"namespace": "default", "name": "web", "cpuset": "6-7", "managedByKubelet": True},
        uid_of("lsr"): {"namespace": "default", "name": "lsr", "cpuset": "3,9", "managedByKubelet": True},
        "zz-static": {"cpuset": "14", "managedByKubelet": True},
        "zz-whole": {"cpuset": "10-11", "managedByKubelet": True},
    }
    assert found[f"{N}cpu-shared-pools"] == pools("0-2,8", "12-13,15")
    assert found[f"{N}be-cpu-shared-pools"] == pools("8", "12-13,15")


def test_a_strict_reservation_is_in_no_pool(machine):
    rig = machine(kubelet=None, node={"allocatable": {"cpu": 14}})
    put(rig.roots.kubelet / "cpu_manager_state", json.dumps({"policyName": "static", "defaultCpuSet": "0-10,12-14"}))

    found = annotations(rig)

    assert (found[MANAGER]["reservedCPUs"], found[f"{N}cpu-shared-pools"]) == ("11,15", pools("0-10", "12-14"))


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(KUBELET, id="clean"),
        pytest.param("\ufeff" + KUBELET.replace("\n", "\r\n"), id="BOM and CRLF"),
        pytest.param(f"---\n# nothing\n---\n{KUBELET}---\n", id="empty documents"),
        pytest.param(KUBELET.replace('"true"', "true  # no quotes"), id="unquoted"),
    ],
)
def test_the_kubelets_configuration(machine, text):
    rig = machine(kubelet=text, host={"cpu_manager": "static"})

    assert annotations(rig)[MANAGER] == {
        "policy": "static",
        "options": {"full-pcpus-only": "true"},
        "reservedCPUs": "0,12",
    }
    assert report(rig).topology_policies == ("SingleNUMANodePodLevel",)


@pytest.mark.parametrize(
    ("text", "policy"),
    [
        ("", "None"),
        (
            "topologyManagerPolicy: restricted\ntopologyManagerScope:\ncpuManagerPolicyOptions:",
            "RestrictedContainerLevel",
        ),
        ('{"topologyManagerPolicy": "best-effort", "reservedSystemCPUs": null}', "BestEffortContainerLevel"),
    ],
)
def test_an_empty_setting_is_the_kubelets_default(machine, text, policy):
    assert report(machine(kubelet=text)).topology_policies == (policy,)


@pytest.mark.parametrize("text", ["a: [", "- a list", "topologyManagerPolicy: [a]"])
def test_a_broken_configuration_is_named_and_nothing_is_guessed(machine, text):
    rig = machine(kubelet=text)

    rig.tick()

    assert rig.status.reports == ()
    assert f"{rig.roots.kubelet}/config.yaml: " in rig.warnings


def test_without_the_kubelets_files_nothing_is_claimed_of_it(machine):
    rig = machine(kubelet=None)
    assert report(rig).topology_policies == ()
    assert "no config.yaml" in rig.warnings

    (rig.roots.kubelet / "cpu_manager_state").unlink()
    rig.tick(3)

    assert not report(rig).metadata.annotations.keys() & {MANAGER, f"{N}pod-cpu-allocs"}
    assert rig.warnings == ""


def test_without_the_crd_nothing_is_read(make_rig):
    rig = make_rig({}, gates=["NodeTopologyReport"])

    rig.tick(4)

    assert (rig.status.reports, rig.status.collections, rig.warnings) == ((), {}, "")
