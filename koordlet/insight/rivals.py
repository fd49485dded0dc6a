"""Finds out who else writes the files that the agent writes."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import islice

import msgspec
from msgspec import Struct

from cgroups.errors import CgroupError
from cgroups.knobs import CPUS, MEMORY_HIGH, MEMORY_MIN, UNLIMITED, Knob
from koordlet.agent.inspection import Inspection
from koordlet.api.classes import Qos
from koordlet.api.names import NAMESPACE
from koordlet.enforce.takeover import follows_upstream
from koordlet.host.processors import read_cpu_manager
from koordlet.insight.documents import Check, Finding
from koordlet.insight.findings import RIVALS, checked
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.writes import Write

FIGHT_REPAIRS, FIGHT_S = 3, 300
_MAX_PODS_CHECKED = 5
_STATIC = "the kubelet's CPU manager is static, and sets cpuset.cpus whenever its shared pool changes"
_IF_STATIC = (
    "The agent leaves pinned pods alone and repairs the rest. To share no file, use cpuSuppressPolicy cfsQuota."
)
_REMOVE_UPSTREAM = "Remove Koordinator's koordlet DaemonSet from this node."


class _KubeletConfig(Struct, rename="camel"):
    feature_gates: dict[str, bool] = {}


def check_rivals(inspection: Inspection, snapshot: Snapshot, configured: Collection[str]) -> Check:
    """Report the other writers. One is only a note unless it contests a file of a feature in `configured`."""
    pinning, _, _ = read_cpu_manager(inspection.config.roots.kubelet)
    settings, outcomes = snapshot.settings, inspection.pipeline.desired.outcomes
    knobs = {target.knob for name, outcome in outcomes.items() if name in configured for target in outcome.targets}
    thresholds = settings.spec.thresholds
    sets_cpus = CPUS in knobs or (thresholds.enable and thresholds.cpu_suppress_policy == "cpuset")
    sets_memory = MEMORY_MIN in knobs or any(settings.of_class(qos).memory.enable for qos in Qos)
    static = Finding("warning" if sets_cpus else "note", _STATIC, _IF_STATIC)
    found = {
        "Koordinator's agent": list(_upstream(inspection, snapshot)),
        "the kubelet's MemoryQoS": list(_memory_qos(inspection, snapshot, sets_memory)),
        "the kubelet's static CPU manager": [static] if pinning else [],
        "an unknown writer": list(_fights(inspection, snapshot)),
    }
    detail = ", ".join(name for name, findings in found.items() if findings) or "none found"
    if pinning is None:
        detail += f"; the CPU manager is unknown without {inspection.config.roots.kubelet}"
    return checked(RIVALS, detail, (finding for findings in found.values() for finding in findings))


def _upstream(inspection: Inspection, snapshot: Snapshot) -> Iterator[Finding]:
    # Anyone can give a pod its label, but not in the system's namespaces.
    pods = [
        pod.pod
        for pod in snapshot.pods
        if pod.pod.metadata.labels.get("koord-app") == "koordlet"
        and pod.pod.metadata.labels.get("app.kubernetes.io/name") != "koordlet"
        and pod.pod.metadata.namespace in (NAMESPACE, "kube-system")
    ]
    writing = not inspection.config.dry_run
    for pod in pods:
        cause = f"Koordinator's agent is on this node as the pod {pod.key}, and writes the same files"
        yield Finding("error" if writing else "note", cause, _REMOVE_UPSTREAM)
    if not pods and follows_upstream(folder := inspection.config.state_dir):
        if inspection.live and writing:
            cause = f"Koordinator's agent has started since this one did, as {folder / 'koordlet.sock'} shows"
            yield Finding("warning", cause, f"{_REMOVE_UPSTREAM} Then restart this agent, to take over its values.")
        else:
            cause = f"Koordinator's agent has run since the node booted, as {folder / 'koordlet.sock'} shows"
            remedy = "Make sure that it has stopped. This agent takes over its values at its start."
            yield Finding("note", cause, remedy)


def _memory_qos(inspection: Inspection, snapshot: Snapshot, contested: bool) -> Iterator[Finding]:
    if sign := _memory_qos_gate(inspection) or next(_memory_qos_signs(inspection, snapshot), ""):
        cause = f"{sign}; it sets memory.min and memory.high too, whenever a container starts or is resized"
        remedy = "Use one of the two: close the kubelet's gate MemoryQoS, or leave memoryQOS off here."
        yield Finding("warning" if contested else "note", cause, remedy)


def _memory_qos_gate(inspection: Inspection) -> str:
    path = inspection.config.roots.kubelet / "config.yaml"
    with contextlib.suppress(OSError, msgspec.DecodeError):  # by default the folder is not mounted
        if msgspec.yaml.decode(path.read_bytes(), type=_KubeletConfig).feature_gates.get("MemoryQoS"):
            return f"the kubelet's gate MemoryQoS is open in {path}"
    return ""


def _memory_qos_signs(inspection: Inspection, snapshot: Snapshot) -> Iterator[str]:
    burstable = (pod for pod in snapshot.pods if pod.tier == snapshot.tiers.burstable and pod.containers)
    files: list[tuple[PodView | None, str, str, Knob, int]] = [(None, snapshot.tiers.root, "all pods", MEMORY_MIN, 0)]
    some = islice(burstable, _MAX_PODS_CHECKED)
    files += ((pod, pod.containers[0].cgroups[0], pod.pod.key, MEMORY_HIGH, UNLIMITED) for pod in some)
    for owner, cgroup, name, knob, untouched in files if snapshot.kernel.v2 else ():
        if (value := _original(inspection, owner, cgroup, knob)) not in (None, untouched):
            yield f"the kubelet's MemoryQoS seems to be on, as {knob.name} of {name} is {value} without this agent"


def _original(inspection: Inspection, pod: PodView | None, cgroup: str, knob: Knob) -> int | None:
    for review in inspection.pipeline.review(pod):
        if (review.cgroup, review.file) == (cgroup, knob.name):
            return knob.parse(review.original)
    with contextlib.suppress(CgroupError):
        return inspection.host.tree.read(cgroup, knob)
    return None


def _fights(inspection: Inspection, snapshot: Snapshot) -> Iterator[Finding]:
    by_path: dict[str, list[Write]] = defaultdict(list)
    for at_s, write in inspection.repairs:
        if snapshot.now_s - at_s <= FIGHT_S:
            by_path[write.path].append(write)
    for *earlier, last in (writes for writes in by_path.values() if len(writes) >= FIGHT_REPAIRS):
        cause = (
            f"{last.file} of {last.owner} was written over {len(earlier) + 1} times in {FIGHT_S // 60} minutes, "
            f"last with {last.old} where {last.policy} wants {last.new}"
        )
        yield Finding("error", cause, f"Stop the other writer of {last.path}, or turn {last.policy} off.")
