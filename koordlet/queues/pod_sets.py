"""The pods that an object would start, as sets of identical pods."""

from collections.abc import Collection, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from koordlet.api import reservations
from koordlet.api.accounting import pod_requests
from koordlet.api.errors import InputError, quoted
from koordlet.queues.objects.kueue import ResourceFlavor, Workload
from koordlet.queues.objects.templates import PlannedPod

_ADMISSION_GATE = "kueue.x-k8s.io/admission"  # on plain pods, until they are admitted
REQUIRED_TOPOLOGY = "kueue.x-k8s.io/podset-required-topology"


class PlannedPodSet(Struct, frozen=True):
    name: str
    count: int
    pod: PlannedPod
    min_count: int | None = None  # Kueue may admit as few as this
    flavors: tuple[ResourceFlavor, ...] = ()
    pinned: bool = False  # Kueue has chosen its topology domains
    excluded_by: str = ""  # what keeps it off every node
    on_each_node: bool = False  # a DaemonSet's: `count` is for one node
    uncharged_bytes: int = 0  # the part of a pod's memory request that Kueue does not charge
    overcharged_millicores: int = 0  # what Kueue charges beyond a pod's CPU request


def workload_pod_sets(workload: Workload, flavors: Mapping[str, ResourceFlavor]) -> list[PlannedPodSet]:
    """Build pod sets from the templates, as Kueue's settings may rename or omit the admission's resources."""
    planned = []
    for pod_set, usage in zip(workload.spec.pod_sets, workload.usage(), strict=True):
        pod = pod_set.template.pod(workload.metadata.namespace, workload.metadata.owner_references)
        for check in workload.status.admission_checks:
            for update in check.pod_set_updates:
                if update.name == pod_set.name:
                    selector = {**pod.spec.node_selector, **update.node_selector}
                    tolerations = (*pod.spec.tolerations, *update.tolerations)
                    pod = replace(pod, spec=replace(pod.spec, node_selector=selector, tolerations=tolerations))
        names = sorted(set(usage.flavors.values()))
        if missing := [name for name in names if name not in flavors]:
            raise InputError(f"its ResourceFlavor {quoted(missing[0])} does not exist")
        assigned = workload.assignment(pod_set.name)
        chosen, pinned = tuple(flavors[name] for name in names), bool(assigned and assigned.topology_assignment)
        planned.append(PlannedPodSet(pod_set.name, usage.count, pod, pod_set.min_count, chosen, pinned))
    return planned


def unchecked(planned: PlannedPodSet, of_device_classes: Collection[str]) -> Iterator[str]:
    """Yield the scheduling constraints of these pods that packing ignores."""
    spec, annotations = planned.pod.spec, planned.pod.metadata.annotations
    ports = [port for container in (*spec.init_containers, *spec.containers) for port in container.ports]
    constraints = {
        "pod affinity": spec.affinity.pod_affinity.required,
        "pod anti-affinity": spec.affinity.pod_anti_affinity.required,
        "topology spread": any(each.when_unsatisfiable == "DoNotSchedule" for each in spec.topology_spread_constraints),
        "host ports": any(port.host_port or spec.host_network for port in ports),
        "persistent volumes": any(volume.persistent_volume_claim or volume.ephemeral for volume in spec.volumes),
        "resource claims": spec.resource_claims,
        "a DeviceClass's devices": any(
            n and name in of_device_classes for name, n in pod_requests(planned.pod).items()
        ),
        "scheduling gates": any(gate.name != _ADMISSION_GATE for gate in spec.scheduling_gates),
        "Kueue's topology": planned.pinned or REQUIRED_TOPOLOGY in annotations,
        "reservation affinity": reservations.AFFINITY in annotations,
        "its scheduler's own rules": spec.scheduler_name not in ("", "default-scheduler"),
    }
    return (name for name, present in constraints.items() if present)
