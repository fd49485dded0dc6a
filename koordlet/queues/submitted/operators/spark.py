"""A SparkApplication's driver and executors, as Spark and the operator's webhook build them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from koordlet.api.errors import InputError, quoted
from koordlet.api.names import CPU, MEMORY
from koordlet.api.objects import Amounts, Resources, VolumeMount, Wire
from koordlet.api.quantity import parse_amount, parse_quantity
from koordlet.manifests.parsing import text_of
from koordlet.queues.objects import templates
from koordlet.queues.objects.kueue import Count
from koordlet.queues.objects.templates import Template, TemplateContainer, TemplateMetadata, TemplateSpec, WithSpec
from koordlet.queues.pod_sets import PlannedPodSet
from koordlet.queues.submitted.owner import Owner

_MI = 1024**2
_SIZE = re.compile(r"([0-9]{1,19})(b|[kmgtp]b?)?", re.IGNORECASE | re.ASCII)
_Scalar = str | int | float | None  # the CRD wants text, and people leave out the quotes


class _Gpu(Wire, frozen=True):
    name: str = ""
    quantity: Count = 0


class _Volume(templates.Volume, frozen=True):
    name: str = ""


class _BareSpec(TemplateSpec, frozen=True):
    containers: tuple[TemplateContainer, ...] = ()  # Spark adds its own


class _BareTemplate(Wire, frozen=True):
    spec: _BareSpec = _BareSpec()
    metadata: TemplateMetadata = TemplateMetadata()


class _Role(Wire, frozen=True):
    instances: Count | None = None
    cores: Count | None = None
    core_request: _Scalar = None
    core_limit: _Scalar = None
    memory: _Scalar = None
    memory_overhead: _Scalar = None
    gpu: _Gpu = _Gpu()
    template: _BareTemplate = _BareTemplate()
    sidecars: tuple[TemplateContainer, ...] = ()
    init_containers: tuple[TemplateContainer, ...] = ()
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}
    node_selector: Mapping[str, str] = {}
    affinity: templates.Affinity | None = None
    tolerations: tuple[templates.Toleration, ...] = ()
    scheduler_name: str = ""
    volume_mounts: tuple[VolumeMount, ...] = ()


class _DynamicAllocation(Wire, frozen=True):
    enabled: bool = False
    initial_executors: Count | None = None
    min_executors: Count | None = None


class _Spec(Wire, frozen=True):
    driver: _Role
    executor: _Role
    type: str = "Scala"
    spark_conf: Mapping[str, Any] = {}
    memory_overhead_factor: _Scalar = None
    dynamic_allocation: _DynamicAllocation = _DynamicAllocation()
    node_selector: Mapping[str, str] = {}
    batch_scheduler: str = ""
    volumes: tuple[_Volume, ...] = ()


class _ScheduleSpec(Wire, frozen=True):
    template: _Spec


class _Conf(Struct, frozen=True):
    """Spark's properties, without `spark.` in front. Each method's errors name the property."""

    values: Mapping[str, str]

    def on(self, key: str) -> bool:
        return self.values.get(key, "").lower() == "true"

    def below(self, prefix: str) -> dict[str, str]:
        return {key.removeprefix(prefix): text for key, text in self.values.items() if key.startswith(prefix)}

    def amount(self, key: str, default: int, resource: str = "") -> int:
        try:
            return parse_amount(resource, self.values[key]) if key in self.values else default
        except InputError as error:
            raise InputError(f"spark.{key}: {error}") from error

    def factor(self, key: str, default: float) -> float:
        self.amount(key, 0)
        return float(parse_quantity(self.values[key])) if key in self.values else default

    def mebibytes(self, key: str, default: int, bare_unit: str = "m") -> int:
        if key not in self.values:
            return default
        if not (size := _SIZE.fullmatch(self.values[key].strip())):
            raise InputError(f"spark.{key}: {quoted(self.values[key])} is not a size as Spark takes it, such as 512m")
        return (int(size[1]) << 10 * "bkmgtp".index((size[2] or bare_unit)[0].lower())) // _MI


def application(owner: Owner) -> Iterator[PlannedPodSet]:
    return _pod_sets(owner, owner.read(WithSpec[_Spec]).spec)


def scheduled_application(owner: Owner) -> Iterator[PlannedPodSet]:
    return _pod_sets(owner, owner.read(WithSpec[_ScheduleSpec]).spec.template)


def _pod_sets(owner: Owner, spec: _Spec) -> Iterator[PlannedPodSet]:
    conf = _submitted_conf(spec)
    for name, role, count in (("driver", spec.driver, 1), ("executor", spec.executor, _initial_executors(conf))):
        heap_mib = conf.mebibytes(f"{name}.memory", 1024)
        overhead_mib = _overhead_mib(name, heap_mib, spec.type, conf)
        resources = _resources(name, role, conf, (heap_mib + overhead_mib) * _MI)
        planned = owner.pod_set(name, count, _template(name, role, spec, conf, resources))
        # Kueue does not read `cores`, so without `coreRequest` it takes `coreLimit` for the request.
        by_limit = role.core_request is None and role.core_limit is not None
        beyond = max(resources.limits.get(CPU, 0) - resources.requests[CPU], 0) if by_limit else 0
        yield replace(planned, uncharged_bytes=overhead_mib * _MI, overcharged_millicores=beyond)


def _submitted_conf(spec: _Spec) -> _Conf:
    """Merge the typed fields into `sparkConf`, as the operator does for `spark-submit`."""
    fields: dict[str, object] = {
        "kubernetes.memoryOverheadFactor": spec.memory_overhead_factor,
        "executor.instances": spec.executor.instances,
    }
    for name, role in (("driver", spec.driver), ("executor", spec.executor)):
        fields[f"{name}.cores"] = role.cores
        fields[f"{name}.memory"] = role.memory
        fields[f"{name}.memoryOverhead"] = role.memory_overhead
        fields[f"kubernetes.{name}.request.cores"] = role.core_request
        fields[f"kubernetes.{name}.limit.cores"] = role.core_limit
    if (dynamic := spec.dynamic_allocation).enabled:
        fields["dynamicAllocation.enabled"] = True
        fields["dynamicAllocation.initialExecutors"] = dynamic.initial_executors
        fields["dynamicAllocation.minExecutors"] = dynamic.min_executors
    pairs = [*((key.removeprefix("spark."), value) for key, value in spec.spark_conf.items()), *fields.items()]
    return _Conf({key: text_of(value) for key, value in pairs if value is not None})


def _initial_executors(conf: _Conf) -> int:
    if not conf.on("dynamicAllocation.enabled"):
        return conf.amount("executor.instances", 1)
    keys = ("executor.instances", "dynamicAllocation.initialExecutors", "dynamicAllocation.minExecutors")
    return max(conf.amount(key, 0) for key in keys)


def _overhead_mib(name: str, heap_mib: int, language: str, conf: _Conf) -> int:
    """Return what Spark requests beside the heap."""
    factor = conf.factor("kubernetes.memoryOverheadFactor", 0.4 if language in ("Python", "R") else 0.1)
    by_factor = int(conf.factor(f"{name}.memoryOverheadFactor", factor) * heap_mib)
    overhead = conf.mebibytes(
        f"{name}.memoryOverhead", max(by_factor, conf.mebibytes(f"{name}.minMemoryOverhead", 384))
    )
    if name == "executor" and language == "Python":
        overhead += conf.mebibytes("executor.pyspark.memory", 0)
    if name == "executor" and conf.on("memory.offHeap.enabled"):
        overhead += conf.mebibytes("memory.offHeap.size", 0, "b")
    return overhead


def _resources(name: str, role: _Role, conf: _Conf, memory_bytes: int) -> Resources:
    millicores = conf.amount(f"kubernetes.{name}.request.cores", conf.amount(f"{name}.cores", 1000, CPU), CPU)
    limits = Amounts({MEMORY: memory_bytes})
    if limit := conf.amount(f"kubernetes.{name}.limit.cores", 0, CPU):
        limits[CPU] = limit
    for key, vendor in conf.below(f"{name}.resource.").items():
        if (device := key.removesuffix(".vendor")) != key:
            limits[f"{vendor}/{device}"] = conf.amount(f"{name}.resource.{device}.amount", 0)
    if role.gpu.name and role.gpu.quantity:
        limits[role.gpu.name] = role.gpu.quantity
    return Resources(Amounts({CPU: millicores, MEMORY: memory_bytes}), limits)


def _template(name: str, role: _Role, spec: _Spec, conf: _Conf, resources: Resources) -> Template:
    base, own_name = role.template.spec, f"spark-kubernetes-{name}"
    # Spark runs in the template's container of that name, or else in its first.
    main, *others = sorted(base.containers, key=lambda each: each.name != own_name) or [TemplateContainer(own_name)]
    requests, limits = main.resources.requests | resources.requests, main.resources.limits | resources.limits
    main = replace(main, resources=Resources(Amounts(requests), Amounts(limits)))
    mounted = {mount.name for mount in role.volume_mounts}
    selector = conf.below("kubernetes.node.selector.") | conf.below(f"kubernetes.{name}.node.selector.")
    pod = replace(
        base,
        containers=(main, *others, *role.sidecars),
        init_containers=base.init_containers + role.init_containers,
        node_selector={**base.node_selector, **selector, **spec.node_selector, **role.node_selector},
        affinity=role.affinity or base.affinity,
        tolerations=base.tolerations + role.tolerations,
        scheduler_name=spec.batch_scheduler or role.scheduler_name or base.scheduler_name,
        volumes=(*base.volumes, *(volume for volume in spec.volumes if volume.name in mounted)),
    )
    return Template(pod, role.template.metadata.updated({**role.labels, "spark-role": name}, role.annotations))
