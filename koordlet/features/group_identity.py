"""GroupIdentity: on an Anolis kernel, lets a service's tasks preempt batch work at once."""

from collections.abc import Iterator

from cgroups.knobs import CPU_GROUP_IDENTITY
from cgroups.tunables import Tunable
from koordlet.api.classes import KubeQos, Qos
from koordlet.api.names import CPU_QOS
from koordlet.api.notices import Notice, Reason
from koordlet.api.own_pod import is_the_agent
from koordlet.features.common.pod_rank import service_in_tier
from koordlet.model.applications import own_cgroups
from koordlet.model.outcome import Outcome, Target, TunableTarget
from koordlet.model.snapshot import PodView, Snapshot

_SWITCH = (
    TunableTarget(Tunable.SYSCTL, "kernel/sched_core", "0", "core scheduling and group identity exclude each other"),
    TunableTarget(Tunable.SYSCTL, "kernel/sched_group_identity_enabled", "1", "a class has cpuQOS enabled"),
)


def decide(snapshot: Snapshot, _state: None) -> Outcome:
    settings = snapshot.settings
    classes = {qos: config.group_identity for qos in Qos if (config := settings.of_class(qos).cpu).enable}
    classes.pop(Qos.SYSTEM, None)
    annotated = any(pod.annotations.placement.cpu_qos for pod in snapshot.pods)
    if not (classes or annotated) or settings.spec.qos.policies.cpu_policy != "groupIdentity":
        return Outcome()
    if not snapshot.kernel.anolis:
        # What only a pod asks for is its author's affair, and no fault of the node.
        asking = (pod.subject for pod in snapshot.pods if (own := pod.annotations.placement.cpu_qos) and own.enable)
        message = (
            f"cpuQOS is set, but this kernel has no {CPU_GROUP_IDENTITY.name}; it needs {CPU_GROUP_IDENTITY.needs}"
        )
        of_pods = tuple(Notice(Reason.UNSUPPORTED_SETTING, message, subject) for subject in asking)
        return Outcome(notices=(Notice(Reason.UNSUPPORTED_SETTING, message, setting="cpuQOS"),) if classes else of_pods)
    notices = tuple(
        Notice(Reason.INVALID_SETTING, f"annotation {CPU_QOS} is ignored, as the pod's class is not LS", pod.subject)
        for pod in snapshot.pods
        if pod.annotations.placement.cpu_qos and pod.account.qos is not Qos.LS
    )
    # Only the operator's settings turn the kernel's switch.
    return Outcome(tuple(_identities(snapshot, classes)), tunables=_SWITCH if classes else (), notices=notices)


def _identities(snapshot: Snapshot, classes: dict[Qos, int]) -> Iterator[Target]:
    wanted = {snapshot.tiers.burstable: Qos.LS, snapshot.tiers.best_effort: Qos.BE}
    if classes and service_in_tier(snapshot):
        del wanted[snapshot.tiers.best_effort]
        yield Target(
            snapshot.tiers.best_effort, CPU_GROUP_IDENTITY, 0, "the tier holds a service, which is no underclass"
        )
    wanted |= {cgroup: Qos(each.qos) for cgroup, each in own_cgroups(snapshot).items() if each.qos in classes}
    for pod in snapshot.pods:
        # A cgroup copies its parent's value only when it is made, so containers are given theirs too.
        cgroups = [cgroup for cgroup in pod.owners if cgroup == pod.cgroup or not is_the_agent(pod.pod)]
        own = pod.annotations.placement.cpu_qos
        if own and pod.account.qos is Qos.LS:
            asked = classes.get(Qos.LS, 0) if own.group_identity is None else own.group_identity
            value = asked if own.enable else 0
            yield from (Target(cgroup, CPU_GROUP_IDENTITY, value, f"annotation {CPU_QOS}") for cgroup in cgroups)
        else:
            wanted |= dict.fromkeys(cgroups, _class_of(pod, classes))
    for cgroup, qos in wanted.items() if classes else ():
        reason = f"class {qos}" if qos in classes else f"class {qos} has cpuQOS off"
        yield Target(cgroup, CPU_GROUP_IDENTITY, classes.get(qos, 0), reason)


def _class_of(pod: PodView, classes: dict[Qos, int]) -> Qos:
    account = pod.account
    if account.batch or account.labelled_qos not in (None, Qos.SYSTEM):
        return account.qos
    if account.service and account.kube_qos is KubeQos.BEST_EFFORT:
        return Qos.LS
    return Qos.LS if account.kube_qos is KubeQos.GUARANTEED and Qos.LSR not in classes else account.kube_qos.default_qos
