"""What LimitRanges and RuntimeClasses add to a pod. The API server and Kueue apply them in different orders."""

from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from koordlet.api.accounting import defaulted, pod_level_requests
from koordlet.api.limit_ranges import LimitRange, LimitRangeItem, with_defaults
from koordlet.api.names import BATCH_CPU, BATCH_MEMORY, CPU, MEMORY
from koordlet.api.objects import Amounts, Metadata, Resources, Wire
from koordlet.queues.objects.kueue import Workload
from koordlet.queues.objects.templates import PlannedPod, TemplateSpec, Toleration

_BATCH_NAMES = {CPU: BATCH_CPU, MEMORY: BATCH_MEMORY}


class Overhead(Wire, frozen=True):
    pod_fixed: Amounts = field(default_factory=Amounts)


class Scheduling(Wire, frozen=True):
    node_selector: Mapping[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Wire, frozen=True):
    metadata: Metadata
    overhead: Overhead = field(default_factory=Overhead)
    scheduling: Scheduling = Scheduling()


class Defaults(Struct, frozen=True):
    container_limits: Mapping[str, Sequence[LimitRangeItem]] = {}  # by namespace
    runtime_classes: Mapping[str, RuntimeClass] = {}

    @classmethod
    def of(cls, limit_ranges: Sequence[LimitRange], runtime_classes: Sequence[RuntimeClass]) -> "Defaults":
        """Index the objects. Where two give a default or share a name, the earlier one wins."""
        limits: dict[str, list[LimitRangeItem]] = {}
        for each in limit_ranges:
            limits.setdefault(each.metadata.namespace, []).extend(i for i in each.spec.limits if i.type == "Container")
        return cls(limits, {each.metadata.name: each for each in reversed(runtime_classes)})


def as_created(pod: PlannedPod, defaults: Defaults, *, as_batch: bool = False) -> PlannedPod:
    """Return the pod that the API server would store and, with `as_batch`, as Koordinator's webhook leaves it."""
    limits = defaults.container_limits.get(pod.metadata.namespace, ())
    spec = _with_pod_level(pod).spec
    spec = _with_runtime_class(_with_limit_ranges(_each_container(spec, defaulted), limits), defaults)
    if as_batch:
        spec = _each_container(spec, lambda own: Resources(_renamed(own.requests), _renamed(own.limits)))
        # After a webhook has changed a pod, the API server's own plugins run again, and put their defaults back.
        spec = _with_limit_ranges(replace(spec, overhead=_renamed(spec.overhead)), limits)
    return _with_pod_level(replace(pod, spec=spec))  # once more, as it reads the pod back


def as_queued(workload: Workload, defaults: Defaults) -> Workload:
    """Return the Workload as Kueue counts it: a LimitRange's default request comes before the container's limit."""
    limits = defaults.container_limits.get(workload.metadata.namespace, ())
    pod_sets = []
    for pod_set in workload.spec.pod_sets:
        spec = _with_limit_ranges(_with_runtime_class(pod_set.template.spec, defaults), limits)
        pod_sets.append(replace(pod_set, template=replace(pod_set.template, spec=spec)))
    return replace(workload, spec=replace(workload.spec, pod_sets=tuple(pod_sets)))


def _with_pod_level(pod: PlannedPod) -> PlannedPod:
    resources = Resources(pod_level_requests(pod), pod.spec.resources.limits)
    return replace(pod, spec=replace(pod.spec, resources=resources))


def _each_container(spec: TemplateSpec, change: Callable[[Resources], Resources]) -> TemplateSpec:
    containers, init_containers = (
        tuple(replace(container, resources=change(container.resources)) for container in group)
        for group in (spec.containers, spec.init_containers)
    )
    return replace(spec, containers=containers, init_containers=init_containers)


def _with_limit_ranges(spec: TemplateSpec, items: Sequence[LimitRangeItem]) -> TemplateSpec:
    return _each_container(spec, lambda own: with_defaults(own, items))


def _with_runtime_class(spec: TemplateSpec, defaults: Defaults) -> TemplateSpec:
    runtime = defaults.runtime_classes.get(spec.runtime_class_name)
    if not runtime:
        return spec
    return replace(
        spec,
        overhead=spec.overhead or runtime.overhead.pod_fixed,
        node_selector={**runtime.scheduling.node_selector, **spec.node_selector},
        tolerations=(*spec.tolerations, *runtime.scheduling.tolerations),
    )


def _renamed(amounts: Amounts) -> Amounts:
    """Rename cpu and memory to batch resources, in the same units. A native amount replaces a batch one beside it."""
    kept = {name: amount for name, amount in amounts.items() if name not in _BATCH_NAMES}
    return Amounts(kept | {batch: amounts[native] for native, batch in _BATCH_NAMES.items() if native in amounts})
