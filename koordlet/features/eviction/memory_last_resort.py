"""Memory limits that protect services whatever the kubelet and the API server do.

A batch pod that cannot be evicted is held at its size, so that the OOM killer takes it and not a service. When memory
is about to run out, a limit that it cannot fit in kills it. It is evicted too, so that a Job sees a disruption.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from cgroups.knobs import MEMORY_MAX
from koordlet.api.notices import Subject
from koordlet.api.quantity import show_bytes
from koordlet.features.eviction.candidates import EvictionCandidates
from koordlet.features.eviction.least_work import Turn
from koordlet.features.eviction.victims import FUTILE_SHARE, Round, sampled_a_departed_pod
from koordlet.features.pressure_guard.memory_reserve import CRITICAL_SHARE, reserve_bytes
from koordlet.model.evictions import Eviction, Verdict
from koordlet.model.outcome import MergeOp, Target
from koordlet.model.snapshot import PodView, Snapshot

# For so long, what a killed pod still holds counts as freed. Only the kubelet can free a tmpfs, and it may not.
FREEING_S = 10
DYING_S = 3  # from the OOM killer's choice until its victim is seen to shrink
_LEFT_OF_A_VICTIM = 0.9
MIN_LIMIT_BYTES = 16 * 2**20  # the sandbox must still fit
_SLACK = 1.02  # so that a pod that merely holds its memory lives on


class Kill(Struct, frozen=True):
    eviction: Eviction
    at_s: float
    limit: Target | None = None
    answered: bool = False  # the API server has answered
    may_regrow: bool = False  # nothing of ours keeps its containers from starting again


class LastResort(Struct, frozen=True):
    kills: Mapping[Subject, Kill] = {}
    sampled_s: float = 0
    # What each pod would free, by the latest sample and by the one before it.
    frees: Mapping[Subject, int] = {}
    freed_before: Mapping[Subject, int] = {}

    @property
    def limits(self) -> tuple[Target, ...]:
        return tuple(kill.limit for kill in self.kills.values() if kill.limit)

    def evictions(self, snapshot: Snapshot) -> list[Eviction]:
        """Return the evictions to request, again and again until the API server answers."""
        attempts, now_s = snapshot.attempts.items(), snapshot.now_s
        pending = {pod for pod, each in attempts if each.verdict is Verdict.PENDING and not each.overdue(now_s)}
        return [kill.eviction for pod, kill in self.kills.items() if not kill.answered and pod not in pending]

    def freeing(self, snapshot: Snapshot) -> set[Subject]:
        """Return the pods whose memory counts as freed. In a dry run it always does, so that no other is named."""
        previewed = {pod for pod, attempt in snapshot.attempts.items() if attempt.verdict is Verdict.REPORTED}
        return {pod for pod, kill in self.kills.items() if snapshot.now_s - kill.at_s < FREEING_S or pod in previewed}

    def released(self) -> "LastResort":
        """Return the state for when the shortage is over."""
        unanswered = ((pod, kill) for pod, kill in self.kills.items() if not kill.answered)
        return replace(self, kills={pod: replace(kill, limit=None, may_regrow=True) for pod, kill in unanswered})


def lowered_limits(
    snapshot: Snapshot, unevictable: Mapping[str, PodView], earlier: Mapping[str, Target]
) -> dict[str, Target]:
    """Return limits by pod cgroup. Each pod is held at the size that it had when its limit was first needed."""
    alive = {pod.cgroup for pod in snapshot.pods}
    limits = {cgroup: target for cgroup, target in earlier.items() if cgroup in alive}
    for cgroup in unevictable.keys() - limits.keys():
        if charged := snapshot.usage.charged_bytes.get(cgroup):
            reason = f"memory is short and the pod cannot be evicted, so it is held at its {show_bytes(charged)}"
            limit_bytes = max(int(charged * _SLACK), MIN_LIMIT_BYTES)
            limits[cgroup] = Target(cgroup, MEMORY_MAX, limit_bytes, reason, MergeOp.CAP)
    return limits


def last_resort(
    snapshot: Snapshot,
    earlier: LastResort,
    candidates: EvictionCandidates,
    victims: Iterable[PodView],
    available_bytes: int,
    at_our_limit: Collection[str],
) -> LastResort:
    """Kill pods if memory is critical. The kernel may have killed those in `at_our_limit` for a limit of ours."""
    pods = [pod for pod in victims if pod.cgroup]
    state = earlier
    if snapshot.usage.sampled_s != state.sampled_s:
        frees = {pod.subject: candidates.frees(pod) or 0 for pod in pods}
        state = LastResort(state.kills, snapshot.usage.sampled_s, frees, state.frees)
    # During an outage, the kubelet removes a dead pod's cgroup long before the API server can be reached.
    present = {pod.subject for pod in snapshot.pods} if state.kills or snapshot.attempts else set()
    kills = {pod: _answered(snapshot, kill) for pod, kill in state.kills.items() if pod in present}

    for subject, attempt in snapshot.attempts.items():  # the killer process asks for its victims' evictions itself
        unsettled = attempt.verdict is Verdict.FAILED or snapshot.now_s - attempt.at_s < DYING_S
        ours = attempt.eviction.killed and attempt.eviction.policy == candidates.gate
        if ours and unsettled and subject in present and subject not in kills:
            kills[subject] = _answered(snapshot, Kill(attempt.eviction, attempt.at_s, may_regrow=True))

    for pod in pods if snapshot.now_s - snapshot.usage.oom_killed_s < DYING_S else ():
        before, now = state.freed_before.get(pod.subject, 0), candidates.frees(pod)
        shrank = now is not None and now < before * _LEFT_OF_A_VICTIM
        if shrank and pod.cgroup in at_our_limit and pod.subject not in kills:
            reason = f"it lost {show_bytes(before - (now or 0))} to the OOM killer, for a limit that is not its own"
            eviction = Eviction(pod.subject, candidates.gate, reason, 1, killed=True, only_mark=True)
            kills[pod.subject] = Kill(eviction, snapshot.now_s, may_regrow=True)

    state = replace(state, kills=kills)
    critical = available_bytes < reserve_bytes(snapshot) * CRITICAL_SHARE
    if critical and not (snapshot.settings.paused or sampled_a_departed_pod(snapshot)):
        state = replace(state, kills=kills | dict(_kill_enough(snapshot, state, candidates, pods, available_bytes)))
    return state


def _answered(snapshot: Snapshot, kill: Kill) -> Kill:
    attempt = snapshot.attempts.get(kill.eviction.pod)
    final = attempt is not None and attempt.verdict not in (Verdict.PENDING, Verdict.FAILED)
    answered = final and attempt and attempt.eviction == kill.eviction
    return replace(kill, answered=True) if answered else kill


def _kill_enough(
    snapshot: Snapshot, state: LastResort, candidates: EvictionCandidates, pods: list[PodView], available_bytes: int
) -> Iterator[tuple[Subject, Kill]]:
    reserve = reserve_bytes(snapshot)
    need = lacking = reserve - available_bytes
    freeing = state.freeing(snapshot)
    # The node is sampled just before its pods, so its usage may still hold what a pod has since lost.
    lacking -= sum(max(state.frees.get(pod, 0), state.freed_before.get(pod, 0)) for pod in freeing)

    def may_go(pod: PodView) -> bool:
        kill = state.kills.get(pod.subject)
        return bool(candidates.frees(pod)) and pod.subject not in freeing and (kill is None or kill.may_regrow)

    turns = killing_order(snapshot, candidates, filter(may_go, pods))
    if sum(candidates.frees(turn.pod) or 0 for turn in turns) < need * FUTILE_SHARE:
        return
    cause = f"only {show_bytes(available_bytes)} of memory is available (reserve {show_bytes(reserve)})"
    for turn in turns:
        if lacking <= 0:
            return
        pod = turn.pod
        lacking -= candidates.frees(pod) or 0
        eviction = kill_eviction(candidates, turn, cause, {"available_bytes": available_bytes, "need_bytes": need})
        # v1 refuses a limit that reclaim cannot reach.
        killable = snapshot.kernel.v2 and eviction.killed
        limit = Target(pod.cgroup or "", MEMORY_MAX, MIN_LIMIT_BYTES, eviction.reason, MergeOp.CAP)
        yield pod.subject, Kill(eviction, snapshot.now_s, limit if killable else None)


def kill_ahead(
    snapshot: Snapshot, state: LastResort, candidates: EvictionCandidates, pods: Iterable[PodView], cause: str
) -> LastResort:
    """Kill pods that must go before a shortage, and that no eviction removes in time."""
    turns = killing_order(snapshot, candidates, pods)
    kills = {turn.pod.subject: Kill(kill_eviction(candidates, turn, cause, {}), snapshot.now_s) for turn in turns}
    return replace(state, kills={**state.kills, **kills})


def killing_order(snapshot: Snapshot, candidates: EvictionCandidates, pods: Iterable[PodView]) -> list[Turn]:
    def reluctance(turn: Turn) -> tuple[bool, bool, bool]:
        attempt = snapshot.attempts.get(turn.pod.subject)
        verdict = attempt.verdict if attempt else None
        leaving = turn.pod.pod.metadata.deletion_timestamp or verdict in (Verdict.EVICTED, Verdict.PENDING)
        return not leaving, not turn.pod.annotations.eviction.allows(candidates.gate), verdict is Verdict.REFUSED

    return sorted(Round(snapshot, resting=True).turns(candidates, pods), key=reluctance)


def kill_eviction(candidates: EvictionCandidates, turn: Turn, cause: str, figures: Mapping[str, float]) -> Eviction:
    pod, frees = turn.pod, candidates.frees(turn.pod) or 0
    reason = (
        f"{cause}, so there is no time for a grace period; this pod, of priority {pod.pod.spec.priority}, "
        f"frees {show_bytes(frees)}{turn.rule and '; '}{turn.rule}"
    )
    killed, opted_out = not pod.account.service, not pod.annotations.eviction.allows(candidates.gate)
    figures = {**figures, "freed_bytes": frees}
    # With a grace period of 0, the API server would drop the pod without waiting for its containers.
    return Eviction(pod.subject, candidates.gate, reason, 1, figures, turn.breaks, killed, opted_out)
