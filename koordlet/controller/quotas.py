"""Counts batch and mid resources in ResourceQuotas.

Every replica adds a pod to `status.used` before admitting it, and the object's version keeps two from taking the same
room. An annotation lists the pods that were added, so that the leader's recount keeps them until its watch shows them.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from koordlet.api import kinds
from koordlet.api.accounting import every_container
from koordlet.api.errors import InputError
from koordlet.api.objects import decode_json
from koordlet.api.quantity import show_bytes, spelt_amount
from koordlet.api.quotas import Claim, ResourceQuota, ScopedPod, scopes_of
from koordlet.api.trimming import only
from koordlet.controller.cluster_pods import Borrower
from koordlet.controller.leader import Write
from koordlet.kube.client import Client

ADMITTED = "koordlet.koordinator.sh/admitted"
KEPT_S = 30  # a pod that has not appeared by then was refused by something else
MAX_ADMITTED = 500  # they must fit into the annotation

Admitted = dict[str, Mapping[str, int]]  # by a pod's UID


class BusyError(Exception):
    """The pod cannot be counted now, but may be in a moment."""


def if_capping(quota: ResourceQuota) -> ResourceQuota | None:
    metadata = replace(quota.metadata, labels={}, annotations=only(quota.metadata.annotations, (ADMITTED,)))
    return replace(quota, metadata=metadata) if quota.caps else None


def must_specify(pod: ScopedPod, quotas: Iterable[ResourceQuota]) -> str:
    """Return a refusal if a quota counts a limit that a container leaves out, which would otherwise count as 0."""
    resources = (each.resources for each in every_container(pod))
    missing = {f"limits.{name}" for each in resources for name in each.requests if not each.limits.get(name)}
    for quota in quotas:
        if (keys := sorted(missing & quota.caps.keys())) and quota.spec.covers(scopes_of(pod)):
            return f"failed quota: {quota.metadata.name}: must specify {','.join(keys)}"
    return ""


def charge(client: Client, quotas: Sequence[ResourceQuota], claims: Sequence[tuple[Claim, bool]]) -> list[str]:
    """Add the pods that fit, but for dry runs, and return why each is refused. It may be repeated after an error."""
    books = [(quota, Counter(quota.status.used), _admitted(quota)) for quota in quotas]
    refusals = []
    for claim, dry_run in claims:
        due = [(*book, amounts) for book in books if claim.uid not in book[2] and (amounts := claim.against(book[0]))]
        refusals.append(next(filter(None, (_refusal(*each) for each in due)), ""))
        for _, used, admitted, amounts in () if refusals[-1] or dry_run else due:
            used.update(amounts)
            admitted[claim.uid] = amounts
    for quota, used, admitted in books:
        if admitted != _admitted(quota):
            _write(client, quota, {key: used[key] for key in quota.caps if key in used}, admitted)
    return refusals


class Recount:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._first_seen_s: dict[str, float] = {}

    def writes(self, quotas: Collection[ResourceQuota], pods: Iterable[object], now_s: float) -> Iterator[Write]:
        claims: defaultdict[str, list[Claim]] = defaultdict(list)
        for pod in pods if quotas else ():
            if isinstance(pod, Borrower):
                claims[pod.namespace].append(pod.claim)
        ledgers = [(quota, _admitted(quota)) for quota in quotas]
        self._first_seen_s = {uid: self._first_seen_s.get(uid, now_s) for _, each in ledgers for uid in each}
        for quota, admitted in ledgers:
            seen = {claim.uid: claim.against(quota) for claim in claims[quota.metadata.namespace]}
            awaited = {u: n for u, n in admitted.items() if u not in seen and now_s - self._first_seen_s[u] < KEPT_S}
            used = {key: sum(each.get(key, 0) for each in (*seen.values(), *awaited.values())) for key in quota.caps}
            if awaited != admitted or not used.items() <= quota.status.used.items():
                name = f"ResourceQuota {quota.metadata.namespace}/{quota.metadata.name}"
                yield name, partial(_write, self._client, quota, used, awaited)


def _refusal(quota: ResourceQuota, used: Counter[str], admitted: Admitted, amounts: Mapping[str, int]) -> str:
    """Use the words of Kubernetes' own refusal, which people and programs look for."""
    name = quota.metadata.name
    if unknown := sorted(amounts.keys() - used.keys()):
        raise BusyError(f"status unknown for quota: {name}, resources: {','.join(unknown)}")
    if len(admitted) >= MAX_ADMITTED:
        raise BusyError(f"quota {name} awaits {MAX_ADMITTED} pods that were admitted, and are yet to appear")
    if not (over := sorted(key for key, amount in amounts.items() if used[key] + amount > quota.spec.hard[key])):
        return ""
    parts = {"requested": amounts, "used": used, "limited": quota.spec.hard}
    shown = (f"{what}: {','.join(f'{key}={_shown(key, each[key])}' for key in over)}" for what, each in parts.items())
    return f"exceeded quota: {name}, {', '.join(shown)}"


def _shown(key: str, amount: int) -> str:
    return show_bytes(amount) if key.endswith("memory") else str(amount)


def _admitted(quota: ResourceQuota) -> Admitted:
    with suppress(InputError):
        return decode_json(quota.metadata.annotations.get(ADMITTED, "{}").encode(errors="replace"), Admitted)
    return {}


def _write(client: Client, quota: ResourceQuota, used: Mapping[str, int], admitted: Admitted) -> None:
    annotations = {ADMITTED: msgspec.json.encode(admitted).decode() if admitted else None}
    patch = {
        "metadata": {"resourceVersion": quota.metadata.resource_version, "annotations": annotations},
        "status": {"used": {key: spelt_amount(key, amount) for key, amount in used.items()}},
    }
    client.send(
        "patch", kinds.QUOTA.path(quota.metadata.name, "status", namespace=quota.metadata.namespace), body=patch
    )
