"""NodeTopologyReport: reports the node's CPUs and NUMA nodes to koord-scheduler, and which CPUs are free."""

import json
import math
from collections.abc import Iterator

from cgroups.cpulist import render_cpu_list
from koordlet.api import names
from koordlet.api.node_resources import kubelet_reserved
from koordlet.api.notices import Notice, Reason
from koordlet.api.objects import Metadata
from koordlet.api.reports import CPU_TOPOLOGY, MANAGED_BY, NodeResourceTopology, Zone, ZoneResource
from koordlet.features.cpuset.cpu_pools import calculate_pools, reserved_by_kubelet, reserved_cpus
from koordlet.model import samples
from koordlet.model.feature import Feature, Gate, Loss, Request
from koordlet.model.outcome import Outcome
from koordlet.model.snapshot import Snapshot
from koordlet.model.usage import Inventory, KubeletConfig, NumaNode, Processors

GATE = "NodeTopologyReport"
_HUGE_PAGES_KIB = {"hugepages-1Gi": 1024 * 1024, "hugepages-2Mi": 2048}
_POLICIES = {"single-numa-node": "SingleNUMANode", "restricted": "Restricted", "best-effort": "BestEffort"}
_NO_KUBELET_CONFIG = Notice(
    Reason.COLLECTOR_FAILED,
    "the NodeResourceTopology may have the kubelet's topology policy and reserved CPUs wrong, as there is no "
    "config.yaml in --var-lib-kubelet-dir; put a copy of the kubelet's configuration there",
)

Basis = tuple[int, Inventory, Processors]


def needed_samples(snapshot: Snapshot) -> samples.SampleKeys:
    return {samples.PROCESSORS, samples.INVENTORY} if snapshot.topology_served else samples.NOTHING


def decide(snapshot: Snapshot, earlier: tuple[Basis, NodeResourceTopology] | None) -> Outcome:
    inventory, processors = snapshot.usage.get(samples.INVENTORY), snapshot.usage.processors
    if not (snapshot.topology_served and inventory and processors):
        return Outcome()
    basis = snapshot.revision, inventory, processors
    report = earlier[1] if earlier and earlier[0] == basis else _report(snapshot, inventory, processors)
    notices: tuple[Notice, ...] = ()
    # The kubelet's folder is not mounted by default. No pod is pinned then, and cpu_sets says so when one asks.
    mounted = processors.pinning is not None
    if mounted and inventory.kubelet is None and (processors.pinning or len(inventory.numa_nodes) > 1):
        notices = (_NO_KUBELET_CONFIG,)
    return Outcome(report=report, notices=notices, state=(basis, report))


def _report(snapshot: Snapshot, inventory: Inventory, processors: Processors) -> NodeResourceTopology:
    """Build the object. An empty label or annotation is one to remove; without policies, the present ones stay."""
    annotations = {
        name: "" if value == {} else json.dumps(value, separators=(",", ":"))
        for name, value in _annotations(snapshot, inventory, processors)
    }
    labels = MANAGED_BY | {names.NUMA_RESERVATION: snapshot.node.metadata.labels.get(names.NUMA_RESERVATION, "")}
    metadata = Metadata(snapshot.node.metadata.name, labels=labels, annotations=annotations)
    policies = (_topology_policy(inventory.kubelet),) if inventory.kubelet else ()
    zones = tuple(_zone(snapshot, inventory, node) for node in inventory.numa_nodes)
    return NodeResourceTopology(metadata, policies, zones)


def _topology_policy(kubelet: KubeletConfig) -> str:
    policy = _POLICIES.get(kubelet.topology_manager_policy)
    return f"{policy}{kubelet.topology_manager_scope.title()}Level" if policy else "None"


def _zone(snapshot: Snapshot, inventory: Inventory, node: NumaNode) -> Zone:
    shown = "HugePageReport" in snapshot.gates
    huge = {name: node.huge_page_bytes.get(page_kib, 0) * shown for name, page_kib in _HUGE_PAGES_KIB.items()}
    cpus = sum(cpu.numa_node == node.id for cpu in inventory.cpus)
    memory_bytes, resources = node.memory_bytes - sum(node.huge_page_bytes.values()), []
    for name, amount in {names.CPU: cpus * 1000, **huge, names.MEMORY: memory_bytes}.items():
        free = amount
        if snapshot.node.metadata.labels.get(names.NUMA_RESERVATION) == "true":
            kept = kubelet_reserved(snapshot.node, name)
            free = max(amount - math.ceil(kept / len(inventory.numa_nodes)), 0)
        resources.append(ZoneResource(name, *(_quantity(name, each) for each in (amount, free, free))))
    return Zone(f"node-{node.id}", "Node", tuple(resources))


