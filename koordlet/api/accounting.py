"""Computes a pod's effective requests and limits by Kubernetes' rules, and its QoS and priority classes."""

from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum
from fractions import Fraction
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from koordlet.api import names
from koordlet.api.classes import KubeQos, Priority, Qos
from koordlet.api.names import BATCH_CPU, BATCH_MEMORY, CPU, MEMORY, MID_CPU, MID_MEMORY, RECLAIMED_RESOURCES
from koordlet.api.objects import Amounts, Container, ContainerStatus, Pod, Resources

RESIZE_PENDING, RESIZE_IN_PROGRESS = "PodResizePending", "PodResizeInProgress"

Number = TypeVar("Number", int, Fraction)
Class = TypeVar("Class", bound=StrEnum)


class Account(Struct, frozen=True, gc=False):
    qos: Qos  # BE for a batch pod; else the label; else by Kubernetes' class
    labelled_qos: Qos | None
    kube_qos: KubeQos
    priority: Priority
    batch: bool  # labelled BE, or names a batch resource
    mid: bool  # not a batch pod, and names a mid resource
    total: Resources
    containers: Mapping[str, Resources]  # init containers too, with requests defaulted

    @property
    def service(self) -> bool:
        """Return whether the pod is neither batch nor mid. Its usage is then charged, and it is never suppressed."""
        return not (self.batch or self.mid)

    @property
    def settings_class(self) -> Qos:
        """Return its class in resourceQOSStrategy. A plain BestEffort pod is reported as BE, but is a service."""
        return Qos.LS if self.service and self.qos is Qos.BE else self.qos

    @property
    def on_reclaimed_resources(self) -> bool:
        """Return whether the pod requests batch or mid resources, which a pod labelled BE need not."""
        return not self.total.requests.keys().isdisjoint(RECLAIMED_RESOURCES)


def account(pod: Pod) -> Account:
    containers = _defaulted_by_container(pod)
    named = [pod.spec.overhead, *(resources.requests for resources in containers.values())]
    labelled = _member(Qos, pod.metadata.labels.get(names.QOS_CLASS))
    batch = labelled is Qos.BE or any(name in amounts for amounts in named for name in names.BATCH_RESOURCES)
    kube_qos = _member(KubeQos, pod.status.qos_class) or _kube_qos(pod, containers)
    qos = Qos.BE if batch else labelled or kube_qos.default_qos
    mid = not batch and any(name in amounts for amounts in named for name in (MID_CPU, MID_MEMORY))
    total = Resources(_requests(pod, containers, statuses(pod)), _limits(pod))
    return Account(qos, labelled, kube_qos, _priority(pod, qos, mid=mid), batch, mid, total, containers)


def pod_requests(pod: Pod) -> Amounts:
    """Return the pod's effective requests, as the scheduler counts them."""
    return _requests(pod, _defaulted_by_container(pod), _statuses_as_written(pod))


def granted_requests(pod: Pod) -> dict[str, Amounts]:
    """Return each container's requests as the node has admitted them.

    A resize shows in the spec at once, where nothing bounds it. A container that has never started has no resources in
    its status, so it counts as 0 while a resize is pending.
    """
    desired = {name: each.requests for name, each in _defaulted_by_container(pod).items()}
    actuated = {name: status.resources.requests for name, status in statuses(pod).items() if status.resources}
    pending = has_condition(pod, RESIZE_PENDING)
    return {name: actuated.get(name, Amounts() if pending else requests) for name, requests in desired.items()}


def granted_request(pod: Pod, resource: str) -> int:
    """Return the whole pod's admitted request, which bounds its claim on anything that pods share."""
    granted, own = granted_requests(pod), granted_pod_level(pod)
    total = aggregate(pod, lambda container: granted[container.name].get(resource, 0), 0)
    return (own.requests.get(resource) or total or own.limits.get(resource, 0)) + pod.spec.overhead.get(resource, 0)


def granted_pod_level(pod: Pod) -> Resources:
    """Return `spec.resources` as the node has admitted it. What a pending resize hides is left out.

    That is always the CPU limit, as the status has the quota that we may have written.
    """
    own, status, pending = pod.spec.resources, pod.status, has_condition(pod, RESIZE_PENDING)
    if not ((own.requests or own.limits) and (pending or status.allocated_resources)):
        return own

    def without_overhead(amounts: Amounts, resources: Iterable[str]) -> Amounts:
        return Amounts({n: max(amounts[n] - pod.spec.overhead.get(n, 0), 0) for n in resources if n in amounts})

    actuated = status.resources or Resources()
    requests = without_overhead(status.allocated_resources or actuated.requests, _pod_level(own.limits | own.requests))
    limits = without_overhead(actuated.limits, own.limits.keys() & {MEMORY}) if pending else own.limits
    return Resources(requests, limits)


