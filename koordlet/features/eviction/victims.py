"""One round of evictions: who may go, who is going already, and how many it takes."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from msgspec import Struct

from koordlet.api.notices import Notice, Reason, Subject
from koordlet.api.quantity import show_bytes
from koordlet.features.eviction.candidates import EvictionCandidates
from koordlet.features.eviction.least_work import Turn, broken_gangs, least_work_first
from koordlet.model.evictions import ANSWER_S, Attempt, Eviction, Verdict
from koordlet.model.snapshot import PodView, Snapshot

RETRY_S = 10  # after a refusal, at least
LAST_HOPE_RETRY_S = 30  # and at most, if no other pod can go in its place
MAX_ERRORS = 10  # after so many that may be its own, a pod makes way for the next
_MAX_GRACE_S = 3600
_MAX_UNCUT_GRACE_S = 10  # the kubelet does not shorten a grace period that has begun; only a kill does
_KILL_S = 2  # after the grace period, for the kubelet to kill the containers
_RESUME_S = 10  # for so long, an eviction that did not get through is still part of its round
FUTILE_SHARE = 0.02  # of the need: victims that free less in all are not worth their lost work


def show(amount: int, unit: str) -> str:
    return show_bytes(amount) if unit == "bytes" else f"{amount}m"


class Need(Struct, frozen=True):
    candidates: EvictionCandidates
    amount: int
    reason: str
    figures: Mapping[str, float]
    unit: str = "bytes"  # or "millicores"
    shortage: bool = True  # False if only requests are too high, which no lowered limit helps
    unkillable: Callable[[PodView], bool] = lambda _: False  # its memory could not be had in a hurry

    def freed_by(self, pods: Iterable[PodView]) -> int:
        return sum(self.candidates.frees(pod) or 0 for pod in pods)


def last_eviction_s(snapshot: Snapshot, gates: Iterable[str], earlier_s: float) -> float:
    """Return when these gates last evicted a pod, which starts their cooldown. A refusal starts none."""
    done = (a for a in snapshot.attempts.values() if a.verdict in (Verdict.EVICTED, Verdict.REPORTED))
    return max([earlier_s, *(attempt.at_s for attempt in done if attempt.eviction.policy in gates)])


def _enough(turns: Iterable[Turn], need: Need, amount: int) -> list[Turn]:
    """Return the first victims that free this amount together, or all of them."""
    taken = []
    for turn in turns:
        if amount <= 0:
            break
        taken.append(turn)
        amount -= need.freed_by([turn.pod])
    return taken


def _unanswered(snapshot: Snapshot) -> bool:
    """Return whether an eviction is pending. A slow server may yet grant it, and would take a second pod too."""
    return any(attempt.verdict is Verdict.PENDING for attempt in snapshot.attempts.values())


def _api_down(snapshot: Snapshot) -> bool:
    """Return whether the API server is down, by the latest request that it has answered or should have."""
    now_s, sent = snapshot.now_s, (attempt for attempt in snapshot.attempts.values() if attempt.sent)
    judged = (attempt for attempt in sent if attempt.verdict is not Verdict.PENDING or attempt.overdue(now_s))
    latest = max(judged, key=lambda attempt: attempt.at_s, default=None)
    down = (Verdict.FAILED, Verdict.PENDING)
    return latest is not None and latest.verdict in down and now_s - latest.at_s < 3 * RETRY_S


def _was_turned_down(attempt: Attempt) -> bool:
    """Return whether another pod may fare better. An outage says nothing of a pod, so it keeps its place."""
    return attempt.verdict is Verdict.REFUSED or (attempt.verdict is Verdict.FAILED and attempt.errors >= MAX_ERRORS)


def sampled_a_departed_pod(snapshot: Snapshot) -> bool:
    """Return whether the node's latest sample still includes a pod that has just gone."""
    return not snapshot.usage.pods.keys() <= {pod.cgroup for pod in snapshot.pods}


