"""BatchCapacity: works out what the services reserve but leave idle, to offer it as batch and mid resources."""

import math
from collections.abc import Iterator
from fractions import Fraction

from msgspec import Struct

from koordlet.api.classes import Priority, Qos
from koordlet.api.colocation import MAX_WINDOW_S, Colocation
from koordlet.api.names import CPU
from koordlet.api.notices import Notice
from koordlet.api.quantity import MAX_AMOUNT
from koordlet.model.cluster import Offer, Term
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.usage import Sample
from koordlet.model.wishes import Outcome
from koordlet.policies import mid_capacity
from koordlet.policies.reclaimed import RESOURCES, Resource, Sum

_SAMPLES = Sample.NODE | Sample.POD_CPU | Sample.POD_MEMORY


class _Rule(Struct, frozen=True):
    reclaim_percent: int
    cap_percent: int | None
    policy: str
    known_policies: tuple[str, ...]


def needs(snapshot: Snapshot) -> Sample:
    return _SAMPLES if snapshot.settings.colocation.enable else Sample.NOTHING


def decide(snapshot: Snapshot, blind_since_s: float | None) -> Outcome:
    config = snapshot.settings.colocation
    if not config.enable:
        return Outcome(offer=Offer())
    if not snapshot.usage.tried(_SAMPLES):
        return Outcome(waiting=True)

    if missing := [problem for resource in RESOURCES if (problem := _missing_input(snapshot, resource))]:
        # Offer nothing on a guess. What is published stands for a while, as the fault may pass.
        since_s = snapshot.now_s if blind_since_s is None else blind_since_s
        expired = snapshot.now_s - since_s >= config.degrade_time_minutes * 60
        notice = Notice("NoCapacity", f"no batch capacity can be worked out: {'; '.join(missing)}")
        return Outcome(offer=Offer() if expired else None, notices=(notice,), state=since_s)

    sums, originals = {}, {}
    for resource in RESOURCES:
        total, taken = _reclaimable(snapshot, resource), snapshot.settings.third_party.get(resource.batch, 0)
        originals[resource.batch] = total.amount
        total = total.changed_to(max(total.amount - taken, 0), f"less {resource.show(taken)} for third parties")
        sums[resource.batch] = _held_after_restart(total, resource.batch, resource, snapshot)
    for resource in RESOURCES:
        sums[resource.mid] = _held_after_restart(
            mid_capacity.work_out(snapshot, resource), resource.mid, resource, snapshot
        )
    offer = Offer(
        amounts={name: total.amount for name, total in sums.items()},
        before_third_parties=originals,
        reasons={name: total.reason for name, total in sums.items()},
        terms={name: total.terms for name, total in sums.items()},
        diff_threshold=config.resource_diff_threshold,
        refresh_after_s=config.update_time_threshold_seconds,
    )
    return Outcome(offer=offer, notices=(*_remarks(config), *mid_capacity.remarks(config)))


def _rule(config: Colocation, resource: Resource) -> _Rule:
    if resource.native == CPU:
        return _Rule(
            config.cpu_reclaim_threshold_percent,
            config.batch_cpu_threshold_percent,
            config.cpu_calculate_policy,
            ("usage", "maxUsageRequest"),
        )
    return _Rule(
        config.memory_reclaim_threshold_percent,
        config.batch_memory_threshold_percent,
        config.memory_calculate_policy,
        ("usage", "maxUsageRequest", "request"),
    )


def _missing_input(snapshot: Snapshot, resource: Resource) -> str | None:
    if not snapshot.node.status.capacity.get(resource.native):
        return f"the Node's status.capacity has no {resource.native}"
    if resource.series(snapshot.usage.system).last(snapshot.now_s - snapshot.settings.colocation.window_s) is None:
        return f"the node's {resource.native} usage has no samples"
    return None


def _held_after_restart(total: Sum, name: str, resource: Resource, snapshot: Snapshot) -> Sum:
    published, wait_s = snapshot.node.status.allocatable.get(name), snapshot.settings.colocation.report_interval_s
    if published is None or snapshot.now_s - (resource.series(snapshot.usage.system).began_s or 0) >= wait_s:
        return total
    return total.at_most(published, f"not raised before {wait_s} s of samples")


