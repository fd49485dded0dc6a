"""KubeRay's clusters, jobs and services, with the submitter and the sidecars that the operator adds."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from koordlet.api.accounting import defaulted
from koordlet.api.errors import InputError, quoted
from koordlet.api.names import CPU, MEMORY
from koordlet.api.objects import Amounts, Present, Resources, Wire
from koordlet.queues.objects.kueue import Count
from koordlet.queues.objects.templates import Template, TemplateContainer, TemplateSpec, WithSpec
from koordlet.queues.pod_sets import PlannedPodSet
from koordlet.queues.submitted.owner import Owner

_MI = 1024**2
_FAULT_TOLERANCE = "ray.io/ft-enabled"
_SUBMISSION_MODES = ("K8sJobMode", "SidecarMode", "HTTPMode", "InteractiveMode")

# These amounts are fixed in KubeRay's source.
_SUBMITTER = TemplateContainer(
    "ray-job-submitter", Resources(Amounts({CPU: 500, MEMORY: 200 * _MI}), Amounts({CPU: 1000, MEMORY: 1024 * _MI}))
)
_AUTOSCALER = Amounts({CPU: 500, MEMORY: 512 * _MI})
_COLLECTOR = Resources(Amounts({CPU: 50, MEMORY: 64 * _MI}), Amounts({CPU: 200, MEMORY: 256 * _MI}))
_REDIS_CLEANUP = {CPU: 200, MEMORY: 256 * _MI}


class _Sidecar(Wire, frozen=True):
    resources: Resources | None = None


class _HistoryServer(Wire, frozen=True):
    collector_options: _Sidecar | None = None


class _Head(Wire, frozen=True):
    template: Template


class _Workers(Wire, frozen=True):
    template: Template
    group_name: str = "workers"
    replicas: Count = 1
    min_replicas: Count = 0
    num_of_hosts: Count = 1


class _ClusterSpec(Wire, frozen=True):
    head_group_spec: _Head
    worker_group_specs: tuple[_Workers, ...] = ()
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: _Sidecar = _Sidecar()
    gcs_fault_tolerance_options: Present | None = None
    history_server_options: _HistoryServer = _HistoryServer()


class _JobSpec(Wire, frozen=True):
    ray_cluster_spec: _ClusterSpec | None = None
    cluster_selector: Mapping[str, str] = {}
    submission_mode: str = "K8sJobMode"
    submitter_pod_template: Template = Template(TemplateSpec((_SUBMITTER,)))

    def __post_init__(self) -> None:
        if self.submission_mode not in _SUBMISSION_MODES:
            raise InputError(f"submissionMode {quoted(self.submission_mode)} is none of {', '.join(_SUBMISSION_MODES)}")
        if not (self.ray_cluster_spec or self.cluster_selector):
            raise InputError("it has neither rayClusterSpec nor clusterSelector")


class _ServiceSpec(Wire, frozen=True):
    ray_cluster_config: _ClusterSpec


class _CronJobSpec(Wire, frozen=True):
    job_template: _JobSpec


def cluster(owner: Owner) -> Iterator[PlannedPodSet]:
    return _cluster(owner, owner.read(WithSpec[_ClusterSpec]).spec)


def service(owner: Owner) -> Iterator[PlannedPodSet]:
    return _cluster(owner, owner.read(WithSpec[_ServiceSpec]).spec.ray_cluster_config)


def job(owner: Owner) -> Iterator[PlannedPodSet]:
    return _job(owner, owner.read(WithSpec[_JobSpec]).spec)


def cron_job(owner: Owner) -> Iterator[PlannedPodSet]:
    return _job(owner, owner.read(WithSpec[_CronJobSpec]).spec.job_template)


def _job(owner: Owner, spec: _JobSpec) -> Iterator[PlannedPodSet]:
    if spec.ray_cluster_spec and not spec.cluster_selector:  # a selector names a cluster that runs already
        yield from _cluster(owner, spec.ray_cluster_spec, *[_SUBMITTER] * (spec.submission_mode == "SidecarMode"))
    # A job that adds no pod is shown with none, so that it is not taken for one that cannot be read.
    if (count := int(spec.submission_mode == "K8sJobMode")) or spec.cluster_selector:
        yield owner.pod_set("submitter", count, spec.submitter_pod_template)


def _cluster(owner: Owner, spec: _ClusterSpec, *beside_head: TemplateContainer) -> Iterator[PlannedPodSet]:
    head = spec.head_group_spec.template
    if spec.gcs_fault_tolerance_options or owner.metadata.annotations.get(_FAULT_TOLERANCE, "").lower() == "true":
        head = _with_room_for_cleanup(head)
    if spec.enable_in_tree_autoscaling:
        resources = spec.autoscaler_options.resources or Resources(_AUTOSCALER, _AUTOSCALER)
        beside_head += (TemplateContainer("autoscaler", resources),)
    collector = spec.history_server_options.collector_options
    beside_all = [TemplateContainer("ray-history-collector", collector.resources or _COLLECTOR)] if collector else []
    yield owner.pod_set("head", 1, _with(head, *beside_head, *beside_all))
    for group in spec.worker_group_specs:
        count = max(group.replicas, group.min_replicas) * max(group.num_of_hosts, 1)
        yield owner.pod_set(group.group_name, count, _with(group.template, *beside_all))


def _with(template: Template, *sidecars: TemplateContainer) -> Template:
    return replace(template, spec=replace(template.spec, containers=(*template.spec.containers, *sidecars)))


def _with_room_for_cleanup(head: Template) -> Template:
    """Raise the head's requests to those of the Job that cleans up Redis, which runs in its place at the end."""
    if not head.spec.containers:
        return head
    ray, *others = head.spec.containers
    requests = defaulted(ray.resources).requests
    raised = requests | {name: max(requests.get(name, 0), least) for name, least in _REDIS_CLEANUP.items()}
    limits = {name: max(limit, _REDIS_CLEANUP.get(name, 0)) for name, limit in ray.resources.limits.items()}
    ray = replace(ray, resources=Resources(Amounts(raised), Amounts(limits)))
    return replace(head, spec=replace(head.spec, containers=(ray, *others)))
