"""What each policy does for one pod, or why it does nothing. Whether it acts is read from its outcome."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from koordlet.agent.inspection import Inspection
from koordlet.api import names
from koordlet.api.classes import Qos
from koordlet.api.pod_settings import cpu_burst, memory_qos
from koordlet.api.quantity import show_amount
from koordlet.insight import origins
from koordlet.insight.common import why_closed
from koordlet.insight.documents import File, Policy, Setting
from koordlet.insight.origins import Found
from koordlet.model.outcome import Outcome
from koordlet.model.snapshot import PodView, Snapshot

# The settings that bear on the pod, and what to say if the policy leaves the pod alone.
_Bearing = tuple[Found, str]


def policies_of(inspection: Inspection, snapshot: Snapshot, pod: PodView, files: Sequence[File]) -> tuple[Policy, ...]:
    # A tier's sum of protections is about its other pods.
    writing = {policy for file in files if file.cgroup != pod.tier for policy in file.policies}
    writing |= {policy for file in files if file.file.startswith("cpu") for policy in file.policies}
    found = []
    for name, bearing in _BEARINGS.items():
        settings, idle = bearing(snapshot, pod)
        outcome = inspection.pipeline.desired.outcomes.get(name, Outcome())
        deeds = tuple(_deeds(outcome, pod))
        if name in writing or deeds:
            found.append(Policy(name, True, deeds, settings))
        else:
            reason = why_closed(inspection, name) or _hindrance(snapshot, pod, outcome) or idle
            found.append(Policy(name, False, (reason,), settings))
    return tuple(found)


def _deeds(outcome: Outcome, pod: PodView) -> Iterator[str]:
    """What no file of the pod's shows."""
    owners = pod.owners.keys()
    for group in outcome.groups:
        if not owners.isdisjoint(group.members):
            yield f"its threads belong in the resctrl group {group.name} ({group.reason})"
    for resource, terms in outcome.offer.terms.items() if outcome.offer else ():
        for term in terms:
            if term.pod == pod.pod.key:
                amount = show_amount(resource, -term.amount)
                yield f"it takes {amount} off the node's {resource.removeprefix('kubernetes.io/')}, by {term.label}"


def _hindrance(snapshot: Snapshot, pod: PodView, outcome: Outcome) -> str:
    if outcome.offer is None and pod.cgroup is None:
        return "the kubelet has made no cgroup for the pod yet"
    owners = pod.owners
    for target in outcome.targets:
        if target.cgroup in owners and target.knob not in snapshot.kernel.knobs:
            name = target.knob.name if snapshot.kernel.v2 else target.knob.v1_file
            return f"this kernel has no {name}, which needs {target.knob.needs}"
    return "it waits for samples" if outcome.waiting and not outcome.targets else ""


def _batch_limits(snapshot: Snapshot, pod: PodView) -> _Bearing:
    settings = tuple(
        Setting(
            f"container {container}",
            f"{kind}.{name.removeprefix('kubernetes.io/')}",
            show_amount(name, amount),
            "pod spec",
        )
        for container, resources in pod.account.containers.items()
        for kind, amounts in (("requests", resources.requests), ("limits", resources.limits))
        for name, amount in amounts.items()
        if name in names.RECLAIMED_RESOURCES
    )
    idle = "its batch resources set no limit" if settings else "it names no batch or mid resource"
    return settings + origins.of_normalization(snapshot.settings), idle


def _burst(snapshot: Snapshot, pod: PodView) -> _Bearing:
    settings, policy = origins.of_burst(snapshot.settings, pod), cpu_burst(snapshot.settings, pod.annotations).policy
    if pod.account.batch:
        return settings, "batch pods do not burst"
    if pod.account.labelled_qos in (Qos.LSE, Qos.LSR):
        return settings, f"pods that are labelled {pod.account.labelled_qos} do not burst"
    if policy == "none":
        return settings, origins.said(settings[0])
    if not any(names.CPU in container.resources.limits for container in pod.containers):
        return settings, "no running container of it has a CPU limit"
    if policy == "cfsQuotaBurstOnly":
        return settings, "a quota is raised only while its container is throttled and the node is idle"
    return settings, "its cgroups have no quota to burst above"


