"""Koordinator's Reservations: room on a node that is held for pods to come, and counted once with those that came."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from msgspec import field
from msgspec.structs import replace

from koordlet.api import objects
from koordlet.api.accounting import pod_requests
from koordlet.api.errors import InputError
from koordlet.api.objects import Amounts, Container, Metadata, Pod, PodSpec, Present, Resources, Wire, decode_json
from koordlet.api.selectors import LabelSelector

GROUP = "scheduling.koordinator.sh"
ALLOCATED = f"{GROUP}/reservation-allocated"  # on a pod that the scheduler has put in a Reservation
AFFINITY = f"{GROUP}/reservation-affinity"
POD_SLOTS = "pods"


class Reference(objects.OwnerReference, frozen=True):
    """A reference to an object, in which an empty field matches anything."""

    namespace: str = ""

    def matches(self, namespace: str, name: str, uid: str) -> bool:
        return self.namespace in ("", namespace) and self.name in ("", name) and self.uid in ("", uid)


class Owner(Wire, frozen=True):
    object: Reference = Reference()
    controller: Reference | None = None
    label_selector: LabelSelector = LabelSelector()

    def matches(self, pod: Metadata) -> bool:
        wanted = self.controller
        controlled = wanted is None or any(
            wanted.kind in ("", each.kind) and wanted.matches(pod.namespace, each.name, each.uid)
            for each in pod.owner_references
        )
        named = self.object.matches(pod.namespace, pod.name, pod.uid)
        return controlled and named and self.label_selector.matches(pod.labels)


class _TemplateMetadata(Wire, frozen=True):
    namespace: str = ""
    labels: Mapping[str, str] = {}


class _Template(Wire, frozen=True):
    metadata: _TemplateMetadata = _TemplateMetadata()
    spec: PodSpec = PodSpec(())


class ReservationSpec(Wire, frozen=True):
    template: _Template = _Template()
    owners: tuple[Owner, ...] = ()
    allocate_once: bool = True
    allocate_policy: str = ""  # under Restricted, an owner cannot top up a reserved resource from the node
    unschedulable: bool = False
    taints: tuple[Present, ...] = ()


class ReservationStatus(Wire, frozen=True):
    phase: str = "Pending"
    node_name: str = ""
    allocatable: Amounts = field(default_factory=Amounts)


class Reservation(Wire, frozen=True):
    metadata: Metadata
    spec: ReservationSpec = ReservationSpec()
    status: ReservationStatus = field(default_factory=ReservationStatus)

    @property
    def active(self) -> bool:
        """Return whether it occupies its node. A Waiting one claims room that running pods have yet to leave."""
        return bool(self.status.node_name) and self.status.phase in ("Available", "Waiting")

    def is_open_to(self, pod: Metadata) -> bool:
        spec = self.spec
        is_open = self.status.phase == "Available" and not (spec.unschedulable or spec.taints)
        return is_open and any(owner.matches(pod) for owner in spec.owners)


def reserve_pod(reservation: Reservation) -> Pod:
    """Build the pod that a Reservation counts as. No API server sees it, so its requests do not default to limits."""
    own, template = reservation.metadata, reservation.spec.template
    spec = template.spec
    metadata = Metadata(
        own.uid, template.metadata.namespace or "default", own.uid, {**template.metadata.labels, **own.labels}
    )
    unlimited = replace(
        spec,
        containers=tuple(map(_without_limits, spec.containers)),
        init_containers=tuple(map(_without_limits, spec.init_containers)),
        resources=Resources(spec.resources.requests),
    )
    granted = reservation.status.allocatable if reservation.status.phase == "Available" else {}
    whole = Container("reserved", Resources(Amounts(pod_requests(Pod(metadata, unlimited)) | granted)))
    return Pod(metadata, PodSpec((whole,), node_name=reservation.status.node_name, priority=spec.priority))


def unclaimed(reservation: Reservation, owners: Iterable[Mapping[str, int]]) -> Amounts:
    """Return what a Reservation holds beyond the requests of its pods. The first of them takes its pod slot."""
    left = Amounts(pod_requests(reserve_pod(reservation)) | {POD_SLOTS: 1})
    for requests in owners:
        left = Amounts({name: max(amount - requests.get(name, 0), 0) for name, amount in left.items()} | {POD_SLOTS: 0})
    return left


def reservation_uid(pod: Pod) -> str:
    """Return the UID of the pod's Reservation, if any. Its author can forge it: match it only on the pod's node."""
    if text := pod.metadata.annotations.get(ALLOCATED):
        with suppress(InputError):
            return decode_json(text.encode(errors="replace"), Reference).uid
    return ""


def _without_limits(container: Container) -> Container:
    return replace(container, resources=Resources(container.resources.requests))
