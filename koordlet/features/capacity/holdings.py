"""What pods hold of the batch and mid resources. No offer is lower: a restarting kubelet would stop some of them."""

from collections import Counter
from collections.abc import Iterable, Mapping

from koordlet.api.accounting import pod_requests
from koordlet.api.holdings import is_leaving
from koordlet.api.names import RECLAIMED_RESOURCES
from koordlet.api.notices import Subject
from koordlet.api.objects import Node, Pod
from koordlet.model.cluster import ExtendedResources, Term
from koordlet.model.evictions import Attempt, Verdict
from koordlet.model.published import is_ours, recorded_offer
from koordlet.model.snapshot import Snapshot

_RUNS_ON = (Verdict.REFUSED, Verdict.FAILED)


def held_by(pods: Iterable[Pod], attempts: Mapping[Subject, Attempt]) -> Counter[str]:
    """Sum pods' requests. A pod counts from its binding, before the kubelet admits it, until it is leaving."""
    return _held(((pod, pod_requests(pod)) for pod in pods), attempts)


def held_in(snapshot: Snapshot) -> Counter[str]:
    return _held(((pod.pod, pod.account.total.requests) for pod in snapshot.pods), snapshot.attempts)


def frozen_offer(
    node: Node, held: Mapping[str, int], cause: str, last: ExtendedResources | None = None
) -> ExtendedResources | None:
    """Return an offer with no room for one more pod, or None if there is no last offer and the Node's is not ours."""
    if last and not last.amounts:
        return last
    if last is None and not is_ours(node):
        return None
    offered = last.amounts if last else node.status.allocatable
    amounts = {name: held.get(name, 0) for name in RECLAIMED_RESOURCES if name in offered or name in held}
    # The formula's last result stays on the Node, so that the next agent can go back to it at once.
    return _holding(amounts, cause, last.before_third_parties if last else recorded_offer(node))


def withdrawal(node: Node, held: Mapping[str, int], cause: str) -> ExtendedResources:
    """Return an offer from which each resource goes with the last pod that holds some of it."""
    return _holding(held, cause, {}) if is_ours(node) else ExtendedResources()


def _held(pods: Iterable[tuple[Pod, Mapping[str, int]]], attempts: Mapping[Subject, Attempt]) -> Counter[str]:
    held: Counter[str] = Counter()
    for pod, requests in pods:
        amounts = {name: requests[name] for name in RECLAIMED_RESOURCES if requests.get(name)}
        if amounts and not _is_leaving(pod, attempts):
            held.update(amounts)
    return held


def _is_leaving(pod: Pod, attempts: Mapping[Subject, Attempt]) -> bool:
    attempt = attempts.get(Subject.of("Pod", pod.metadata))
    chosen = attempt is not None and attempt.verdict not in _RUNS_ON
    return chosen or is_leaving(pod)


def _holding(amounts: Mapping[str, int], cause: str, recorded: Mapping[str, int]) -> ExtendedResources:
    label = f"only what pods hold, as {cause}"
    terms = {name: (Term(label, amount),) for name, amount in amounts.items()}
    return ExtendedResources(dict(amounts), recorded, dict.fromkeys(amounts, label), terms=dict(terms))