def _memory_qos(snapshot: Snapshot, pod: PodView) -> _Bearing:
    settings = origins.of_memory_qos(snapshot.settings, pod)
    if memory_qos(snapshot.settings, pod.account.settings_class, pod.annotations.memory_qos) is None:
        return settings, origins.said(settings[0]) if settings[0].value is not True else "its class has no settings"
    return settings, "its settings and its memory request come to no protection and no throttling"


def _suppression(snapshot: Snapshot, pod: PodView) -> _Bearing:
    settings = origins.of_suppression(snapshot.settings)
    if pod.tier != snapshot.tiers.best_effort:
        return settings, "it is not in the besteffort tier"
    return settings, "the tier is not suppressed; see the warnings" if settings[0].value else origins.said(settings[0])


def _guard(resource: str, calm: str) -> Callable[[Snapshot, PodView], _Bearing]:
    def bearing(snapshot: Snapshot, pod: PodView) -> _Bearing:
        settings = origins.of_guard(snapshot, resource)
        if not settings[0].value:
            return settings, origins.said(settings[0])
        if pod.account.service:
            return settings, "it never holds back a service"
        if resource == "cpu" and not snapshot.settings.own.pressure_guard.enable:
            return settings, "it cuts CPU only with pressureGuard.enable: true"
        return settings, calm

    return bearing


def _by_class(block: str, lacking: str) -> Callable[[Snapshot, PodView], _Bearing]:
    def bearing(snapshot: Snapshot, pod: PodView) -> _Bearing:
        qos = pod.account.qos if block == "cpuQOS" else pod.account.settings_class
        settings = origins.of_class(snapshot.settings, qos, block)
        return settings, lacking if settings[0].value else origins.said(settings[0])

    return bearing


def _normalization(snapshot: Snapshot, _pod: PodView) -> _Bearing:
    settings = origins.of_normalization(snapshot.settings)
    unfit = "it lowers only the CPU limits of LS pods, and of unlabelled ones without CPUs of their own"
    return settings, unfit if settings else "the Node has no normalization ratio above 1"


def _capacity(snapshot: Snapshot, pod: PodView) -> _Bearing:
    settings = origins.of_capacity(snapshot.settings)[:1]  # the rest are in the node's explanation
    if not settings[0].value:
        return settings, origins.said(settings[0])
    exempt = "what a batch pod uses within its request takes nothing off what is offered"
    return settings, exempt if pod.account.batch else "no capacity can be worked out"


def _unasked(reason: str) -> Callable[[Snapshot, PodView], _Bearing]:
    return lambda _snapshot, _pod: ((), reason)


_BEARINGS: Mapping[str, Callable[[Snapshot, PodView], _Bearing]] = {
    "BatchResource": _batch_limits,
    "CPUBurst": _burst,
    "CgroupReconcile": _memory_qos,
    "BECPUSuppress": _suppression,
    "PressureGuard": _guard("cpu", "no service waits for a CPU because of batch work"),
    "MemoryGuard": _guard("memory", "memory is not short, and no service stalls on it"),
    "BatchCapacity": _capacity,
    "RdtResctrl": _by_class("resctrlQOS", "its class has no resctrl group; see the warnings"),
    "GroupIdentity": _by_class("cpuQOS", "it needs an Anolis kernel, and the cpuPolicy groupIdentity"),
    "CPUSetAllocator": _unasked("it has no CPUs of its own, and none need be kept from it"),
    "CPUNormalization": _normalization,
    "Resctrl": _unasked(f"no annotation {names.POD_RESCTRL} of its own is in force"),
    "BlkIOReconcile": _unasked(f"no annotation {names.BLKIO_QOS} of its own is in force"),
    "OOMScoreAdj": _unasked(f"no annotation {names.OOM_SCORE} of its own is in force"),
}