def unclaimed_request(pod: Pod, resource: str) -> int:
    """Return the part of the admitted pod-level request that no container requests, and that all of them share."""
    if not (pod.spec.resources.requests or pod.spec.resources.limits):
        return 0
    granted = granted_requests(pod)
    claimed = aggregate(pod, lambda container: granted[container.name].get(resource, 0), 0)
    return max(granted_request(pod, resource) - pod.spec.overhead.get(resource, 0) - claimed, 0)


def pod_level_requests(pod: Pod) -> Amounts:
    """Return `spec.resources.requests` as the API server defaults it, which it does only beside pod-level limits."""
    if not pod.spec.resources.limits:
        return pod.spec.resources.requests
    requests = {name: resources.requests for name, resources in _defaulted_by_container(pod).items()}
    return Amounts(_pod_level(_with_pod_level(pod, requests)))


def every_container(pod: Pod) -> tuple[Container, ...]:
    return (*pod.spec.init_containers, *pod.spec.containers)


def statuses(pod: Pod) -> dict[str, ContainerStatus]:
    """Return the container statuses, without the NRI adjustments that CRI-O reports as native resources."""
    observed = _statuses_as_written(pod)
    for container in every_container(pod):
        status, spec = observed.get(container.name), defaulted(container.resources)
        if status and status.resources and not spec.requests.keys().isdisjoint(RECLAIMED_RESOURCES):
            resizing = has_condition(pod, RESIZE_PENDING) or has_condition(pod, RESIZE_IN_PROGRESS)
            requests = _only_named(status.resources.requests, spec.requests)
            limits = _only_named(status.resources.limits, spec.limits)
            echoed = not resizing and (_is_echo(requests, spec.requests) or _is_echo(limits, spec.limits))
            observed[container.name] = replace(status, resources=None if echoed else Resources(requests, limits))
    return observed


def has_condition(pod: Pod, kind: str) -> bool:
    return any(condition.type == kind for condition in pod.status.conditions)


def is_sidecar(container: Container) -> bool:
    return container.restart_policy == "Always"


def defaulted(resources: Resources) -> Resources:
    """Default each missing request to its limit, as the API server does."""
    if resources.limits.keys() <= resources.requests.keys():
        return resources
    return Resources(Amounts(resources.limits | resources.requests), resources.limits)


def aggregate(pod: Pod, amount_of: Callable[[Container], Number], zero: Number) -> Number:
    """Return the peak total: of containers and sidecars, or of an init container and the sidecars before it."""
    sidecars = peak = zero
    for container in pod.spec.init_containers:
        peak = max(peak, sidecars + amount_of(container))
        if is_sidecar(container):
            sidecars += amount_of(container)
    return max(peak, sum(map(amount_of, pod.spec.containers), sidecars))


def cgroup_limit(
    pod: Pod, resource: str, resources_of: Callable[[Container], Resources], pod_level: Resources | None = None
) -> int | None:
    """Return the kubelet's limit on the pod's cgroup, or None unless the pod or every container has one."""
    limit = (pod_level or pod.spec.resources).limits.get(resource)
    if not limit:
        if not all(resources_of(container).limits.get(resource) for container in every_container(pod)):
            return None
        limit = aggregate(pod, lambda container: resources_of(container).limits[resource], 0)
    return limit + pod.spec.overhead.get(resource, 0)


def extended(amounts: Mapping[str, int]) -> dict[str, int]:
    """Return the resources with a domain in their name: batch, mid and devices."""
    return {name: amount for name, amount in amounts.items() if "/" in name}


def _statuses_as_written(pod: Pod) -> dict[str, ContainerStatus]:
    return {status.name: status for status in (*pod.status.init_container_statuses, *pod.status.container_statuses)}


def _only_named(reported: Amounts, spec: Amounts) -> Amounts:
    """Drop native resources that the spec lacks. No resize removes a resource, so they echo an NRI adjustment."""
    return Amounts({name: amount for name, amount in reported.items() if name in spec or name not in (CPU, MEMORY)})


