"""What the file holds that `koordlet requests` and `koordlet fit` are given."""

from msgspec import Struct, field

from koordlet.profiles.preview import Objects
from koordlet.queues.defaulting import RuntimeClass
from koordlet.queues.objects import kueue
from koordlet.queues.pod_sets import PlannedPodSet


class SubmittedObject(Struct, frozen=True):
    """An object that stands for pods. A Workload's pod sets depend on the cluster's flavors, and are made later."""

    title: str
    namespace: str
    queue: str  # its Kueue LocalQueue
    pod_sets: tuple[PlannedPodSet, ...] = ()
    workload: kueue.Workload | None = None
    final: bool = False  # no defaults apply: the pod exists already, or is a Reservation's
    stored: bool = False  # it is a pod that has passed every webhook
    placed: bool = False  # it has its room on a node already
    application: str | None = None  # the YuniKorn gang whose task groups are its pod sets


class Submission(Struct):
    objects: list[SubmittedObject] = []
    for_admission: Objects = field(default_factory=Objects)
    runtime_classes: list[RuntimeClass] = []
    flavors: dict[str, kueue.ResourceFlavor] = {}
    warnings: list[str] = []
    left_out: list[str] = []  # pods that are not counted, so that `fit` cannot say yes

    def name_of(self, obj: SubmittedObject, pod_set: str) -> str:
        """Name a pod set. Most are called `main`, so among several objects each has its object in front."""
        return pod_set if len(self.objects) == 1 else f"{obj.title}/{pod_set}"
