"""Separates usage of reclaimed capacity from the rest, which is charged whatever a pod's labels and priority."""

from koordlet.api.accounting import Account
from koordlet.api.classes import KubeQos, Qos
from koordlet.api.names import BATCH_CPU, BATCH_MEMORY, CPU, MID_CPU, MID_MEMORY, RECLAIMED_BY_NATIVE


def is_scavenger(account: Account, resource: str) -> bool:
    """Return whether this is a BestEffort pod labelled BE that requests none of it. Its usage counts as idle."""
    asks = not account.total.requests.keys().isdisjoint(RECLAIMED_BY_NATIVE[resource])
    return account.labelled_qos is Qos.BE and account.kube_qos is KubeQos.BEST_EFFORT and not asks


def borrowed(account: Account, resource: str, normalization_ratio: float) -> int:
    """Return the real millicores or bytes that the pod's batch and mid requests stand for."""
    requests = account.total.requests
    if resource == CPU:
        return int(requests.get(BATCH_CPU, 0) / normalization_ratio) + requests.get(MID_CPU, 0)
    return requests.get(BATCH_MEMORY, 0) + requests.get(MID_MEMORY, 0)


def charged_use(account: Account, resource: str, used: float, normalization_ratio: float) -> float:
    if is_scavenger(account, resource):
        return 0
    return max(used - borrowed(account, resource, normalization_ratio), 0)
