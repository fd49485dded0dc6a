"""A Kubeflow TrainJob: the Jobs of its runtime, with the number of nodes and the resources that it asks for."""

from collections.abc import Iterator, Mapping
from typing import Literal

from msgspec import field
from msgspec.structs import replace

from koordlet.api.objects import Amounts, Named, Resources, Wire
from koordlet.queues.objects import templates
from koordlet.queues.objects.kueue import Count
from koordlet.queues.objects.templates import Template, TemplateContainer, TemplateMetadata, TemplateSpec
from koordlet.queues.objects.trainer import MlPolicy, ReplicatedJob
from koordlet.queues.pod_sets import PlannedPodSet
from koordlet.queues.submitted.controllers import JobsDone, unfinished
from koordlet.queues.submitted.owner import Owner

_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"  # the name of the container that trains, and under MPI of the workers' Job


class _RuntimeRef(Wire, frozen=True):
    name: str
    kind: Literal["ClusterTrainingRuntime", "TrainingRuntime"] = "ClusterTrainingRuntime"


class _Trainer(Wire, frozen=True):
    num_nodes: Count | None = None
    resources_per_node: Resources = Resources()


class _Placement(Wire, frozen=True):
    """What a TrainJob may change in a pod's spec. It cannot patch resources."""

    node_selector: Mapping[str, str] = {}
    affinity: templates.Affinity | None = None
    tolerations: tuple[templates.Toleration, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()
    volumes: tuple[templates.Volume, ...] = ()


class _PodPatch(Wire, frozen=True):
    metadata: TemplateMetadata = TemplateMetadata()
    spec: _Placement = _Placement()


class _TemplateOverride(_PodPatch, frozen=True):
    target_jobs: tuple[Named, ...] = ()


class _SpecOverride(_Placement, frozen=True):
    target_jobs: tuple[Named, ...] = ()


class _JobSpecPatch(Wire, frozen=True):
    template: _PodPatch = _PodPatch()


class _JobPatch(Wire, frozen=True):
    spec: _JobSpecPatch = _JobSpecPatch()


class _ReplicatedJobPatch(Wire, frozen=True):
    name: str
    template: _JobPatch = _JobPatch()


class _JobSetSpecPatch(Wire, frozen=True):
    replicated_jobs: tuple[_ReplicatedJobPatch, ...] = ()


class _JobSetPatch(Wire, frozen=True):
    spec: _JobSetSpecPatch = _JobSetSpecPatch()


class _RuntimeSpecPatch(Wire, frozen=True):
    template: _JobSetPatch = _JobSetPatch()


class _RuntimePatch(Wire, frozen=True):
    training_runtime_spec: _RuntimeSpecPatch = _RuntimeSpecPatch()


class _Spec(Wire, frozen=True):
    runtime_ref: _RuntimeRef
    trainer: _Trainer = _Trainer()
    # Releases of Trainer have had three forms of the same thing.
    runtime_patches: tuple[_RuntimePatch, ...] = ()
    pod_template_overrides: tuple[_TemplateOverride, ...] = ()
    pod_spec_overrides: tuple[_SpecOverride, ...] = ()

    def patches(self) -> Iterator[tuple[str, _PodPatch]]:
        """Yield each patch with the name of its Job."""
        for patch in self.runtime_patches:
            for job in patch.training_runtime_spec.template.spec.replicated_jobs:
                yield job.name, job.template.spec.template
        yield from ((job.name, each) for each in self.pod_template_overrides for job in each.target_jobs)
        yield from ((job.name, _PodPatch(spec=each)) for each in self.pod_spec_overrides for job in each.target_jobs)


class _Status(Wire, frozen=True):
    jobs: tuple[JobsDone, ...] = field(default=(), name="jobsStatus")


class _TrainJob(Wire, frozen=True):
    spec: _Spec
    status: _Status = _Status()


def pod_sets(owner: Owner) -> Iterator[PlannedPodSet]:
    train_job = owner.read(_TrainJob)
    ref, trainer = train_job.spec.runtime_ref, train_job.spec.trainer
    runtime = owner.find_runtime((owner.metadata.namespace if ref.kind == "TrainingRuntime" else "", ref.name))
    if runtime is None:
        owner.left_out.append(f"its {ref.kind} {ref.name} was not found, so only what it sets itself is counted")
        template = Template(TemplateSpec((TemplateContainer(_NODE, trainer.resources_per_node),)))
        yield owner.pod_set(_NODE, 1 if trainer.num_nodes is None else trainer.num_nodes, template)
        return
    jobs, policy = runtime.spec.template.spec.replicated_jobs, runtime.spec.ml_policy
    patched = {job.name: job.template.spec.template for job in jobs}
    for name, patch in train_job.spec.patches():
        if name in patched:
            patched[name] = _patched(patched[name], patch)
    succeeded = {each.name: each.succeeded for each in train_job.status.jobs}
    launcher_trains = bool(policy and policy.mpi and policy.mpi.run_launcher_as_node)
    for job in jobs:
        step, template = job.template.metadata.labels.get(_STEP), patched[job.name]
        if step == "trainer" or (launcher_trains and job.name == _NODE):
            template = _with_resources(template, trainer.resources_per_node)
        replicas = unfinished(1 if step else job.replicas, succeeded.get(job.name, 0))
        yield owner.pod_set(job.name, replicas * _parallelism(job, policy, trainer.num_nodes), template)


def _parallelism(job: ReplicatedJob, policy: MlPolicy | None, nodes: int | None) -> int:
    trains, mpi = job.template.metadata.labels.get(_STEP) == "trainer", policy and policy.mpi
    if nodes is not None and mpi and job.name == _NODE:
        return max(nodes - 1, 1) if mpi.run_launcher_as_node else nodes
    if nodes is not None and trains and not mpi:
        return nodes
    return policy.num_nodes if policy and trains else job.template.spec.parallelism


def _with_resources(template: Template, wanted: Resources) -> Template:
    def merged(own: Resources) -> Resources:
        return Resources(Amounts(own.requests | wanted.requests), Amounts(own.limits | wanted.limits))

    containers = tuple(
        replace(each, resources=merged(each.resources)) if each.name == _NODE else each
        for each in template.spec.containers
    )
    return replace(template, spec=replace(template.spec, containers=containers))


def _patched(template: Template, patch: _PodPatch) -> Template:
    own, wanted = template.spec, patch.spec
    spec = replace(
        own,
        node_selector={**own.node_selector, **wanted.node_selector},
        affinity=wanted.affinity or own.affinity,
        tolerations=wanted.tolerations or own.tolerations,
        scheduling_gates=own.scheduling_gates + wanted.scheduling_gates,
        volumes=own.volumes + wanted.volumes,
    )
    return Template(spec, template.metadata.updated(patch.metadata.labels, patch.metadata.annotations))
