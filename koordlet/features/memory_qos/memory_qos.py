"""CgroupReconcile: protects a class's memory from reclaim, and throttles it short of its limit."""

from collections import Counter
from collections.abc import Iterator, Mapping

from msgspec import Struct

from cgroups import knobs
from cgroups.knobs import MEMORY_HIGH, MEMORY_LOW, MEMORY_MIN, MEMORY_OOM_GROUP, PAGE_BYTES, Knob
from koordlet.api.accounting import (
    aggregate,
    cgroup_limit,
    granted_pod_level,
    granted_request,
    granted_requests,
    unclaimed_request,
)
from koordlet.api.classes import Qos
from koordlet.api.names import BATCH_MEMORY, MEMORY, MEMORY_QOS
from koordlet.api.nodeslo import MemoryQos
from koordlet.api.notices import Notice, Reason, annotation_field
from koordlet.api.objects import Amounts, convert
from koordlet.api.pod_settings import MemoryQosRequest, memory_qos
from koordlet.api.quantity import show_bytes
from koordlet.features.common import origins, requirements
from koordlet.features.common.per_pod import PerPod, for_each_pod
from koordlet.features.memory_qos import explanation
from koordlet.model import samples
from koordlet.model.feature import Feature, Gate, Loss, Privilege, Request
from koordlet.model.outcome import MergeOp, Outcome, Target
from koordlet.model.snapshot import PodView, Snapshot

GATE = "CgroupReconcile"
ANNOTATIONS_ONLY = "MemoryProtectionByAnnotation"  # among the open gates while the flag says nothing of GATE
PROTECTIONS = ("minLimitPercent", "lowLimitPercent")
_MIN_SLACK_BYTES = 16 * 2**20
_NEEDS_V2 = "Boot the node with cgroup v2."
_ON_TIERS = (knobs.MEMORY_USE_PRIORITY_OOM, knobs.MEMORY_PRIORITY)
_OLD_KERNEL = Notice(
    Reason.UNSUPPORTED_SETTING,
    "memory.high is set as asked, but before Linux 5.9 a process that allocates fast can stall on it for good",
    setting="memory.high",
    severity="warning",
    remedy="Upgrade to Linux 5.9 or later, or set throttlingPercent to 0.",
)

_Flag = tuple[Knob, int, str]  # a setting that goes to its file as it is, and the reason
_Asked = tuple[MemoryQosRequest, list[_Flag]]
_Notices = dict[Notice, None]  # an ordered set


class _PodResult(Struct, frozen=True):
    targets: tuple[Target, ...]
    notices: tuple[Notice, ...]
    protects: tuple[tuple[tuple[str, Knob], int], ...]  # what it adds to the files of the tiers above it


class State(Struct, frozen=True):
    found: PerPod[_PodResult] | None = None
    tiers: Mapping[tuple[str, Knob], int] = {}  # the protections that they were given


def needed_samples(snapshot: Snapshot) -> samples.SampleKeys:
    if not _would_leak(snapshot):
        return samples.NOTHING
    classes = [] if ANNOTATIONS_ONLY in snapshot.gates else [snapshot.settings.of_class(qos).memory for qos in Qos]
    by_class = any(each.min_limit_percent or each.low_limit_percent for each in classes)
    return {samples.POD_MEMORY} if by_class or any(map(_own_protection, snapshot.pods)) else samples.NOTHING


def _would_leak(snapshot: Snapshot) -> bool:
    """Return whether memory_recursiveprot would pass what children leave of a protection down to batch pods."""
    return snapshot.kernel.recursive_protection and not all(pod.account.service for pod in snapshot.pods)


def _own_protection(pod: PodView) -> MemoryQosRequest | None:
    """Return the protection that the pod's annotation asks for. It needs no setting, as the request bounds it."""
    annotated = pod.annotations.memory_qos
    asked = {key: annotated[key] for key in PROTECTIONS if annotated.get(key)}
    if not asked or annotated.get("policy") == "none":
        return None
    return MemoryQosRequest(convert(asked, MemoryQos), frozenset(asked), with_defaults=False)