def _is_echo(reported: Amounts, spec: Amounts) -> bool:
    """Return whether a reclaimed amount is reported as a native one. Conversion to shares may round millicores."""
    return any(
        native in reported and reported[native] != spec[native] and abs(reported[native] - spec[name]) <= 1
        for native, reclaimed in ((CPU, (BATCH_CPU, MID_CPU)), (MEMORY, (BATCH_MEMORY, MID_MEMORY)))
        for name in spec.keys() & reclaimed
    )


def _defaulted_by_container(pod: Pod) -> dict[str, Resources]:
    return {container.name: defaulted(container.resources) for container in every_container(pod)}


def _aggregate_all(pod: Pod, by_container: Mapping[str, Mapping[str, int]]) -> Amounts:
    """Aggregate every resource in one pass, as a pod may have thousands of containers and of resources."""
    running, peaks = Amounts(), Amounts()
    for container in pod.spec.init_containers:
        for name, amount in by_container[container.name].items():
            peaks[name] = max(peaks.get(name, 0), running.get(name, 0) + amount)
            running[name] = running.get(name, 0) + (amount if is_sidecar(container) else 0)
    for container in pod.spec.containers:
        for name, amount in by_container[container.name].items():
            running[name] = running.get(name, 0) + amount
    for name, peak in peaks.items():
        running[name] = max(running[name], peak)
    return running


def _requests(pod: Pod, containers: Mapping[str, Resources], observed: Mapping[str, ContainerStatus]) -> Amounts:
    infeasible = any(c.type == RESIZE_PENDING and c.reason == "Infeasible" for c in pod.status.conditions)
    held: dict[str, Mapping[str, int]] = {name: resources.requests for name, resources in containers.items()}
    # During a resize a container holds the largest of its desired, allocated and actuated requests.
    for container in (*filter(is_sidecar, pod.spec.init_containers), *pod.spec.containers):
        status = observed.get(container.name)
        if not (status and status.resources):
            continue
        if not held[container.name] == status.resources.requests == status.allocated_resources:
            desired = extended(held[container.name]) if infeasible else held[container.name]
            lists = (desired, status.resources.requests, status.allocated_resources)
            held[container.name] = {name: max(a.get(name, 0) for a in lists) for each in lists for name in each}
    requests = _with_pod_level(pod, held)
    for name, admitted in granted_pod_level(pod).requests.items():
        requests[name] = admitted if infeasible else max(requests.get(name, 0), admitted)
    for name, amount in pod.spec.overhead.items():
        requests[name] = requests.get(name, 0) + amount
    return requests


def _with_pod_level(pod: Pod, by_container: Mapping[str, Mapping[str, int]]) -> Amounts:
    """Return the total requests. A pod-level limit stands in for a request only where no container has one."""
    own = pod.spec.resources
    return Amounts(_pod_level(own.limits) | _aggregate_all(pod, by_container) | _pod_level(own.requests))


def _limits(pod: Pod) -> Amounts:
    limits = _aggregate_all(pod, {container.name: container.resources.limits for container in every_container(pod)})
    limits |= _pod_level(pod.spec.resources.limits)
    return Amounts({name: limit and limit + pod.spec.overhead.get(name, 0) for name, limit in limits.items()})


def _pod_level(amounts: Mapping[str, int]) -> dict[str, int]:
    return {name: n for name, n in amounts.items() if name in (CPU, MEMORY) or name.startswith("hugepages-")}


def _kube_qos(pod: Pod, containers: Mapping[str, Resources]) -> KubeQos:
    considered, own = list(containers.values()), pod.spec.resources
    if own.requests or own.limits:
        requests = _with_pod_level(pod, {name: resources.requests for name, resources in containers.items()})
        considered = [Resources(requests, own.limits)]
    pairs = [(each.requests.get(name, 0), each.limits.get(name, 0)) for each in considered for name in (CPU, MEMORY)]
    if not any(request or limit for request, limit in pairs):
        return KubeQos.BEST_EFFORT
    return KubeQos.GUARANTEED if all(limit and request == limit for request, limit in pairs) else KubeQos.BURSTABLE


def _priority(pod: Pod, qos: Qos, *, mid: bool) -> Priority:
    label = pod.metadata.labels.get(names.PRIORITY_CLASS)
    named = Priority.of_value(pod.spec.priority) if label is None else _member(Priority, label)
    return named or (Priority.MID if mid else Priority.BATCH if qos is Qos.BE else Priority.PROD)


def _member(kind: type[Class], text: str | None) -> Class | None:
    return next((member for member in kind if member == text), None)
