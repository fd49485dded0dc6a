"""Memory that the kernel's totals miscount, through the whole pipeline. The node has 128Gi, in plain files."""

import json

import msgspec
import pytest
from msgspec.structs import replace

from koordlet.api.names import BATCH_MEMORY
from koordlet.api.objects import Amounts, convert
from koordlet.api.reports import NodeMetric
from koordlet.features.pressure_guard.memory_reserve import reserve_bytes, room_bytes
from tests.conformance.node import put
from tests.support.builders import GI
from tests.support.evicting import answering, thresholds
from tests.support.reporting import GI_KB, node_metric, split_in_two

GUARD = {"extensions": {"koordlet": {"pressureGuard": {"enable": True}}}}
POOL = {"HugePages_Total": 96, "Hugepagesize": f"{GI_KB} kB", "Hugetlb": f"{96 * GI_KB} kB"}
LAYOUTS = {1: "v1-cgroupfs", 2: "v2-systemd"}


def batch(uses):
    return {"qos": "BE", "containers": {"main": {"limits": {"batch-memory": uses}, "uses": {"memory": uses}}}}


PODS = {"web": {"containers": {"app": {"requests": {"memory": "8Gi"}, "uses": {"memory": "2Gi"}}}}, "job": batch("2Gi")}


@pytest.fixture
def node(make_rig):
    def make(system_gi, pods=PODS, version=2, gates=("BEMemoryEvict", "BatchCapacity"), **objects):
        objects = {"nodeslo": thresholds(), "config": {"colocation-config": {"enable": True}}} | objects
        host = {"memory": "128Gi", "system": {"memory": f"{system_gi}Gi"}}
        return make_rig(pods, layout=LAYOUTS[version], host=host, gates=gates, **objects)

    return make


def set_meminfo(rig, **lines):
    path = rig.roots.proc / "meminfo"
    old = dict(line.split(": ") for line in path.read_text().splitlines())
    path.write_text("".join(f"{name}: {value:>8}\n" for name, value in (old | lines).items()))


def list_pool(rig, pool_gi):
    """As the kubelet does, which also reserves 1Gi."""
    status, pool = rig.state.node.status, {"hugepages-1Gi": pool_gi * GI}
    allocatable = Amounts(status.allocatable | pool | {"memory": (127 - pool_gi) * GI})
    status = replace(status, capacity=Amounts(status.capacity | pool), allocatable=allocatable)
    rig.state = replace(rig.state, node=replace(rig.state.node, status=status))


def set_arc(rig, **sizes_gi):
    lines = [f"{name:32}4    {size * GI}" for name, size in ({"data_size": 1, "arc_c_min": 0} | sizes_gi).items()]
    put(rig.roots.proc / "spl/kstat/zfs/arcstats", "\n".join(["9 1 0x01 147 39984 1 2", "name  type data", *lines]))


def charge(rig, pod, **sizes_gi):
    """On v2 the names are memory.stat's. On v1 they are files', with _ for a dot."""
    for target in (pod, "@besteffort", "@root"):
        stat = rig.node.file(target, "memory/memory.stat", "memory.stat")
        for name, size in sizes_gi.items():
            if rig.node.v2:
                put(stat, f"{stat.read_text()}{name} {size * GI}")
            else:
                put(stat.with_name(f"memory.{name.replace('_', '.')}.usage_in_bytes"), size * GI)


def used_and_capacity_gi(rig):
    rig.tick(3)
    return rig.status.snapshot.usage.node_memory.used_bytes / GI, rig.status.snapshot.memory_capacity_bytes / GI


