"""ResctrlCollector: the cache and the memory bandwidth that the classes' groups use."""

from koordlet.model.outcome import GaugeSample, Outcome
from koordlet.model.snapshot import Snapshot


def show_counters(snapshot: Snapshot, _state: None) -> Outcome:
    figures = []
    for group, counters in snapshot.usage.resctrl.items():
        for (cache_id, event), count in counters.items():
            labels = {"cache_id": str(cache_id), "qos": group}
            if event == "llc_occupancy":
                figures.append(
                    GaugeSample("resctrl_llc_occupancy", "Bytes of cache that a class holds", count, labels, True)
                )
            else:
                meaning = "Bytes that a class has moved to and from memory"
                figures.append(
                    GaugeSample("resctrl_memory_bandwidth", meaning, count, labels | {"mb_type": event}, True)
                )
    return Outcome(figures=tuple(figures))