def decide(snapshot: Snapshot, earlier: State | None) -> Outcome:
    state = earlier or State()
    notices: _Notices = {}
    by_class = {qos: _asked(snapshot, qos, None, notices) for qos in Qos}
    notices |= dict.fromkeys(_no_effect(qos) for qos, asked in by_class.items() if asked and _does_nothing(*asked))
    classes = snapshot.settings.asked.get(origins.CLASSES)
    found = for_each_pod(
        snapshot, state.found, lambda pod: _pod_result(snapshot, pod, by_class[pod.account.settings_class]), classes
    )
    targets: list[Target] = []
    protected: Counter[tuple[str, Knob]] = Counter()
    in_use: Counter[tuple[str, Knob]] = Counter()
    for pod, own in zip(snapshot.pods, found, strict=True):
        targets += own.targets
        notices |= dict.fromkeys(own.notices)
        memory = snapshot.usage.pod_memory.get(pod.cgroup or "")
        for file, size in own.protects:
            protected[file] += size
            in_use[file] += min(size, memory.used_bytes + memory.cache_bytes) if memory else size

    # Every ancestor's value caps a protection. With the kubelet's own MemoryQoS, a tier may already have more.
    given, leaks = {}, _would_leak(snapshot)
    for file, total in protected.items():
        given[file] = min(total, _track_use(in_use[file], state.tiers.get(file))) if leaks else total
        reason = f"its pods' {file[1].name} come to {show_bytes(total)}"
        if given[file] < total:
            reason += f", of which they use about {show_bytes(given[file])}; batch pods would inherit the rest"
        targets.append(Target(*file, given[file], reason, MergeOp.AT_LEAST))
    tiers = snapshot.tiers
    for tier, qos in ((tiers.root, Qos.LSR), (tiers.burstable, Qos.LS), (tiers.best_effort, Qos.BE)):
        _, flags = by_class[qos] or (None, [])
        targets += (Target(tier, *flag) for flag in flags if flag[0] in _ON_TIERS)

    if protected and "/" in tiers.root:
        above = tiers.root.rpartition("/")[0]
        message = f"memory protection holds against the rest of the node only up to the values on {above}"
        message += ", which is not ours"
        setting, remedy = "memory protection under a cgroup root", "Set memory.min and memory.low on that cgroup too."
        notices[Notice(Reason.UNSUPPORTED_SETTING, message, setting=setting, severity="warning", remedy=remedy)] = None
    if snapshot.kernel.release < (5, 9) and any(target.knob is MEMORY_HIGH for target in targets):
        notices[_OLD_KERNEL] = None
    return Outcome(tuple(targets), notices=tuple(notices), state=State(found, given))


def _does_nothing(ask: MemoryQosRequest, flags: list[_Flag]) -> bool:
    """Return whether only upstream's defaults are set, which are all for files that only Anolis has."""
    values = ask.values
    percents = values.min_limit_percent or values.low_limit_percent or values.throttling_percent
    return ask.with_defaults and not (percents or flags or any(key.startswith("pageCache") for key in ask.explicit))


def _no_effect(qos: Qos) -> Notice:
    message = f"{qos.settings_key}.memoryQOS is enabled, but its defaults need an Anolis kernel"
    remedy = "Set minLimitPercent, lowLimitPercent or throttlingPercent."
    field = origins.CLASSES, qos.settings_key, "memoryQOS"
    return Notice(Reason.UNSUPPORTED_SETTING, message, setting="memoryQOS", remedy=remedy, field=field)


