"""One round of evictions: who may go, who is going already, and how many it takes."""

from collections.abc import Callable, Iterable, Mapping

from msgspec import Struct

from koordlet.api.names import STATIC_POD_MIRROR
from koordlet.api.notices import Notice
from koordlet.model.evictions import Eviction, Verdict
from koordlet.model.snapshot import PodView, Snapshot

SYSTEM_CRITICAL_PRIORITY = 2_000_000_000
RETRY_S = 10  # after a refusal, at least
_KILL_S = 2  # after the grace period, for the kubelet to kill the containers
_ANSWER_S = 3  # with no answer for longer, the API server counts as down
_FUTILE_SHARE = 0.02  # of the need: victims that free less in all are not worth their lost work


class Need(Struct, frozen=True):
    gate: str
    amount: int
    reason: str
    figures: Mapping[str, float]
    frees: Callable[[PodView], int | None]  # None for a pod without a fresh sample
    order: Iterable[PodView]
    show: Callable[[int], str]
    unit: str
    shortage: bool = True  # False if only requests are too high, which no lowered limit helps


def effective_priority(pod: PodView) -> int:
    return pod.pod.spec.priority or pod.account.priority.default_value


def by_priority(snapshot: Snapshot, threshold: int, size: Callable[[PodView], int | None]) -> list[PodView]:
    """The victims of the modes that go by priority, in their order."""

    def place(pod: PodView) -> tuple[int, ...]:
        terms, priority = pod.annotations.eviction, effective_priority(pod)
        return terms.rank, priority, priority if terms.sub_priority is None else terms.sub_priority, -(size(pod) or 0)

    pods = (pod for pod in snapshot.pods if pod.annotations.eviction.enabled and effective_priority(pod) <= threshold)
    return sorted(pods, key=place)


def batch_pods(snapshot: Snapshot, size: Callable[[PodView], float | None]) -> list[PodView]:
    """The victims of the other modes, in their order."""
    pods = (pod for pod in snapshot.pods if pod.account.batch)
    return sorted(pods, key=lambda pod: (pod.pod.spec.priority, -(size(pod) or 0)))


def last_eviction_s(snapshot: Snapshot, gates: Iterable[str], earlier_s: float) -> float:
    """From then on these gates rest. A refusal starts no rest."""
    done = (a for a in snapshot.attempts.values() if a.verdict in (Verdict.EVICTED, Verdict.REPORTED))
    return max([earlier_s, *(attempt.at_s for attempt in done if attempt.eviction.policy in gates)])


def _enough(victims: Iterable[tuple[PodView, int]], amount: int) -> list[tuple[PodView, int]]:
    """The first that free this amount together, or all."""
    taken = []
    for pod, freed in victims:
        if amount <= 0:
            break
        taken.append((pod, freed))
        amount -= freed
    return taken


def _unanswered(snapshot: Snapshot) -> bool:
    """A slow server may yet grant what it was asked, and would then take the stand-in too."""
    return any(attempt.verdict is Verdict.PENDING for attempt in snapshot.attempts.values())


def _sampled_a_departed_pod(snapshot: Snapshot) -> bool:
    """Between two samples, the node's figure still holds what a pod that has just gone used."""
    return not snapshot.usage.pods.keys() <= {pod.cgroup for pod in snapshot.pods}


