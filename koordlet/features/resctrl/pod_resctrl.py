"""Resctrl: a group of its own for each pod that asks for one."""

import re
from collections.abc import Iterator

from cgroups.schemata import BANDWIDTH, Cache, Hardware, Schemata
from koordlet.api.names import POD_RESCTRL
from koordlet.api.nodeslo import ResctrlQos
from koordlet.api.notices import Notice, Reason, annotation_field
from koordlet.api.placement import PodResctrl, Shares
from koordlet.features.common import origins
from koordlet.features.resctrl import resctrl
from koordlet.model.feature import Feature, Gate, Privilege
from koordlet.model.outcome import GroupTarget, Outcome
from koordlet.model.snapshot import PodView, Snapshot

GATE = "Resctrl"
_UID = re.compile(r"[0-9a-zA-Z-]{1,64}")  # in a folder of manifests it may be any text


def decide(snapshot: Snapshot, _state: None) -> Outcome:
    pods = [(pod, asked) for pod in snapshot.pods if pod.cgroup and (asked := pod.annotations.placement.resctrl)]
    if not pods:
        return Outcome()
    if (hardware := resctrl.known_hardware(snapshot)) is None:
        return Outcome(notices=(resctrl.not_mounted(POD_RESCTRL),))
    groups = []
    notices: list[Notice] = []
    for pod, asked in pods:
        if _UID.fullmatch(uid := pod.pod.metadata.uid):
            # A group of its own is no way out of the batch class's share.
            of_class = snapshot.settings.of_class(pod.account.settings_class).resctrl
            bounded = pod.account.batch and of_class.enable
            shares = asked.within(of_class) if bounded else asked
            schemata = _schemata(shares, of_class, hardware, snapshot.settings.own.amd_peak_bandwidth)
            reason = f"annotation {POD_RESCTRL} of {pod.pod.key}{', within class BE' if bounded else ''}"
            groups.append(GroupTarget(f"koordlet-{uid}", schemata, resctrl.members_of(pod), reason))
            causes = list(_lacking(asked, hardware))
        else:
            causes = ["its UID cannot name a group"]
        for cause in causes:
            message, field = f"{POD_RESCTRL}: {cause}", annotation_field(POD_RESCTRL)
            notices.append(Notice(Reason.UNSUPPORTED_SETTING, message, pod.subject, POD_RESCTRL, field=field))
    return Outcome(groups=tuple(groups), notices=tuple(notices))


def _schemata(asked: PodResctrl, of_class: ResctrlQos, hardware: Hardware, amd_peak: int) -> Schemata:
    """Build a group's schemata, less what nobody sets: a group has that from the kernel."""
    lines: dict[str, dict[int, int]] = {}
    for name, cache in hardware.caches.items():
        spans = {domain: asked.llc.of(domain).range for domain in hardware.root[name]}
        lines[name] = {domain: _mask(cache, span, of_class) for domain, span in spans.items() if span}
    if (limits := hardware.bandwidth) and not limits.in_mibps:
        lines[BANDWIDTH] = {
            domain: resctrl.bandwidth_value(hardware, limits, percent, amd_peak)
            for domain in hardware.root[BANDWIDTH]
            if (percent := asked.mb.of(domain).percent)
        }
    return {name: line for name, line in lines.items() if line}


def _mask(cache: Cache, span: tuple[int, ...], of_class: ResctrlQos) -> int:
    """Return a range's cache mask. Rounding up to whole ways must not take it out of its class's range."""
    mask = resctrl.cache_mask(cache, *span)
    start, end = of_class.cat_range_start_percent, of_class.cat_range_end_percent
    if start <= span[0] and span[1] <= end:
        return mask >> max(mask.bit_length() - resctrl.cache_mask(cache, start, end).bit_length(), 0)
    return mask


def _lacking(asked: PodResctrl, hardware: Hardware) -> Iterator[str]:
    by_percent = hardware.bandwidth and not hardware.bandwidth.in_mibps
    cache_ids = {domain for name in hardware.caches for domain in hardware.root[name]}
    for half, shares, key, ids, feature in (
        ("llc", asked.llc, "range", cache_ids, "L3 allocation"),
        ("mb", asked.mb, "percent", set(hardware.root[BANDWIDTH] if by_percent else ()), "bandwidth in percent"),
    ):
        if shares == Shares():
            continue
        if not ids:
            yield f"{half} has no effect, as resctrl offers no {feature}"
        elif any(each.cache_id not in ids for each in shares.schemata_per_cache):
            yield f"{half} names a cacheID that is none of {', '.join(map(str, sorted(ids)))}"
        elif not any(getattr(shares.of(domain), key) for domain in ids):
            yield f"{half} has no effect without a {key}"


def _is_annotated(pod: PodView) -> bool:
    return bool(pod.annotations.placement.resctrl)


FEATURE = Feature[None](
    name=GATE,
    purpose="gives a pod its own cache",
    gates=(Gate(GATE),),
    decide=decide,
    interval_s=lambda every: every.hooks_s,
    requests=origins.annotation_requests(GATE, POD_RESCTRL, _is_annotated),
    requires=(resctrl.MOUNTED,),
    privileges=(Privilege(POD_RESCTRL, "leave its class's share of the cache"),),
    explain_pod=lambda _, pod: origins.by_annotation(POD_RESCTRL, present=_is_annotated(pod)),
)
