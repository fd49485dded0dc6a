"""Each pod's place in the order of eviction, or why it has none."""

import pytest

from koordlet.api import names
from koordlet.features.eviction import cpu_eviction, memory_eviction
from koordlet.features.eviction.ranking import EvictionRank, rank_for_eviction
from koordlet.features.eviction.thresholds import EVERY_GATE
from koordlet.features.pressure_guard import memory_guard
from koordlet.model.evictions import Verdict
from tests.support.evicting import ENABLED, job, loaded_node, terminating, thresholds, tried, victims
from tests.support.gangs import ASKING, EVERY_MODE, member, starved_node


def under(gate, *pods, spec=None, gates=EVERY_GATE, **fields):
    snapshot = loaded_node(pods, gates, thresholds(**EVERY_MODE) if spec is None else spec, **fields)
    return {pod.name: by_gate[gate] for pod, by_gate in rank_for_eviction(snapshot).items()}


def test_places_on_a_node_that_is_short_of_nothing():
    assert under("BEMemoryEvict", member("gang", 9, "g"), job("web", 1, qos="LS"), job("lone", 1)) == {
        "lone": EvictionRank(1, 2, "lone pods go before gang members"),
        "gang": EvictionRank(2, 2, "it breaks a gang (pod group 'g'), as no lone pod of its priority can go"),
        "web": EvictionRank(None, 0, "it is no batch pod"),
    }


@pytest.mark.parametrize("gate", EVERY_GATE)
def test_the_places_are_the_order_in_which_the_policy_evicts(gate):
    snapshot = starved_node(gate)
    policy = next((each for each in (cpu_eviction, memory_eviction) if gate in each.FEATURE.gate_names), memory_guard)

    places = {pod.name: by_gate[gate].place for pod, by_gate in rank_for_eviction(snapshot).items()}

    evicted = victims(policy.decide(snapshot, 0 if policy is cpu_eviction else None))
    assert places == {name: place for place, name in enumerate(evicted, 1)}


@pytest.mark.parametrize(
    ("gate", "fields", "why"),
    [
        ("BEMemoryEvict", {"metadata": {"ownerReferences": [{"kind": "DaemonSet"}]}, "asks": {"cpu": 1}}, "DaemonSet"),
        ("BEMemoryEvict", {"priority": 2_000_000_000}, "system-critical"),
        ("BEMemoryEvict", {"annotations": {names.EVICTION_POLICY: []}}, "does not allow BEMemoryEvict"),
        ("BEMemoryEvict", {"gb": None}, "no fresh sample"),
        ("BEMemoryEvict", {"gb": 0}, "frees nothing"),
        ("BEMemoryEvict", {"metadata": terminating(since_s=1, grace_s=30)}, "on its way out"),
        ("MemoryEvict", {}, f"lacks the label {names.EVICTION_ENABLED}=true"),
        ("MemoryEvict", {"labels": ENABLED, "qos": "LS"}, "priority of 9500 is above the threshold of 7999"),
        ("MemoryAllocatableEvict", {"labels": ENABLED}, "frees nothing"),
        ("BECPUEvict", {"cores": 1}, "frees nothing"),
    ],
)
def test_why_a_pod_is_no_victim(gate, fields, why):
    rank = under(gate, job("a", **{"gb": 1} | fields))["a"]

    assert (rank.place, why in rank.reason) == (None, True), rank


def test_a_pod_that_was_just_refused_waits_for_its_retry():
    pod = job("a", 1)

    assert "refused" in under("BEMemoryEvict", pod, attempts=tried(pod, Verdict.REFUSED))["a"].reason


@pytest.mark.parametrize(
    ("gate", "fields", "why"),
    [
        ("BEMemoryEvict", {"gates": []}, "gate is closed"),
        ("BEMemoryEvict", {"spec": {}}, "resourceUsedThresholdWithBE is not enabled"),
        ("PressureGuard", {}, "the node lends nothing"),
        ("CPUEvict", {"spec": thresholds()}, "evictEnabledPriorityThreshold"),
        ("CPUAllocatableEvict", {"spec": thresholds()}, "allocatableEvictPriorityThreshold"),
    ],
)
def test_why_a_mode_takes_nobody(gate, fields, why):
    rank = under(gate, ASKING[0], **fields)["lone"]

    assert (rank.place, why in rank.reason) == (None, True), rank


def test_by_requests_each_resource_has_an_order_of_its_own():
    mid = job("mid", 1, qos="LS", priority=7000, asks={"mid_memory": "1G"}, labels=ENABLED)

    assert under("MemoryAllocatableEvict", ASKING[0], mid) == {
        "lone": EvictionRank(1, 1, ""),
        "mid": EvictionRank(1, 1, ""),
    }
