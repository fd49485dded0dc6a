"""What the sums for batch and mid capacity have in common."""

from collections.abc import Callable, Iterator
from fractions import Fraction

from msgspec import Struct

from koordlet.api.names import BATCH_CPU, BATCH_MEMORY, CPU, MEMORY, MID_CPU, MID_MEMORY
from koordlet.api.quantity import show_bytes
from koordlet.api.reservations import reservation_uid, unclaimed
from koordlet.features.pressure_guard.early_eviction import growth_bytes, lacks_a_safe_kill
from koordlet.features.pressure_guard.memory_reserve import reserve_bytes
from koordlet.model.cluster import Term
from koordlet.model.snapshot import Snapshot
from koordlet.model.usage import History, Series


class Resource(Struct, frozen=True):
    native: str
    batch: str
    mid: str
    series: Callable[[History], Series]
    show: Callable[[int], str]

    def used(self, history: History | None, snapshot: Snapshot) -> int | None:
        """Return the mean over the window; for memory, which cannot be throttled, at least the present use."""
        since_s = snapshot.now_s - snapshot.settings.colocation.window_s
        if history is None or (mean := self.series(history).mean(since_s)) is None:
            return None
        return int(max(mean, self.series(history).last(since_s) or 0) if self.native == MEMORY else mean)

    def system(self, snapshot: Snapshot) -> int:
        """Return what is used outside pods, and at least what is reserved."""
        settings, usage = snapshot.settings, snapshot.usage
        hosted = [usage.host_applications.get(each.name) for each in settings.spec.host_applications]
        used = sum(self.used(history, snapshot) or 0 for history in (usage.system, *hosted))
        return max(used, settings.reserved(snapshot.node, self.native))

    def reserve(self, snapshot: Snapshot) -> int:
        """Return what the guard keeps available. Pods that were placed on it would only be evicted."""
        if self.native != MEMORY or snapshot.settings.own.pressure_guard.enable is False:
            return 0
        return reserve_bytes(snapshot) + (growth_bytes(snapshot) if lacks_a_safe_kill(snapshot.kernel) else 0)

    def ratio(self, snapshot: Snapshot) -> Fraction:
        """Return how much of the batch resource a real millicore or byte is worth."""
        return Fraction(str(snapshot.settings.normalization_ratio)) if self.native == CPU else Fraction(1)

    def reservations(self, snapshot: Snapshot) -> Iterator[Term]:
        """Yield what each Reservation holds for pods that are yet to come. Those that came are charged as pods."""
        for reservation in snapshot.reservations:
            inside = (pod for pod in snapshot.pods if reservation_uid(pod.pod) == reservation.metadata.uid)
            if amount := unclaimed(reservation, (pod.account.total.requests for pod in inside)).get(self.native):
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

    def at_least(self, amount: int, why: str) -> "Sum":
        return self.changed_to(max(self.amount, amount), why)

    def at_most(self, amount: int, why: str) -> "Sum":
        return self.changed_to(min(self.amount, amount), why)
