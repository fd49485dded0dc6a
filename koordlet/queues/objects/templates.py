"""Pod templates, with the fields that decide where a pod may run."""

from collections.abc import Mapping
from typing import Generic

from msgspec import field
from msgspec.structs import replace

from koordlet.api.objects import Container, Metadata, Named, OwnerReference, Pod, PodSpec, Present, T, Wire
from koordlet.api.selectors import NodeSelector

_JOB_NAME_LABELS = ("job-name", "batch.kubernetes.io/job-name")


class WithSpec(Wire, Generic[T], frozen=True):
    """An object or a template of which only the spec matters."""

    spec: T


class Taint(Wire, frozen=True):
    key: str
    effect: str
    value: str = ""


class Toleration(Wire, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value))
        )


class NodeAffinity(Wire, frozen=True):
    required: NodeSelector | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")


class PodAffinity(Wire, frozen=True):
    required: tuple[Present, ...] = field(default=(), name="requiredDuringSchedulingIgnoredDuringExecution")


class Affinity(Wire, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class SpreadConstraint(Wire, frozen=True):
    when_unsatisfiable: str = "DoNotSchedule"


class Volume(Wire, frozen=True):
    persistent_volume_claim: Present | None = None
    ephemeral: Present | None = None


class Port(Wire, frozen=True):
    host_port: int = 0


class TemplateContainer(Container, frozen=True):
    ports: tuple[Port, ...] = ()


class TemplateSpec(PodSpec, frozen=True):
    containers: tuple[TemplateContainer, ...]
    init_containers: tuple[TemplateContainer, ...] = ()
    runtime_class_name: str = ""
    priority_class_name: str = ""
    active_deadline_seconds: int | None = None
    os: Named = Named()
    node_selector: Mapping[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()
    resource_claims: tuple[Present, ...] = ()
    volumes: tuple[Volume, ...] = ()
    host_network: bool = False


class PlannedPod(Pod, frozen=True):
    spec: TemplateSpec


class TemplateMetadata(Wire, frozen=True):
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}

    def updated(self, labels: Mapping[str, str], annotations: Mapping[str, str]) -> "TemplateMetadata":
        return TemplateMetadata({**self.labels, **labels}, {**self.annotations, **annotations})


class Template(Wire, frozen=True):
    spec: TemplateSpec
    metadata: TemplateMetadata = TemplateMetadata()

    def with_claim(self) -> "Template":
        """Return the template with a persistent volume, as `volumeClaimTemplates` add one."""
        return replace(self, spec=replace(self.spec, volumes=(Volume(Present()),)))

    def pod(self, namespace: str = "", owners: tuple[OwnerReference, ...] = ()) -> PlannedPod:
        of_job = {label: owner.name for owner in owners if owner.kind == "Job" for label in _JOB_NAME_LABELS}
        labels = {**of_job, **self.metadata.labels}
        return PlannedPod(Metadata("", namespace, "", labels, self.metadata.annotations, owners), self.spec)