@pytest.mark.parametrize("listed_gi", [96, 0, 48, 100], ids=["listed", "made later", "grown", "shrunk"])
@pytest.mark.parametrize("free_pages", [96, 0], ids=["idle", "in use"])
def test_a_pool_of_huge_pages_is_outside_use_and_capacity(node, listed_gi, free_pages):
    rig = node(98)
    set_meminfo(rig, **POOL, HugePages_Free=free_pages)
    list_pool(rig, listed_gi)
    asked = answering(rig)

    assert (used_and_capacity_gi(rig), asked, rig.warnings) == ((6, 32), [], "")
    # 65% of 32Gi, less 2Gi for the system and 2Gi for the service.
    assert rig.status.offer.amounts[BATCH_MEMORY] == pytest.approx(16.8 * GI, abs=1)
    assert "capacity 32Gi (without 96Gi " in rig.status.offer.reasons[BATCH_MEMORY]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        pytest.param(POOL | {"HugePages_Total": 0, "Hugepagesize": "2048 kB"}, (6, 32), id="not of the default size"),
        pytest.param({"HugePages_Total": 49152, "Hugepagesize": "2048 kB"}, (6, 32), id="before Linux 4.16"),
        pytest.param(POOL | {"HugePages_Surp": 6}, (12, 38), id="surplus pages are ordinary memory"),
        pytest.param({"AnonHugePages": f"{96 * GI_KB} kB"}, (102, 128), id="and so are transparent ones"),
        pytest.param({"MemTotal": f"{64 * GI_KB} kB"}, (38, 64), id="a hypervisor took half"),
    ],
)
def test_what_pods_can_be_given(node, lines, expected):
    rig = node(98)
    set_meminfo(rig, **lines)

    assert used_and_capacity_gi(rig) == expected


def test_a_shortage_beside_a_pool_is_measured_against_the_rest(node):
    rig = node(98, {name: batch("11Gi") for name in "ab"})
    set_meminfo(rig, **POOL)

    rig.tick()

    [eviction] = rig.status.evictions  # 7% of 32Gi must go
    assert "uses 24Gi of 32Gi, or 75%" in eviction.reason


def test_the_guards_reserve_is_a_share_of_the_rest(node):
    rig = node(98, gates=["PressureGuard"], nodeslo=GUARD)
    rig.tick()
    of_all = reserve_bytes(rig.status.snapshot)
    set_meminfo(rig, **POOL)

    rig.tick()

    assert reserve_bytes(rig.status.snapshot) == of_all // 4


@pytest.mark.parametrize(("listed_gi", "node_gi", "system_gi"), [(96, 6, 2), (0, 102, 98)])
def test_the_nodemetric_counts_only_a_pool_that_the_node_calls_allocatable(node, listed_gi, node_gi, system_gi):
    rig = node(98, gates=["NodeMetricReport"])
    set_meminfo(rig, **POOL)
    list_pool(rig, listed_gi)

    usage = first_node_metric(rig)

    sizes = [usage["nodeUsage"], usage["aggregatedNodeUsages"][0]["usage"]["p99"], usage["systemUsage"]]
    assert list(map(memory_gi, sizes)) == [node_gi, node_gi, system_gi]


def test_numa_nodes_leave_out_their_pools_and_their_share_of_the_arc(node):
    rig = node(6, gates=["NodeMetricReport"])
    split_in_two(rig.node)  # they use 8Gi and 2Gi
    put(rig.roots.sys / "devices/system/node/node0/hugepages/hugepages-32768kB/nr_hugepages", 64)
    set_arc(rig, size=5, c_min=1)

    assert [memory_gi(each["nodeUsage"]) for each in first_node_metric(rig)["numaUsages"]] == [8 - 2 - 3, 2 - 1]


def first_node_metric(rig):
    rig.state = replace(rig.state, node_metric=convert(node_metric("node-1", durations=["50s"]), NodeMetric))
    rig.tick(35)  # the first report may come before there are percentiles
    return json.loads(msgspec.json.encode(rig.status.reports[0]))["nodeMetric"]


def memory_gi(usage):
    return int(usage["resources"]["memory"]) / GI


