"""Caps each annotation at what the pod would have without it. A request for less is kept."""

import math
from collections.abc import Iterator
from operator import attrgetter

from koordlet.api import names
from koordlet.api.accounting import Account, statuses, unclaimed_request
from koordlet.api.classes import KubeQos, Priority, Qos
from koordlet.api.documents import Document
from koordlet.api.nodeslo import CpuBurst, MemoryQos, ResctrlQos
from koordlet.api.objects import Pod, convert
from koordlet.api.placement import PodCpuQos, PodResctrl
from koordlet.api.pod_settings import memory_qos
from koordlet.api.settings import Settings

_BURST_BITS = {"none": 0b00, "cpuBurstOnly": 0b01, "cfsQuotaBurstOnly": 0b10, "auto": 0b11}
_POLICY_BY_BITS = {bits: policy for policy, bits in _BURST_BITS.items()}
_KERNEL_BURST = _BURST_BITS["cpuBurstOnly"]
_PROTECTIONS = frozenset(("minLimitPercent", "lowLimitPercent"))
_HIGHEST_FIRST = (Priority.PROD, Priority.MID, Priority.BATCH, Priority.FREE)
_PAGE_CACHE = ("pageCacheEnable", "pageCacheReclaimSync", "pageCacheLimitPercent", "pageCacheLimitSize")
_GUARANTEED_SCORE, _BEST_EFFORT_SCORE = -997, 1000
_page_cache = attrgetter(
    "page_cache_enable", "page_cache_reclaim_sync", "page_cache_limit_percent", "page_cache_limit_size"
)


def class_is_a_gain(labelled: Account) -> bool:
    """Return whether the QoS label benefits the pod.

    LSR benefits even a Guaranteed pod, which it takes out of normalization and of the pool that bursts share.
    """
    if labelled.labelled_qos is Qos.LS:
        return labelled.kube_qos is KubeQos.BEST_EFFORT and not labelled.batch
    return labelled.labelled_qos in (Qos.LSE, Qos.LSR, Qos.SYSTEM)


def priority_is_a_gain(labelled: Account, plain: Account) -> bool:
    return _HIGHEST_FIRST.index(labelled.priority) < _HIGHEST_FIRST.index(plain.priority)


def cap_burst(requested: Document, cap: CpuBurst) -> Document:
    def allowance_s(seconds: int) -> float:
        return math.inf if seconds < 0 else seconds

    own = convert(requested, CpuBurst)
    own_s, max_s = (allowance_s(each.cfs_quota_burst_period_seconds) for each in (own, cap))
    gains = {
        "cpuBurstPercent": own.cpu_burst_percent > cap.cpu_burst_percent,
        "cfsQuotaBurstPercent": own.cfs_quota_burst_percent > cap.cfs_quota_burst_percent,
        "cfsQuotaBurstPeriodSeconds": own_s > max_s,
    }
    kept = {key: value for key, value in requested.items() if not gains.get(key)}
    if "policy" in requested:
        shared = _BURST_BITS[requested["policy"]] & _BURST_BITS[cap.policy]
        kept["policy"] = _POLICY_BY_BITS[shared]
        if requested["policy"] != kept["policy"] == cap.policy:
            del kept["policy"]
    return kept


def max_kernel_burst_percent(node: CpuBurst) -> int:
    """Return the default cap on burst: the pod's quota, or what the node gives every pod if that is more."""
    return max(100, node.cpu_burst_percent if _BURST_BITS[node.policy] & _KERNEL_BURST else 0)


def cap_burst_by_default(requested: Document, node: CpuBurst) -> Document:
    """Cap burst where no rule applies. Kernel burst stays, as it only spends quota that the pod has left unused."""
    kept = dict(cap_burst(requested, node))
    if "cpuBurstPercent" in requested:
        kept["cpuBurstPercent"] = min(requested["cpuBurstPercent"], max_kernel_burst_percent(node))
    if "policy" in requested:
        shared = _BURST_BITS[requested["policy"]] & (_BURST_BITS[node.policy] | _KERNEL_BURST)
        kept["policy"] = _POLICY_BY_BITS[shared]
    return kept


def cap_memory(requested: Document, settings: Settings, qos: Qos, *, may_protect: bool = False) -> Document:
    """Drop the keys that exceed the pod's class. `may_protect` keeps protection, which the pod's request bounds."""

    def gains(annotated: Document) -> set[str]:
        own, of_class = (memory_qos(settings, qos, each) for each in (annotated, {}))
        found = set(_memory_gains(own.values if own else MemoryQos(), of_class.values if of_class else MemoryQos()))
        return found - _PROTECTIONS if may_protect else found

    gained = gains(requested)
    kept = {key: value for key, value in requested.items() if key not in gained}
    if gains(kept):  # the annotation's policy overrides a class that restricts the pod
        kept.pop("policy", None)
        gained = gains(kept)
    return {key: value for key, value in kept.items() if key not in gained}


def cap_identity(requested: PodCpuQos, settings: Settings) -> PodCpuQos | None:
    of_class = settings.of_class(Qos.LS).cpu
    cap = of_class.group_identity if of_class.enable else 0
    identity = requested.group_identity if requested.enable else 0
    return requested if identity is None or identity <= cap else None


def cap_resctrl(requested: PodResctrl, of_class: ResctrlQos) -> PodResctrl:
    """Cap cache and bandwidth at the class's. One that the pod omits means all of it, so it may need a cap too."""
    if not of_class.enable:
        return requested
    whole, capped = requested.within(ResctrlQos(enable=True)), requested.within(of_class)
    llc = requested.llc if capped.llc == whole.llc else capped.llc
    return PodResctrl(llc=llc, mb=requested.mb if capped.mb == whole.mb else capped.mb)


def kubelet_scores(pod: Pod, account: Account, node_memory_bytes: int) -> dict[str, int]:
    """Return the OOM score that the kubelet gives each container. A sidecar or critical pod may get a lower one."""
    if account.kube_qos is not KubeQos.BURSTABLE:
        guaranteed = account.kube_qos is KubeQos.GUARANTEED
        return dict.fromkeys(account.containers, _GUARANTEED_SCORE if guaranteed else _BEST_EFFORT_SCORE)
    scores, observed = {}, statuses(pod)
    shared = unclaimed_request(pod, names.MEMORY) // max(len(account.containers), 1)
    for name, resources in account.containers.items():
        # A pending resize may never be granted.
        actuated = (observed[name].resources if name in observed else None) or resources
        request = min(each.requests.get(names.MEMORY, 0) for each in (resources, actuated)) + shared
        permille = 1000 * request // node_memory_bytes if node_memory_bytes > 0 else 0
        scores[name] = min(max(1000 - permille, 1000 + _GUARANTEED_SCORE), _BEST_EFFORT_SCORE - 1)
    return scores


def _memory_gains(own: MemoryQos, cap: MemoryQos) -> Iterator[str]:
    """Yield the keys in which the pod exceeds the cap. Keys that are not checked act only within the pod."""
    for key, gain in (
        ("minLimitPercent", own.min_limit_percent > cap.min_limit_percent),
        ("lowLimitPercent", own.low_limit_percent > max(cap.low_limit_percent, cap.min_limit_percent)),
        ("throttlingPercent", (own.throttling_percent or math.inf) > (cap.throttling_percent or math.inf)),
        ("wmarkMinAdj", own.wmark_min_adj < cap.wmark_min_adj),
        ("priority", own.priority > cap.priority),
    ):
        if gain:
            yield key
    if _page_cache(cap) != _page_cache(MemoryQos()) and _page_cache(own) != _page_cache(cap):
        yield from _PAGE_CACHE