def _reclaimable(snapshot: Snapshot, resource: Resource) -> Sum:
    settings, show, rule = snapshot.settings, resource.show, _rule(snapshot.settings.colocation, resource)
    policy = rule.policy if rule.policy in rule.known_policies else "usage"

    capacity = snapshot.node.status.capacity[resource.native]
    margin = int(Fraction(capacity * (100 - rule.reclaim_percent), 100))
    system = (
        settings.reserved(snapshot.node, resource.native)
        if policy == "request"
        else resource.system(snapshot, without=(Priority.BATCH, Priority.FREE))
    )
    services = [pod for pod in snapshot.pods if pod.account.priority.high]
    charges = list(_charges(services, resource, policy, snapshot))
    total = Sum(
        (Term("capacity", capacity), Term("margin", -margin), Term("system", -system), *charges),
        f"capacity {show(capacity)} - margin {show(margin)} - system {show(system)} "
        f"- services {show(-sum(term.amount for term in charges))} ({_method(services, resource, policy, snapshot)})",
    )

    for held in resource.reservations(snapshot, (Priority.PROD, Priority.MID)):
        total = total.changed_to(total.amount + held.amount, f"less {show(-held.amount)} for {held.label}")
    total = total.changed_to(max(total.amount, 0), "raised to 0")
    if rule.cap_percent is not None:
        total = total.at_most(capacity * rule.cap_percent // 100, f"capped at {rule.cap_percent}%")
    if resource.native == CPU and (ratio := settings.normalization_ratio) > 1:
        total = total.changed_to(math.ceil(total.amount * Fraction(str(ratio))), f"times normalization ratio {ratio:g}")
    return total.at_most(MAX_AMOUNT, "capped at the largest quantity")


def _charges(services: list[PodView], resource: Resource, policy: str, snapshot: Snapshot) -> Iterator[Term]:
    config, peaks = snapshot.settings.colocation, snapshot.forecast.pod_peaks.get(resource.native, {})
    since_s, young_since_s = snapshot.now_s - config.window_s, snapshot.wall_s - config.report_interval_s

    def charge(pod: PodView) -> tuple[str, int]:
        requests, history = pod.account.total.requests, snapshot.usage.pods.get(pod.cgroup or "")
        request = requests.get(resource.native, 0) + requests.get(resource.mid, 0)
        if policy == "request":
            return "request", request
        if history is None or (mean := resource.series(history).mean(since_s)) is None:
            return "request, as it has no sample", request
        # A prediction can lag behind a pod that has just grown.
        used, peak = int(mean), peaks.get(pod.pod.metadata.uid, -1)
        label, used = ("predicted peak", peak) if peak >= used else ("usage", used)
        born = pod.pod.status.start_time or pod.pod.metadata.creation_timestamp
        if policy == "maxUsageRequest" or (born is not None and born.timestamp() > young_since_s):
            return f"the larger of request and {label}", max(request, used)
        if resource.native == CPU and pod.account.qos is Qos.LSE:
            return "request, as an LSE pod's CPUs are its own", request
        return label, used

    for pod in services:
        label, amount = charge(pod)
        yield Term(label, -amount, pod.pod.key)


def _method(services: list[PodView], resource: Resource, policy: str, snapshot: Snapshot) -> str:
    predictor, peaks = snapshot.settings.own.capacity_predictor, snapshot.forecast.pod_peaks.get(resource.native, {})
    if predictor == "none" or policy == "request":
        return f"by {policy}"
    plain = sum(pod.pod.metadata.uid not in peaks for pod in services)
    if plain and plain == len(services):
        return f"by {policy}; too little history for the {predictor} predictor"
    rest = f"; too little history for {plain} of {len(services)}" if plain else ""
    return f"by {policy}, at the {predictor} predictor's peak{rest}"


def _remarks(config: Colocation) -> Iterator[Notice]:
    for resource in RESOURCES:
        if (rule := _rule(config, resource)).policy not in rule.known_policies:
            known = ", ".join(rule.known_policies)
            message = f"{resource.native}CalculatePolicy {rule.policy!r:.40} is none of {known}, and acts as usage"
            yield Notice("InvalidSetting", f"colocation-config: {message}")
    if config.metric_memory_collect_policy not in ("usageWithoutPageCache", "usageWithPageCache"):
        message = f"metricMemoryCollectPolicy {config.metric_memory_collect_policy!r:.40} acts as usageWithoutPageCache"
        yield Notice("UnsupportedSetting", f"colocation-config: {message}", setting="metricMemoryCollectPolicy")
    if (window_s := config.metric_aggregate_duration_seconds) > MAX_WINDOW_S:
        message = f"metricAggregateDurationSeconds {window_s} acts as {MAX_WINDOW_S}, as samples are kept in memory"
        yield Notice("UnsupportedSetting", f"colocation-config: {message}", setting="metricAggregateDurationSeconds")