@pytest.mark.parametrize(
    ("arc", "used_gi"),
    [
        pytest.param({"c_min": 4, "mru_evictable_data": 60, "mfu_evictable_data": 39}, 6, id="down to its minimum"),
        pytest.param({"c_min": 4, "mru_evictable_data": 10, "mfu_evictable_metadata": 5}, 87, id="what is clean"),
        pytest.param({"c_min": 4, "mru_evictable_data": 1, "mru_ghost_evictable_data": 50}, 101, id="ghosts are empty"),
        pytest.param({"c_min": 101, "mru_evictable_data": 90}, 102, id="below its minimum"),
    ],
)
def test_what_zfs_can_drop_is_free(node, arc, used_gi):
    rig = node(98)
    set_arc(rig, size=100, **arc)
    asked = answering(rig)

    assert used_and_capacity_gi(rig) == (used_gi, 128)
    assert room_bytes(rig.status.snapshot) == (128 - used_gi) * GI
    assert asked == ["job"] * (used_gi > 0.7 * 128)


def test_arcstats_of_another_format_are_named_and_stop_nothing(node):
    rig = node(98)
    set_arc(rig, c_max=100)

    assert used_and_capacity_gi(rig) == (102, 128)
    assert "arcstats lacks size or c_min" in rig.warnings


@pytest.mark.parametrize(
    ("version", "sizes", "slab_gi", "kernel_gi"),
    [
        pytest.param(2, {"sock": 17}, 0, 17, id="sockets"),
        pytest.param(2, {"kernel": 17, "pagetables": 3}, 0, 17, id="pipes are only in the total"),
        pytest.param(2, {"kernel": 20, "slab_reclaimable": 5, "sock": 2}, 5, 17, id="less the slab caches"),
        pytest.param(2, {"kernel_stack": 1, "pagetables": 10, "percpu": 2, "slab_unreclaimable": 4}, 0, 17, id="5.15"),
        pytest.param(2, {"kernel": 17, "slab_reclaimable": 17}, 17, 0, id="dentries"),
        pytest.param(2, {"hugetlb": 17}, 0, 0, id="huge pages go back to their pool"),
        pytest.param(1, {"kmem_tcp": 17}, 30, 17, id="sockets on v1"),
        pytest.param(1, {"kmem": 18, "kmem_tcp": 1}, 2, 17, id="on v1, beyond the node's slab caches"),
        pytest.param(1, {"kmem": 17}, 17, 0, id="dentries on v1"),
    ],
)
def test_a_victim_frees_the_kernel_memory_that_it_is_charged(node, version, sizes, slab_gi, kernel_gi):
    rig = node(85, {"shuffle": batch("1Gi"), "a": batch("2Gi"), "b": batch("3Gi")}, version)  # 71%: 3.84Gi must go
    charge(rig, "shuffle", **sizes)
    set_meminfo(rig, SReclaimable=f"{slab_gi * GI_KB} kB")
    asked = answering(rig)

    rig.tick(3)

    usage = rig.status.snapshot.usage
    histories = usage.pods[rig.node.dirs["shuffle"]], usage.system
    assert [each.memory_bytes.last(0) / GI for each in histories] == [1 + kernel_gi, 85 - kernel_gi]
    assert asked == (["shuffle"] if kernel_gi else ["b", "a"])


@pytest.mark.parametrize(("kmem_gi", "used_gi", "unsure_gi"), [(10, 12, 2), (1, 4, 10)])
def test_on_v1_kernel_memory_takes_room_under_the_limit_on_kubepods(node, kmem_gi, used_gi, unsure_gi):
    rig = node(12, version=1, gates=["PressureGuard"], nodeslo=GUARD)
    charge(rig, "job", kmem=kmem_gi)
    put(rig.node.file("@root", "memory/memory.usage_in_bytes", None), 14 * GI)
    set_meminfo(rig, SReclaimable=f"{2 * GI_KB} kB")

    rig.tick()

    kubepods = rig.status.snapshot.usage.kubepods_memory
    assert (kubepods.used_bytes / GI, kubepods.unsure_bytes / GI) == (used_gi, unsure_gi)
