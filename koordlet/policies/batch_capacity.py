"""BatchCapacity: works out what the services reserve but leave idle, to offer it as batch-cpu and batch-memory."""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction

from msgspec import Struct
from msgspec.structs import fields

from koordlet.api.classes import Priority, Qos
from koordlet.api.colocation import MAX_WINDOW_S, Colocation
from koordlet.api.names import BATCH_CPU, BATCH_MEMORY, CPU, MEMORY
from koordlet.api.notices import Notice
from koordlet.api.quantity import MAX_AMOUNT, show_bytes
from koordlet.model.cluster import Offer
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.usage import History, Sample, Series
from koordlet.model.wishes import Outcome

_SAMPLES = Sample.NODE | Sample.POD_CPU | Sample.POD_MEMORY
_MID_SETTINGS = [field for field in fields(Colocation) if field.name.startswith("mid_")]


class _Resource(Struct, frozen=True):
    native: str
    batch: str
    reclaim_percent: int
    cap_percent: int | None
    policy: str
    known_policies: tuple[str, ...]
    series: Callable[[History], Series]
    show: Callable[[int], str]


def needs(snapshot: Snapshot) -> Sample:
    return _SAMPLES if snapshot.settings.colocation.enable else Sample.NOTHING


def decide(snapshot: Snapshot, blind_since_s: float | None) -> Outcome:
    config = snapshot.settings.colocation
    if not config.enable:
        return Outcome(offer=Offer())
    if not snapshot.usage.tried(_SAMPLES):
        return Outcome(waiting=True)

    resources = _resources(config)
    if missing := [problem for resource in resources if (problem := _missing_input(snapshot, resource))]:
        # Offer nothing on a guess. What is published stands for a while, as the fault may pass.
        since_s = snapshot.now_s if blind_since_s is None else blind_since_s
        expired = snapshot.now_s - since_s >= config.degrade_time_minutes * 60
        notice = Notice("NoCapacity", f"no batch capacity can be worked out: {'; '.join(missing)}")
        return Outcome(offer=Offer() if expired else None, notices=(notice,), state=since_s)

    amounts, originals, reasons = {}, {}, {}
    for resource in resources:
        original, reason = _reclaimable(snapshot, resource)
        amount = original
        if taken := snapshot.settings.third_party.get(resource.batch):
            amount, reason = max(amount - taken, 0), f"{reason}, less {resource.show(taken)} for third parties"
        published = snapshot.node.status.allocatable.get(resource.batch)
        began_s = resource.series(snapshot.usage.system).began_s or 0
        if published is not None and amount > published and snapshot.now_s - began_s < config.report_interval_s:
            amount, reason = published, f"{reason}; not raised before {config.report_interval_s} s of samples"
        amounts[resource.batch], originals[resource.batch], reasons[resource.batch] = amount, original, reason
    offer = Offer(amounts, originals, reasons, config.resource_diff_threshold, config.update_time_threshold_seconds)
    return Outcome(offer=offer, notices=tuple(_remarks(config, resources)))


def _resources(config: Colocation) -> tuple[_Resource, _Resource]:
    return (
        _Resource(
            CPU,
            BATCH_CPU,
            config.cpu_reclaim_threshold_percent,
            config.batch_cpu_threshold_percent,
            config.cpu_calculate_policy,
            ("usage", "maxUsageRequest"),
            lambda history: history.cpu_milli,
            "{}m".format,
        ),
        _Resource(
            MEMORY,
            BATCH_MEMORY,
            config.memory_reclaim_threshold_percent,
            config.batch_memory_threshold_percent,
            config.memory_calculate_policy,
            ("usage", "maxUsageRequest", "request"),
            lambda history: history.memory_bytes,
            show_bytes,
        ),
    )


def _missing_input(snapshot: Snapshot, resource: _Resource) -> str | None:
    if not snapshot.node.status.capacity.get(resource.native):
        return f"the Node's status.capacity has no {resource.native}"
    if resource.series(snapshot.usage.system).last(snapshot.now_s - snapshot.settings.colocation.window_s) is None:
        return f"the node's {resource.native} usage has no samples"
    return None


