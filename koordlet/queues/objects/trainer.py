"""Kubeflow Trainer's runtimes, which hold the pod templates of TrainJobs."""

from koordlet.api.objects import Metadata, Wire
from koordlet.queues.objects.kueue import Count
from koordlet.queues.objects.templates import Template, TemplateMetadata, WithSpec

API_VERSION = "trainer.kubeflow.org/v1alpha1"

RuntimeKey = tuple[str, str]  # the namespace, which is empty for a ClusterTrainingRuntime, and the name


class JobSpec(Wire, frozen=True):
    template: Template
    parallelism: Count = 1


class JobTemplate(Wire, frozen=True):
    spec: JobSpec
    metadata: TemplateMetadata = TemplateMetadata()


class ReplicatedJob(Wire, frozen=True):
    name: str
    template: JobTemplate
    replicas: Count = 1


class JobSetSpec(Wire, frozen=True):
    replicated_jobs: tuple[ReplicatedJob, ...]


class MpiPolicy(Wire, frozen=True):
    run_launcher_as_node: bool = False


class MlPolicy(Wire, frozen=True):
    num_nodes: Count = 1
    mpi: MpiPolicy | None = None


class RuntimeSpec(Wire, frozen=True):
    template: WithSpec[JobSetSpec]
    ml_policy: MlPolicy | None = None


class TrainingRuntime(Wire, frozen=True):
    """A TrainingRuntime or a ClusterTrainingRuntime."""

    metadata: Metadata
    spec: RuntimeSpec