class Round:
    """One round of evictions, in which what one need has taken counts toward the next."""

    def __init__(self, snapshot: Snapshot, *, resting: bool) -> None:
        self._snapshot = snapshot
        self._resting = resting or _unanswered(snapshot)
        self._stale = sampled_a_departed_pod(snapshot)
        self._api_down = _api_down(snapshot)
        self._asked_grace_s = snapshot.settings.own.eviction_grace_period_seconds
        self._grace_s = self._asked_grace_s or _MAX_GRACE_S
        # One round may try only one pod, and retries must not keep it from ever reaching the last.
        every, refusals = snapshot.intervals, sum(map(_was_turned_down, snapshot.attempts.values()))
        self._retry_s = max(RETRY_S, 2 * refusals * max(every.collect_s, every.cpu_evict_s, every.memory_evict_s))
        self.killed: set[Subject] = set()  # by the last resort: what they hold counts as freed
        self.evictions: list[Eviction] = []
        self.notices: list[Notice] = []
        self.unevictable: dict[str, PodView] = {}  # by cgroup: batch pods that are needed, but cannot be evicted

    def cover_all(self, needs: Iterable[Need | Notice]) -> None:
        """Cover each need. A mode that is misconfigured gives a notice in place of its need."""
        for need in needs:
            if isinstance(need, Notice):
                self.notices.append(need)
            else:
                self.cover(need)

    def cover(self, need: Need) -> None:
        snapshot, candidates = self._snapshot, need.candidates
        chosen = self.killed.union(eviction.pod for eviction in self.evictions)
        left = need.amount - need.freed_by(pod for pod in snapshot.pods if pod.subject in chosen or self._leaving(pod))
        if left <= 0:
            return
        victims = [pod for pod in snapshot.pods if pod.subject not in chosen and not self._spared(pod, candidates)]
        if need.amount - left + need.freed_by(victims) < need.amount * FUTILE_SHARE:
            message = f"{candidates.gate} is over its threshold, but evicting the pods that it may evict would not help"
            self.notices.append(Notice(Reason.EVICTION_CANNOT_HELP, message, severity="warning"))
            return

        taken = _enough(self.turns(candidates, [pod for pod in victims if not self._refused_lately(pod)]), need, left)
        if (uncovered := left - need.freed_by(turn.pod for turn in taken)) > 0:
            last_hopes = [pod for pod in victims if self._refused_lately(pod) and self._is_last_hope_due(pod)]
            taken += _enough(self.turns(candidates, last_hopes), need, uncovered)
        if need.shortage:
            self._hold(need, victims, [turn.pod for turn in taken], left)
        if self._resting:
            taken = _enough(self.turns(candidates, list(filter(self._unfinished, victims))), need, left)
        if not self._stale:
            self.evictions += [self._eviction(turn, need) for turn in taken]

    def turns(self, candidates: EvictionCandidates, victims: Iterable[PodView]) -> Iterator[Turn]:
        """Return the victims in the order of eviction."""
        broken = broken_gangs(self._snapshot) | {eviction.gang for eviction in self.evictions}
        return least_work_first(self._snapshot, candidates.ranks(victims), broken, by_requests=candidates.by_requests)

    def skip_reason(self, pod: PodView, candidates: EvictionCandidates) -> str:
        """Return why this round skips the pod, or "" if it does not."""
        lately = "its eviction was refused or failed a moment ago, and will be tried again"
        return self._spared(pod, candidates) or (lately if self._refused_lately(pod) else "")

    def _hold(self, need: Need, victims: list[PodView], taken: list[PodView], left: int) -> None:
        """Note the batch and mid pods that are needed, but cannot be evicted."""
        if not self._api_down:
            # A retry will most likely be refused again. One that only our own queue held up has not been tried.
            tried = {pod for pod, attempt in self._snapshot.attempts.items() if attempt.sent}
            left -= need.freed_by(pod for pod in taken if pod.subject not in tried)
            victims = [pod for pod in victims if pod.subject in tried]
        # Both usage modes answer the same shortage, so a later one that covers it leaves nothing to hold.
        blocked = _enough(self.turns(need.candidates, [pod for pod in victims if not pod.account.service]), need, left)
        earlier = self.unevictable if left > 0 else {}
        self.unevictable = earlier | {turn.pod.cgroup: turn.pod for turn in blocked if turn.pod.cgroup}

    def _eviction(self, turn: Turn, need: Need) -> Eviction:
        spec, freed = turn.pod.pod.spec, need.freed_by([turn.pod])
        reason = (
            f"{need.reason}, so {show(need.amount, need.unit)} must be freed; "
            f"this pod, of priority {spec.priority}, frees {show(freed, need.unit)}{turn.rule and '; '}{turn.rule}"
        )
        uncut = need.unkillable(turn.pod) and not self._asked_grace_s
        grace_s = max(min(spec.termination_grace_period_seconds, _MAX_UNCUT_GRACE_S if uncut else self._grace_s), 1)
        figures = {**need.figures, f"need_{need.unit}": need.amount, f"freed_{need.unit}": freed}
        return Eviction(turn.pod.subject, need.candidates.gate, reason, grace_s, figures, turn.breaks)

    def _leaving(self, pod: PodView) -> bool:
        """Return whether a pod counts as freed, which lasts only for the grace period that the agent would give."""
        snapshot, metadata = self._snapshot, pod.pod.metadata
        if attempt := snapshot.attempts.get(pod.subject):
            age_s = snapshot.now_s - attempt.at_s
            hopeful = age_s < ANSWER_S and (attempt.sent or not self._api_down)
            if attempt.verdict is Verdict.REPORTED or (attempt.verdict is Verdict.PENDING and hopeful):
                return True
            if attempt.verdict in (Verdict.EVICTED, Verdict.GONE):
                return age_s < attempt.eviction.grace_s + _KILL_S
        if metadata.deletion_timestamp is None:
            return False
        began_s = metadata.deletion_timestamp.timestamp() - metadata.deletion_grace_period_seconds
        return snapshot.wall_s < began_s + min(metadata.deletion_grace_period_seconds, self._grace_s) + _KILL_S

    def _spared(self, pod: PodView, candidates: EvictionCandidates) -> str:
        metadata, attempt = pod.pod.metadata, self._snapshot.attempts.get(pod.subject)
        # Evicting a pod that is terminating can only shorten its grace period.
        overdue = metadata.deletion_timestamp and metadata.deletion_grace_period_seconds <= self._grace_s
        going = overdue or self._leaving(pod) or (attempt and attempt.verdict in (Verdict.EVICTED, Verdict.GONE))
        return candidates.exemption(pod) or ("it is on its way out already" if going else "")

    def _refused_lately(self, pod: PodView) -> bool:
        attempt = self._snapshot.attempts.get(pod.subject)
        return bool(attempt and _was_turned_down(attempt) and self._snapshot.now_s - attempt.at_s < self._retry_s)

    def _is_last_hope_due(self, pod: PodView) -> bool:
        attempt = self._snapshot.attempts[pod.subject]
        return attempt.verdict is Verdict.FAILED or self._snapshot.now_s - attempt.at_s >= LAST_HOPE_RETRY_S

    def _unfinished(self, pod: PodView) -> bool:
        """Return whether an earlier round chose the pod and did not get through. Asking again needs no rest."""
        now_s, attempt = self._snapshot.now_s, self._snapshot.attempts.get(pod.subject)
        if attempt is None or _was_turned_down(attempt):
            return False
        age_s = now_s - attempt.at_s
        if attempt.verdict is Verdict.PENDING:
            return age_s >= ANSWER_S
        return attempt.verdict is Verdict.FAILED and age_s < _RESUME_S