def _track_use(used_bytes: int, held_bytes: int | None) -> int:
    """Return a value a little above the use. It stays while that holds, which spares a write at every sample."""
    slack_bytes = max(used_bytes // 100, _MIN_SLACK_BYTES)
    if held_bytes is not None and used_bytes <= held_bytes <= used_bytes + 2 * slack_bytes:
        return held_bytes
    return used_bytes + slack_bytes


def _asked(snapshot: Snapshot, qos: Qos, pod: PodView | None, notices: _Notices) -> _Asked | None:
    if ANNOTATIONS_ONLY in snapshot.gates:
        ask = _own_protection(pod) if pod else None
    else:
        ask = memory_qos(snapshot.settings, qos, pod.annotations.memory_qos if pod else {})
    return (ask, list(_flags(ask, snapshot, qos, pod, notices))) if ask else None


def _pod_result(snapshot: Snapshot, pod: PodView, of_class: _Asked | None) -> _PodResult:
    notices: _Notices = {}
    asked = _asked(snapshot, pod.account.settings_class, pod, notices) if pod.annotations.memory_qos else of_class
    targets = tuple(_for_pod(pod, pod.cgroup, *asked, snapshot)) if asked and pod.cgroup else ()
    protects = tuple(
        ((tier, target.knob), target.value)
        for target in targets
        if target.cgroup == pod.cgroup
        and target.knob in (MEMORY_MIN, MEMORY_LOW)
        and target.knob in snapshot.kernel.knobs
        for tier in dict.fromkeys((pod.tier or "", snapshot.tiers.root))
    )
    return _PodResult(targets, tuple(notices), protects)


def _flags(
    ask: MemoryQosRequest, snapshot: Snapshot, qos: Qos, pod: PodView | None, notices: _Notices
) -> Iterator[_Flag]:
    """Yield defaults only where their file exists, and explicit values anyway, so that a missing file is named."""
    values = ask.values
    for key, knob, value, most in (
        ("wmarkRatio", knobs.MEMORY_WMARK_RATIO, values.wmark_ratio, None),
        ("wmarkScalePermill", knobs.MEMORY_WMARK_SCALE, values.wmark_scale_permill, None),
        ("wmarkMinAdj", knobs.MEMORY_WMARK_MIN_ADJ, values.wmark_min_adj, None),
        ("priorityEnable", knobs.MEMORY_USE_PRIORITY_OOM, values.priority_enable, 1),
        ("priority", knobs.MEMORY_PRIORITY, values.priority, 12),
        ("oomKillGroup", MEMORY_OOM_GROUP, values.oom_kill_group, 1),
    ):
        explicit, exists = key in ask.explicit, knob in snapshot.kernel.knobs
        if most is not None and not 0 <= value <= most:
            message = f"memoryQOS.{key} {value} is outside 0 to {most}, and is skipped"
            block = annotation_field(MEMORY_QOS) if pod else (origins.CLASSES, qos.settings_key, "memoryQOS")
            notices[Notice(Reason.INVALID_SETTING, message, pod.subject if pod else None, field=(*block, key))] = None
        elif (explicit and value) or (exists and knob is not MEMORY_OOM_GROUP and (explicit or ask.with_defaults)):
            yield knob, value, f"memoryQOS.{key} {value}"


def _for_pod(
    pod: PodView, pod_cgroup: str, ask: MemoryQosRequest, flags: list[_Flag], snapshot: Snapshot
) -> Iterator[Target]:
    def memory(in_spec: Amounts, actuated: Amounts) -> int:
        """Prefer actuated native memory: the spec may hold a resize that is never granted."""
        return (in_spec.get(BATCH_MEMORY) if pod.account.batch else 0) or actuated.get(MEMORY, 0)

    allocatable = snapshot.node.status.allocatable.get(MEMORY, 0)
    on_batch_memory = bool(pod.account.total.requests.get(BATCH_MEMORY))
    pod_limit = granted_pod_level(pod.pod).limits.get(MEMORY)
    shared = 0 if on_batch_memory else unclaimed_request(pod.pod, MEMORY)
    # Pages are charged to containers. Only memory_recursiveprot passes the rest of the pod's protection down to them.
    passed_down = 0 if snapshot.kernel.recursive_protection else shared
    for container in pod.containers:
        request = memory(container.resources.requests, container.actuated.requests)
        limit = memory(container.resources.limits, container.actuated.limits) or pod_limit or allocatable
        for cgroup in container.cgroups:
            yield from _protections(cgroup, request + passed_down, ask.values)
            yield from _throttle(cgroup, request + shared, limit, ask.values)
            yield from (Target(cgroup, *flag) for flag in flags)
    pod_request = granted_request(pod.pod, MEMORY)
    if pod_limit and not on_batch_memory:  # its containers can reach it together, with each below its own
        yield from _throttle(pod_cgroup, pod_request, pod_limit + pod.pod.spec.overhead.get(MEMORY, 0), ask.values)
    if on_batch_memory:
        # The pod's value caps its containers', so it must cover those with a native request too.
        asked, granted = pod.account.containers, granted_requests(pod.pod)
        pod_request = aggregate(pod.pod, lambda each: memory(asked[each.name].requests, granted[each.name]), 0)
    yield from _protections(pod_cgroup, pod_request, ask.values)
    # The enforcer passes the pod's protections down to a guest. Under a pod-level limit it has its memory.high above.
    if pod.guest and (on_batch_memory or MEMORY not in pod.pod.spec.resources.limits):
        [guest] = pod.host_containers
        limit = memory(guest.resources.limits, guest.actuated.limits) or allocatable
        yield from _throttle(pod.guest, pod_request, limit, ask.values)
    yield from (Target(pod_cgroup, *flag) for flag in flags)
    yield from _page_cache(pod, pod_cgroup, ask.values)


def _protections(cgroup: str, request: int, values: MemoryQos) -> Iterator[Target]:
    least, low = request * values.min_limit_percent // 100, request * values.low_limit_percent // 100
    if least:
        reason = f"minLimitPercent {values.min_limit_percent} of request {show_bytes(request)}"
        yield Target(cgroup, MEMORY_MIN, least, reason)
    if low:
        reason = f"lowLimitPercent {values.low_limit_percent} of request {show_bytes(request)}"
        yield Target(cgroup, MEMORY_LOW, max(low, least), reason + (", raised to memory.min" if low < least else ""))


def _throttle(cgroup: str, request: int, limit: int, values: MemoryQos) -> Iterator[Target]:
    percent = values.throttling_percent
    high = (request + (limit - request) * percent // 100) // PAGE_BYTES * PAGE_BYTES
    # At or below the request, it would throttle memory that the container was promised.
    if percent and high > request:
        reason = f"throttlingPercent {percent} of the way from request {show_bytes(request)} to {show_bytes(limit)}"
        yield Target(cgroup, MEMORY_HIGH, max(high, request * values.min_limit_percent // 100), reason)


def _page_cache(pod: PodView, cgroup: str, values: MemoryQos) -> Iterator[Target]:
    size, enable = values.page_cache_limit_size, values.page_cache_enable
    if size is None and enable is None and values.page_cache_limit_percent is None:
        return
    limit = cgroup_limit(pod.pod, BATCH_MEMORY, lambda container: container.resources)
    limit = limit or cgroup_limit(pod.pod, MEMORY, pod.actuated, granted_pod_level(pod.pod))
    if size is not None:
        size = max(min(size, limit or size), 0)
    elif limit and values.page_cache_limit_percent is not None:
        size = limit * values.page_cache_limit_percent // 100
    reason = f"page cache limit {'unset' if size is None else show_bytes(size)}"
    if size is not None:
        yield Target(cgroup, knobs.PAGE_CACHE_SIZE, size, reason)
    if size:
        yield Target(cgroup, knobs.PAGE_CACHE_SYNC, int(bool(values.page_cache_reclaim_sync)), reason)
    if size is not None or enable is not None:
        yield Target(cgroup, knobs.PAGE_CACHE_ENABLE, int(bool(size) if enable is None else enable), reason)


def _requests(snapshot: Snapshot) -> Iterator[Request]:
    yield from origins.class_requests(snapshot, GATE, "memoryQOS", lambda each: each.memory.enable)
    if snapshot.settings.asked_of_class(Qos.SYSTEM, "memoryQOS"):
        yield Request(GATE)
    without_gate = PROTECTIONS if ANNOTATIONS_ONLY in snapshot.gates else ()
    for pod in snapshot.pods:
        if (memory := pod.annotations.memory_qos) and memory.get("policy") != "none":
            keys = {key for key, value in memory.items() if value}.difference(("policy", "enable"), without_gate)
            if keys or (memory.get("policy") == "auto" and not without_gate):
                yield origins.pod_request(GATE, MEMORY_QOS, pod)


FEATURE = Feature(
    name=GATE,
    purpose="protects services' memory",
    gates=(Gate(GATE, on_demand=True),),
    decide=decide,
    samples=needed_samples,
    opens=lambda _, opened, on_demand: [ANNOTATIONS_ONLY] if GATE in on_demand - opened else [],
    runs_anyway=lambda snapshot: ANNOTATIONS_ONLY in snapshot.gates and any(map(_own_protection, snapshot.pods)),
    requests=_requests,
    requires=(requirements.cgroup_file(MEMORY_MIN, _NEEDS_V2, lambda _: Loss.ALL, "memory.low", "memory.high"),),
    privileges=(Privilege(MEMORY_QOS, "protect its memory"),),
    explain_pod=explanation.explain,
    lint=explanation.lint,
    lint_pod=explanation.lint_pod,
)
