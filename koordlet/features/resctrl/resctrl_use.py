"""ResctrlCollector: the cache and the memory bandwidth that the classes' groups use."""

from koordlet.features.resctrl import resctrl
from koordlet.model import samples
from koordlet.model.feature import Feature, Gate, Request
from koordlet.model.outcome import GaugeSample, Outcome
from koordlet.model.snapshot import Snapshot

GATE = "ResctrlCollector"


def decide(snapshot: Snapshot, _state: None) -> Outcome:
    gauges = []
    for group, counters in (snapshot.usage.get(samples.RESCTRL) or {}).items():
        for (cache_id, event), count in counters.items():
            labels = {"cache_id": str(cache_id), "qos": group}
            if event == "llc_occupancy":
                name, meaning = "resctrl_llc_occupancy", "Bytes of cache that a class holds"
            else:
                name, meaning = "resctrl_memory_bandwidth", "Bytes that a class has moved to and from memory"
                labels["mb_type"] = event
            gauges.append(GaugeSample(name, meaning, count, labels, external=True))
    return Outcome(gauges=tuple(gauges))


FEATURE = Feature[None](
    name=GATE,
    purpose="exports cache use",
    gates=(Gate(GATE),),
    decide=decide,
    interval_s=lambda every: every.resctrl_s,
    samples=lambda _: {samples.RESCTRL},
    requests=lambda _: [Request(GATE)],
    requires=(resctrl.MOUNTED,),
)