def _quantity(resource: str, amount: int) -> str:
    if resource != names.CPU:
        return str(amount)
    return f"{amount}m" if amount % 1000 else str(amount // 1000)


def _annotations(snapshot: Snapshot, inventory: Inventory, processors: Processors) -> Iterator[tuple[str, object]]:
    settings, pools, prefix = snapshot.settings, calculate_pools(snapshot, processors), "node.koordinator.sh/"
    detail = [{"id": c.id, "core": c.core, "socket": c.socket, "node": c.numa_node} for c in inventory.cpus]
    yield CPU_TOPOLOGY, {"detail": detail}

    cache = snapshot.kernel.resctrl.caches.get("L3") if snapshot.kernel.resctrl else None
    basics = {
        "cpuModel": inventory.cpu_model,
        "hyperThreadEnabled": any(cpu.core != cpu.id for cpu in inventory.cpus),
        "turboEnabled": inventory.turbo,
        "catL3CbmMask": cache and f"{2**cache.ways - 1:x}",
        "vendorID": inventory.vendor,
    }
    yield f"{prefix}cpu-basic-info", {name: value for name, value in basics.items() if value}

    for name, cpus in (("cpu-shared-pools", pools.shared), ("be-cpu-shared-pools", pools.batch)):
        places: dict[tuple[int, int], int] = {}
        for cpu in (cpu for cpu in processors.cpus if cpus >> cpu.id & 1):
            places[cpu.socket, cpu.numa_node] = places.get((cpu.socket, cpu.numa_node), 0) | 1 << cpu.id
        listed = [{"socket": s, "node": n, "cpuset": render_cpu_list(mask)} for (s, n), mask in sorted(places.items())]
        yield f"{prefix}{name}", listed

    reservation = {
        "resources": {name: _quantity(name, amount) for name, amount in settings.reservation.resources.items()},
        "reservedCPUs": render_cpu_list(reserved_cpus(snapshot, processors.cpus)),
        "applyPolicy": settings.reservation.apply_policy,
    }
    yield names.RESERVATION, {name: value for name, value in reservation.items() if value}
    system = {"cpuset": settings.system_cpus.cpuset, "cpusetExclusive": settings.system_cpus.cpuset_exclusive}
    yield names.SYSTEM_CPUS, system if system["cpuset"] else {}

    if processors.pinning is not None:
        yield "kubelet.koordinator.sh/cpu-manager-policy", _manager_policy(snapshot, inventory, processors)
        yield f"{prefix}pod-cpu-allocs", list(_allocations(snapshot, processors)) or None


def _allocations(snapshot: Snapshot, processors: Processors) -> Iterator[dict[str, object]]:
    """Yield every pin of the kubelet's. It knows a static pod by another UID, so that one goes without a name."""
    pods = {pod.pod.metadata.uid: pod for pod in snapshot.pods}
    for uid, cpus in sorted(processors.given.items()):
        pod = pods.get(uid)
        named = {"namespace": pod.pod.metadata.namespace, "name": pod.pod.metadata.name} if pod else {}
        yield {**named, "uid": uid, "cpuset": render_cpu_list(cpus), "managedByKubelet": True}


def _manager_policy(snapshot: Snapshot, inventory: Inventory, processors: Processors) -> dict[str, object]:
    if not processors.pinning:
        return {"policy": "none"}
    kubelet, reserved = inventory.kubelet or KubeletConfig(), render_cpu_list(reserved_by_kubelet(snapshot, processors))
    found = {"policy": "static", "options": kubelet.cpu_manager_policy_options, "reservedCPUs": reserved}
    return {name: value for name, value in found.items() if value}


FEATURE = Feature(
    name=GATE,
    purpose="reports CPU topology",
    gates=(Gate(GATE, "beta"),),
    options=(Gate("HugePageReport"),),
    decide=decide,
    interval_s=lambda every: every.topology_s,
    samples=needed_samples,
    requests=lambda snapshot: [Request(GATE)] if snapshot.topology_served else [],
    api_resources={"noderesourcetopologies": Loss.ALL},
)
