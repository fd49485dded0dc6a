"""What the file holds that `koordlet requests` and `koordlet fit` are given."""

from msgspec import Struct

from koordlet.queues.defaulting import Defaults, LimitRange, RuntimeClass
from koordlet.queues.demands import Demand
from koordlet.queues.objects import kueue


class Subject(Struct, frozen=True):
    """An object that stands for pods. A Workload's demands depend on the cluster's flavors, and are made later."""

    title: str
    namespace: str
    queue: str  # its Kueue LocalQueue
    demands: tuple[Demand, ...] = ()
    workload: kueue.Workload | None = None
    final: bool = False  # no defaults apply: the pod exists already, or is a Reservation's
    stored: bool = False  # it is a pod that has passed every webhook
    placed: bool = False  # it has its room on a node already
    application: str | None = None  # the YuniKorn gang whose task groups its demands are


class Submission(Struct):
    subjects: list[Subject] = []
    limit_ranges: list[LimitRange] = []
    runtime_classes: list[RuntimeClass] = []
    flavors: dict[str, kueue.ResourceFlavor] = {}
    warnings: list[str] = []

    @property
    def defaults(self) -> Defaults:
        return Defaults(self.limit_ranges, self.runtime_classes)

    def name_of(self, subject: Subject, pod_set: str) -> str:
        """Most pod sets are called `main`, so among several objects each has its object in front."""
        return pod_set if len(self.subjects) == 1 else f"{subject.title}/{pod_set}"
