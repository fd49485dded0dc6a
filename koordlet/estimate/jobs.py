"""The namespaces whose Jobs the chart's profile could move."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from msgspec import Struct, field

from koordlet.api import kinds, names
from koordlet.api.accounting import account
from koordlet.api.errors import InputError
from koordlet.api.kinds import Kind
from koordlet.api.objects import Metadata, PartialObject, Pod, Wire
from koordlet.kube.listing import Lister
from koordlet.profiles.patches import Json
from koordlet.profiles.preview import Objects, preview


class _JobSpec(Wire, frozen=True):
    template: Json


class _Job(PartialObject, frozen=True):
    spec: _JobSpec


_JOB = Kind("Job", _Job, "batch/v1", "jobs", namespaced=True)


class Candidate(Wire, frozen=True):
    namespace: str
    jobs: int  # finished ones too, which stand for a CronJob's next
    movable_jobs: int
    cpu_requested: int  # by the pods of all its Jobs now
    memory_requested: int
    other_pods: int  # the namespace's label would move these too, once they are made anew
    obstacles: Mapping[str, int]


class Running(Struct):
    """What each namespace runs now."""

    requests: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    others: Counter[str] = field(default_factory=Counter)

    def count(self, pod: Pod) -> None:
        owners = {owner.kind for owner in pod.metadata.owner_references}
        if "Job" in owners:
            self.requests[pod.metadata.namespace].update(account(pod).total.requests)
        elif "DaemonSet" not in owners:
            self.others[pod.metadata.namespace] += 1


def candidates(lister: Lister, running: Running) -> list[Candidate]:
    listed = (each.metadata.name for each in lister.each(kinds.NAMESPACE))
    labelled = [PartialObject(Metadata(name, labels={names.BATCH: "all"})) for name in listed]
    objects = Objects([], labelled, list(lister.each(kinds.LIMIT_RANGE)), list(lister.each(kinds.QUOTA)))
    around = objects.as_installed(())
    outcomes: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for job in lister.each(_JOB):
        if (namespace := job.metadata.namespace) not in around.system_namespaces:
            try:
                admission = preview(job.spec.template, namespace, around)
                outcomes[namespace][admission.obstacle if admission.profiles else "it opts out"] += 1
            except InputError as error:
                outcomes[namespace][f"its template cannot be read: {error}"] += 1
    found = []
    for namespace, counts in outcomes.items():
        jobs, movable, requests = counts.total(), counts.pop("", 0), running.requests[namespace]
        cpu, memory, others = requests[names.CPU], requests[names.MEMORY], running.others[namespace]
        found.append(Candidate(namespace, jobs, movable, cpu, memory, others, dict(counts)))
    return sorted(found, key=lambda each: (not each.movable_jobs, -each.cpu_requested, each.namespace))