def _reclaimable(snapshot: Snapshot, resource: _Resource) -> tuple[int, str]:
    settings, status, show = snapshot.settings, snapshot.node.status, resource.show
    since_s = snapshot.now_s - settings.colocation.window_s
    policy = resource.policy if resource.policy in resource.known_policies else "usage"

    def mean(history: History | None) -> int | None:
        value = resource.series(history).mean(since_s) if history else None
        return None if value is None else int(value)

    capacity = status.capacity[resource.native]
    margin = int(Fraction(capacity * (100 - resource.reclaim_percent), 100))
    system = settings.reserved(snapshot.node, resource.native)
    if policy != "request":
        applications = [a for a in settings.spec.host_applications if a.priority not in (Priority.BATCH, Priority.FREE)]
        hosted = sum(mean(snapshot.usage.host_applications.get(a.name)) or 0 for a in applications)
        system = max(system, (mean(snapshot.usage.system) or 0) + hosted)
    services = sum(
        _charge(pod, resource.native, policy, mean(snapshot.usage.pods.get(pod.cgroup or "")), snapshot)
        for pod in snapshot.pods
        if pod.account.priority.high
    )

    amount = max(capacity - margin - system - services, 0)
    reason = (
        f"capacity {show(capacity)} - margin {show(margin)} - system {show(system)} "
        f"- services {show(services)} (by {policy})"
    )
    if resource.cap_percent is not None and amount > (cap := capacity * resource.cap_percent // 100):
        amount, reason = cap, f"{reason}, capped at {resource.cap_percent}%"
    if resource.native == CPU and (ratio := settings.normalization_ratio) > 1:
        amount, reason = math.ceil(amount * Fraction(str(ratio))), f"{reason}, times normalization ratio {ratio:g}"
    return min(amount, MAX_AMOUNT), reason


def _charge(pod: PodView, resource: str, policy: str, used: int | None, snapshot: Snapshot) -> int:
    request = pod.account.total.requests.get(resource, 0)
    if used is None or policy == "request":
        return request
    born = pod.pod.status.start_time or pod.pod.metadata.creation_timestamp
    young = born is not None and snapshot.wall_s - born.timestamp() < snapshot.settings.colocation.report_interval_s
    if young or policy == "maxUsageRequest":
        return max(request, used)
    # An LSE pod's CPUs are its own, busy or not.
    return request if resource == CPU and pod.account.qos is Qos.LSE else used


def _remarks(config: Colocation, resources: tuple[_Resource, ...]) -> Iterator[Notice]:
    for resource in resources:
        if resource.policy not in resource.known_policies:
            known = ", ".join(resource.known_policies)
            message = f"{resource.native}CalculatePolicy {resource.policy!r:.40} is none of {known}, and acts as usage"
            yield Notice("InvalidSetting", f"colocation-config: {message}")
    if config.metric_memory_collect_policy not in ("usageWithoutPageCache", "usageWithPageCache"):
        message = f"metricMemoryCollectPolicy {config.metric_memory_collect_policy!r:.40} acts as usageWithoutPageCache"
        yield Notice("UnsupportedSetting", f"colocation-config: {message}", setting="metricMemoryCollectPolicy")
    if (window_s := config.metric_aggregate_duration_seconds) > MAX_WINDOW_S:
        message = f"metricAggregateDurationSeconds {window_s} acts as {MAX_WINDOW_S}, as samples are kept in memory"
        yield Notice("UnsupportedSetting", f"colocation-config: {message}", setting="metricAggregateDurationSeconds")
    for field in _MID_SETTINGS:
        if getattr(config, field.name) != field.default:
            message = f"{field.encode_name} is set, but has no effect: mid resources are not implemented"
            yield Notice("UnsupportedSetting", f"colocation-config: {message}", setting=field.encode_name)
