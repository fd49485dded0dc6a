"""What the sums for batch and mid capacity have in common."""

from collections.abc import Callable, Container, Iterator

from msgspec import Struct

from koordlet.api.accounting import account
from koordlet.api.classes import Priority
from koordlet.api.names import BATCH_CPU, BATCH_MEMORY, CPU, MEMORY, MID_CPU, MID_MEMORY
from koordlet.api.quantity import show_bytes
from koordlet.api.reservations import reservation_uid, reserve_pod, unclaimed
from koordlet.model.cluster import Term
from koordlet.model.snapshot import Snapshot
from koordlet.model.usage import History, Series


class Resource(Struct, frozen=True):
    native: str
    batch: str
    mid: str
    series: Callable[[History], Series]
    show: Callable[[int], str]

    def mean(self, history: History | None, snapshot: Snapshot) -> int | None:
        value = self.series(history).mean(snapshot.now_s - snapshot.settings.colocation.window_s) if history else None
        return None if value is None else int(value)

    def system(self, snapshot: Snapshot, *, without: Container[Priority]) -> int:
        """What is used outside pods, but for host applications of these priorities; at least what is reserved."""
        settings, usage = snapshot.settings, snapshot.usage
        hosted = [
            usage.host_applications.get(a.name) for a in settings.spec.host_applications if a.priority not in without
        ]
        used = sum(self.mean(history, snapshot) or 0 for history in (usage.system, *hosted))
        return max(used, settings.reserved(snapshot.node, self.native))

    def reservations(self, snapshot: Snapshot, priorities: Container[Priority]) -> Iterator[Term]:
        """What each holds for pods that are yet to come. Those that came are charged as pods."""
        for reservation in snapshot.reservations:
            if account(reserve_pod(reservation)).priority in priorities:
                inside = (pod for pod in snapshot.pods if reservation_uid(pod.pod) == reservation.metadata.uid)
                left = unclaimed(reservation, (pod.account.total.requests for pod in inside))
                if amount := left.get(self.native, 0) + left.get(self.mid, 0):
                    yield Term(f"Reservation {reservation.metadata.name}", -amount)


RESOURCES = (
    Resource(CPU, BATCH_CPU, MID_CPU, lambda history: history.cpu_milli, "{}m".format),
    Resource(MEMORY, BATCH_MEMORY, MID_MEMORY, lambda history: history.memory_bytes, show_bytes),
)


class Sum(Struct, frozen=True):
    """An amount, as the terms that add up to it and in words."""

    terms: tuple[Term, ...]
    reason: str

    @property
    def amount(self) -> int:
        return sum(term.amount for term in self.terms)

    def changed_to(self, amount: int, why: str) -> "Sum":
        change = amount - self.amount
        return Sum((*self.terms, Term(why, change)), f"{self.reason}, {why}") if change else self

    def at_most(self, amount: int, why: str) -> "Sum":
        return self.changed_to(min(self.amount, amount), why)
