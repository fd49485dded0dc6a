"""Resctrl: a group of its own for each pod that asks for one. ResctrlCollector: what the classes' groups use."""

import re
from collections.abc import Iterator

from cgroups.schemata import BANDWIDTH, Hardware, Schemata
from koordlet.api.names import POD_RESCTRL
from koordlet.api.notices import Notice
from koordlet.api.placement import PodResctrl
from koordlet.model.snapshot import Snapshot
from koordlet.model.wishes import Figure, GroupWish, Outcome
from koordlet.policies import resctrl

_UID = re.compile(r"[0-9a-zA-Z-]{1,64}")  # in a folder of manifests it may be any text


def decide(snapshot: Snapshot, _state: None) -> Outcome:
    pods = [(pod, asked) for pod in snapshot.pods if pod.cgroup and (asked := pod.annotations.placement.resctrl)]
    if not pods:
        return Outcome()
    if (hardware := resctrl.known_hardware(snapshot)) is None:
        return Outcome(notices=(resctrl.not_mounted(POD_RESCTRL),))
    groups, notices = [], []
    for pod, asked in pods:
        if _UID.fullmatch(uid := pod.pod.metadata.uid):
            schemata = _schemata(asked, hardware, snapshot.settings.own.amd_peak_bandwidth)
            reason = f"annotation {POD_RESCTRL} of {pod.pod.key}"
            groups.append(GroupWish(f"koordlet-{uid}", schemata, resctrl.members_of(pod), reason))
            causes = list(_lacking(asked, schemata))
        else:
            causes = ["its UID cannot name a group"]
        notices += (Notice("UnsupportedSetting", f"{POD_RESCTRL}: {c}", pod.subject, POD_RESCTRL) for c in causes)
    return Outcome(groups=tuple(groups), notices=tuple(notices))


def show_counters(snapshot: Snapshot, _state: None) -> Outcome:
    figures = []
    for group, counters in snapshot.usage.resctrl.items():
        for (cache_id, event), count in counters.items():
            labels = {"cache_id": str(cache_id), "qos": group}
            if event == "llc_occupancy":
                figures.append(
                    Figure("resctrl_llc_occupancy", "Bytes of cache that a class holds", count, labels, True)
                )
            else:
                meaning = "Bytes that a class has moved to and from memory"
                figures.append(Figure("resctrl_memory_bandwidth", meaning, count, labels | {"mb_type": event}, True))
    return Outcome(figures=tuple(figures))


def _schemata(asked: PodResctrl, hardware: Hardware, amd_peak: int) -> Schemata:
    lines = {
        name: {d: resctrl.cache_mask(cache, *span) for d in hardware.root[name] if (span := asked.llc.of(d).range)}
        for name, cache in hardware.caches.items()
    }
    if (limits := hardware.bandwidth) and not limits.in_mibps:
        lines[BANDWIDTH] = {
            domain: resctrl.bandwidth_value(hardware, limits, percent, amd_peak)
            for domain in hardware.root[BANDWIDTH]
            if (percent := asked.mb.of(domain).percent)
        }
    return {name: line for name, line in lines.items() if line}


def _lacking(asked: PodResctrl, schemata: Schemata) -> Iterator[str]:
    nothing = PodResctrl()
    if asked.llc != nothing.llc and not schemata.keys() - {BANDWIDTH}:
        yield "llc has no effect: it needs a range, and L3 allocation on that cache"
    if asked.mb != nothing.mb and BANDWIDTH not in schemata:
        yield "mb has no effect: it needs a percent, and bandwidth allocation by percentage on that cache"