class Round:
    """What one need has taken counts toward the next."""

    def __init__(self, snapshot: Snapshot, *, resting: bool) -> None:
        self._snapshot = snapshot
        self._resting = resting or _unanswered(snapshot) or _sampled_a_departed_pod(snapshot)
        self._grace_s = snapshot.settings.own.eviction_grace_period_seconds
        # One round may try only one pod, and retries must not keep it from ever reaching the last.
        every, refusals = snapshot.intervals, sum(bool(attempt.cause) for attempt in snapshot.attempts.values())
        self._retry_s = max(RETRY_S, 2 * refusals * max(every.collect_s, every.cpu_evict_s, every.memory_evict_s))
        self.evictions: list[Eviction] = []
        self.notices: list[Notice] = []
        self.unevictable: dict[str, PodView] = {}  # by cgroup: batch pods that are needed, but cannot be evicted

    def cover_all(self, needs: Iterable[Need | Notice]) -> None:
        """A mode that is misconfigured gives a notice in place of its need."""
        for need in needs:
            if isinstance(need, Notice):
                self.notices.append(need)
            else:
                self.cover(need)

    def cover(self, need: Need) -> None:
        snapshot = self._snapshot
        chosen = {eviction.pod for eviction in self.evictions}
        leaving = [pod for pod in snapshot.pods if pod.subject in chosen or self._leaving(pod)]
        left = need.amount - sum(need.frees(pod) or 0 for pod in leaving)
        if left <= 0:
            return
        passed = {pod.subject for pod in leaving}
        victims = [(pod, need.frees(pod) or 0) for pod in need.order if pod.subject not in passed]
        victims = [(pod, freed) for pod, freed in victims if freed > 0 and self._may_go(pod, need.gate)]
        if need.amount - left + sum(freed for _, freed in victims) < need.amount * _FUTILE_SHARE:
            message = f"{need.gate} is over its threshold, but evicting the pods that it may evict would not help"
            self.notices.append(Notice("EvictionCannotHelp", message))
            return

        taken = _enough([(pod, freed) for pod, freed in victims if not self._refused_lately(pod)], left)
        if not self._resting:
            self.evictions += [self._eviction(pod, need, freed) for pod, freed in taken]
        if not need.shortage:
            return
        if not self._api_down():
            # A retry will most likely be refused again.
            left -= sum(freed for pod, freed in taken if pod.subject not in snapshot.attempts)
            victims = [(pod, freed) for pod, freed in victims if pod.subject in snapshot.attempts]
        # Both usage modes answer the same shortage, so a later one that covers it leaves nothing to hold.
        blocked = _enough([(pod, freed) for pod, freed in victims if pod.account.batch], left)
        earlier = self.unevictable if left > 0 else {}
        self.unevictable = earlier | {pod.cgroup: pod for pod, _ in blocked if pod.cgroup}

    def _eviction(self, pod: PodView, need: Need, freed: int) -> Eviction:
        reason = (
            f"{need.reason}, so {need.show(need.amount)} must be freed; "
            f"this pod, of priority {pod.pod.spec.priority}, frees {need.show(freed)}"
        )
        grace_s = max(min(pod.pod.spec.termination_grace_period_seconds, self._grace_s), 1)
        figures = {**need.figures, f"need_{need.unit}": need.amount, f"freed_{need.unit}": freed}
        return Eviction(pod.subject, need.gate, reason, grace_s, figures)

    def _leaving(self, pod: PodView) -> bool:
        """A pod counts as freed only for as long as the grace period that the agent would give it."""
        snapshot, metadata = self._snapshot, pod.pod.metadata
        if attempt := snapshot.attempts.get(pod.subject):
            age_s = snapshot.now_s - attempt.at_s
            if attempt.verdict is Verdict.REPORTED or (attempt.verdict is Verdict.PENDING and age_s < _ANSWER_S):
                return True
            if attempt.verdict in (Verdict.EVICTED, Verdict.GONE):
                return age_s < attempt.eviction.grace_s + _KILL_S
        if metadata.deletion_timestamp is None:
            return False
        began_s = metadata.deletion_timestamp.timestamp() - metadata.deletion_grace_period_seconds
        return snapshot.wall_s < began_s + min(metadata.deletion_grace_period_seconds, self._grace_s) + _KILL_S

    def _may_go(self, pod: PodView, gate: str) -> bool:
        metadata, attempt = pod.pod.metadata, self._snapshot.attempts.get(pod.subject)
        # Evicting a pod that is terminating can only shorten its grace period.
        overdue = metadata.deletion_timestamp and metadata.deletion_grace_period_seconds <= self._grace_s
        return not (
            overdue
            or (attempt and attempt.verdict in (Verdict.EVICTED, Verdict.GONE))
            or STATIC_POD_MIRROR in metadata.annotations
            or any(owner.kind in ("DaemonSet", "Node") for owner in metadata.owner_references)
            or pod.pod.spec.priority >= SYSTEM_CRITICAL_PRIORITY
            or not pod.annotations.eviction.allows(gate)
        )

    def _refused_lately(self, pod: PodView) -> bool:
        attempt = self._snapshot.attempts.get(pod.subject)
        return attempt is not None and self._snapshot.now_s - attempt.at_s < self._retry_s

    def _api_down(self) -> bool:
        """By the latest attempt."""
        now_s, attempts = self._snapshot.now_s, self._snapshot.attempts.values()
        judged = [a for a in attempts if a.verdict is not Verdict.PENDING or now_s - a.at_s >= _ANSWER_S]
        latest = max(judged, key=lambda attempt: attempt.at_s, default=None)
        return bool(
            latest and latest.verdict in (Verdict.FAILED, Verdict.PENDING) and now_s - latest.at_s < 3 * RETRY_S
        )
