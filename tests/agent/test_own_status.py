"""What a tick says in the NodeAgent."""

import pytest
from msgspec.structs import replace

from koordlet.agent.own_status import summarize
from koordlet.api.notices import Notice, Reason, Subject
from koordlet.model.cluster import ClusterState
from koordlet.model.evictions import Attempt, Eviction, Verdict
from koordlet.model.outcome import GaugeSample
from koordlet.model.status import Status
from koordlet.testing import container, pod, snapshot

JOB = Subject("Pod", "default", "job", "")
NODE = snapshot(pod("job", container(batch_cpu=500)), config={"colocation-config": {"enable": True}})


def summary(evicted=(), **fields):
    return summarize(replace(Status(NODE), **fields), ClusterState(NODE.node), evicted, now_s=100, wall_s=86_400)


@pytest.mark.parametrize(
    ("fields", "verdict", "said"),
    [
        ({}, "OK", ""),
        ({"notices": (Notice(Reason.INVALID_SETTING, "its own mistake", JOB),)}, "OK", ""),
        ({"notices": (Notice(Reason.NRI_UNAVAILABLE, "no socket"),)}, "Degraded", "no socket"),
        ({"notices": (Notice(Reason.PAUSED, "paused", severity="warning"),)}, "NotInForce", "paused"),
        ({"notices": (Notice(Reason.HOST_UNUSABLE, "no cgroups"),), "snapshot": None}, "NotInForce", "no cgroups"),
        ({"notices": (Notice(Reason.KILLER_NOT_RUNNING, "no killer"),)}, "Unprotected", "no killer"),
        ({"failed_features": frozenset(["MemoryGuard"])}, "Unprotected", "MemoryGuard has failed"),
        ({"snapshot": replace(NODE, gates=NODE.gates - {"PressureGuard"})}, "Unprotected", "guard is off"),
    ],
)
def test_the_verdict(fields, verdict, said):
    found = summary(**fields)

    assert (found.verdict, said in found.message, bool(found.message)) == (verdict, True, bool(said))


@pytest.mark.parametrize(
    ("gauges", "said"),
    [
        ({"guard_allowed_cpu_cores": 16, "guard_squeezed_pods": 0}, ""),
        ({"guard_allowed_cpu_cores": 3}, "the guard cuts its CPU"),
        ({"guard_squeezed_pods": 1}, "the guard holds its memory down"),
        ({"be_suppress_cpu_cores": 4, "be_suppress_be_used_cpu_cores": 1}, ""),
        ({"be_suppress_cpu_cores": 4, "be_suppress_be_used_cpu_cores": 3.9}, "suppression limits its CPU"),
    ],
)
def test_what_throttles_batch_work(gauges, said):
    assert summary(gauges=tuple(GaugeSample(name, "", value) for name, value in gauges.items())).throttled == said


def test_only_evictions_that_happened_are_reported_with_their_time():
    attempts = [Attempt(Eviction(JOB, "BEMemoryEvict", "short", 1), verdict, at_s=40) for verdict in Verdict]

    [only] = summary(attempts).evictions

    assert (only.time, only.pod, only.reason) == ("1970-01-01T23:59:00Z", "default/job", "short")
