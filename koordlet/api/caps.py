"""What `cap` leaves of each annotation: no more than the pod would have without it. An ask for less stays."""

import math
from collections.abc import Iterator

from koordlet.api import names
from koordlet.api.accounting import Account, statuses
from koordlet.api.classes import KubeQos, Priority, Qos
from koordlet.api.documents import Document
from koordlet.api.nodeslo import CpuBurst, MemoryQos, ResctrlQos
from koordlet.api.objects import Pod, convert
from koordlet.api.placement import PodCpuQos, PodResctrl
from koordlet.api.pod_settings import memory_qos
from koordlet.api.settings import Settings

_HALVES_OF_BURST = {"none": 0b00, "cpuBurstOnly": 0b01, "cfsQuotaBurstOnly": 0b10, "auto": 0b11}
_POLICY_OF_HALVES = {halves: policy for policy, halves in _HALVES_OF_BURST.items()}
_KERNEL_BURST = _HALVES_OF_BURST["cpuBurstOnly"]
_PROTECTIONS = frozenset(("minLimitPercent", "lowLimitPercent"))
_HIGHEST_FIRST = (Priority.PROD, Priority.MID, Priority.BATCH, Priority.FREE)
_PAGE_CACHE = ("pageCacheEnable", "pageCacheReclaimSync", "pageCacheLimitPercent", "pageCacheLimitSize")
_GUARANTEED_SCORE, _BEST_EFFORT_SCORE = -997, 1000


def class_is_a_gain(labelled: Account) -> bool:
    """LSR is one even on a Guaranteed pod, which it takes out of normalization and of the pool that bursts share."""
    if labelled.labelled_qos is Qos.LS:
        return labelled.kube_qos is KubeQos.BEST_EFFORT and not labelled.batch
    return labelled.labelled_qos in (Qos.LSE, Qos.LSR, Qos.SYSTEM)


def priority_is_a_gain(labelled: Account, plain: Account) -> bool:
    return _HIGHEST_FIRST.index(labelled.priority) < _HIGHEST_FIRST.index(plain.priority)


def cap_burst(asked: Document, most: CpuBurst) -> Document:
    def allowance_s(seconds: int) -> float:
        return math.inf if seconds < 0 else seconds

    own = convert(asked, CpuBurst)
    own_s, max_s = (allowance_s(each.cfs_quota_burst_period_seconds) for each in (own, most))
    gains = {
        "cpuBurstPercent": own.cpu_burst_percent > most.cpu_burst_percent,
        "cfsQuotaBurstPercent": own.cfs_quota_burst_percent > most.cfs_quota_burst_percent,
        "cfsQuotaBurstPeriodSeconds": own_s > max_s,
    }
    kept = {key: value for key, value in asked.items() if not gains.get(key)}
    if "policy" in asked:
        shared = _HALVES_OF_BURST[asked["policy"]] & _HALVES_OF_BURST[most.policy]
        kept["policy"] = _POLICY_OF_HALVES[shared]
        if asked["policy"] != kept["policy"] == most.policy:
            del kept["policy"]
    return kept


def max_kernel_burst_percent(node: CpuBurst) -> int:
    """Under the default cap: the pod's quota, or what the node gives every pod if that is more."""
    return max(100, node.cpu_burst_percent if _HALVES_OF_BURST[node.policy] & _KERNEL_BURST else 0)


def cap_burst_by_default(asked: Document, node: CpuBurst) -> Document:
    """Kernel burst only spends quota that the pod has left unused, so it needs nobody's leave."""
    kept = dict(cap_burst(asked, node))
    if "cpuBurstPercent" in asked:
        kept["cpuBurstPercent"] = min(asked["cpuBurstPercent"], max_kernel_burst_percent(node))
    if "policy" in asked:
        shared = _HALVES_OF_BURST[asked["policy"]] & (_HALVES_OF_BURST[node.policy] | _KERNEL_BURST)
        kept["policy"] = _POLICY_OF_HALVES[shared]
    return kept


def cap_memory(asked: Document, settings: Settings, qos: Qos, *, may_protect: bool = False) -> Document:
    """With `may_protect`, protection stays as asked: its type bounds it by the pod's request."""

    def gains(annotated: Document) -> set[str]:
        own, of_class = (memory_qos(settings, qos, each) for each in (annotated, {}))
        found = set(_memory_gains(own.values if own else MemoryQos(), of_class.values if of_class else MemoryQos()))
        return found - _PROTECTIONS if may_protect else found

    gained = gains(asked)
    kept = {key: value for key, value in asked.items() if key not in gained}
    if gains(kept):  # its policy sets aside a class that holds the pod back
        kept.pop("policy", None)
        gained = gains(kept)
    return {key: value for key, value in kept.items() if key not in gained}


def cap_identity(asked: PodCpuQos, settings: Settings) -> PodCpuQos | None:
    of_class = settings.of_class(Qos.LS).cpu
    most = of_class.group_identity if of_class.enable else 0
    identity = asked.group_identity if asked.enable else 0
    return asked if identity is None or identity <= most else None


def cap_resctrl(asked: PodResctrl, of_class: ResctrlQos) -> PodResctrl:
    """A half that the pod leaves out is the whole, so it may need a cap too."""
    if not of_class.enable:
        return asked
    whole, capped = asked.within(ResctrlQos(enable=True)), asked.within(of_class)
    return PodResctrl(
        llc=asked.llc if capped.llc == whole.llc else capped.llc, mb=asked.mb if capped.mb == whole.mb else capped.mb
    )


def kubelet_scores(pod: Pod, figures: Account, node_memory_bytes: int) -> dict[str, int]:
    """The OOM score that the kubelet gives each container. To a sidecar or a critical pod it may give a lower one."""
    if figures.kube_qos is not KubeQos.BURSTABLE:
        guaranteed = figures.kube_qos is KubeQos.GUARANTEED
        return dict.fromkeys(figures.containers, _GUARANTEED_SCORE if guaranteed else _BEST_EFFORT_SCORE)
    scores, observed = {}, statuses(pod)
    for name, resources in figures.containers.items():
        # A resize that is only asked for may never be granted.
        actuated = (observed[name].resources if name in observed else None) or resources
        request = min(each.requests.get(names.MEMORY, 0) for each in (resources, actuated))
        permille = 1000 * request // node_memory_bytes if node_memory_bytes > 0 else 0
        scores[name] = min(max(1000 - permille, 1000 + _GUARANTEED_SCORE), _BEST_EFFORT_SCORE - 1)
    return scores


def _memory_gains(own: MemoryQos, most: MemoryQos) -> Iterator[str]:
    """The keys in which it has more. The others act only within the pod."""
    for key, gain in (
        ("minLimitPercent", own.min_limit_percent > most.min_limit_percent),
        ("lowLimitPercent", own.low_limit_percent > max(most.low_limit_percent, most.min_limit_percent)),
        ("throttlingPercent", (own.throttling_percent or math.inf) > (most.throttling_percent or math.inf)),
        ("wmarkMinAdj", own.wmark_min_adj < most.wmark_min_adj),
        ("priority", own.priority > most.priority),
    ):
        if gain:
            yield key
    if _page_cache(most) != _page_cache(MemoryQos()) and _page_cache(own) != _page_cache(most):
        yield from _PAGE_CACHE


def _page_cache(values: MemoryQos) -> tuple[object, ...]:
    return (
        values.page_cache_enable,
        values.page_cache_reclaim_sync,
        values.page_cache_limit_percent,
        values.page_cache_limit_size,
    )
