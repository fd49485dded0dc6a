"""Under memory_recursiveprot, batch pods inherit whatever protection the services do not use."""

import pytest

from tests.conformance.node import put
from tests.support.rig import GIB

MIB = 2**20
MOUNT = "30 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate{}\n"
LOW = {"resourceQOSStrategy": {"lsClass": {"memoryQOS": {"enable": True, "lowLimitPercent": 100}}}}
JOB = {"containers": {"main": {"limits": {"batch-memory": "12Gi"}, "uses": {"memory": "10Gi"}}}}


def web(used):
    return {"containers": {"app": {"requests": {"memory": "8Gi"}, "uses": {"memory": used}}}}


def start(make_rig, pods, option=",memory_recursiveprot"):
    rig = make_rig(pods, nodeslo=LOW, gates=("CgroupReconcile",))
    put(rig.roots.proc / "self/mountinfo", MOUNT.format(option))
    rig.tick()
    return rig


def grow(rig, used_bytes):
    stat = rig.node.file("web", None, "memory.stat")
    before = str(int(rig.node.use["web"]["memory"]))
    rig.node.use["web"]["memory"] = used_bytes
    stat.write_text(stat.read_text().replace(before, str(used_bytes)))


def test_the_tiers_are_protected_for_what_the_services_use(make_rig):
    rig = start(make_rig, {"web": web("1Gi"), "job": JOB})

    # By the kernel's effective_protection(), the besteffort tier gets what burstable does not claim of the root's.
    claimed = min(GIB, rig["@burstable", "memory.low"])
    assert (claimed, rig["web", "memory.low"]) == (GIB, 8 * GIB)
    assert 0 <= rig["@root", "memory.low"] - claimed <= 32 * MIB


def test_they_follow_the_use_up_to_the_request_and_small_moves_cost_no_write(make_rig):
    rig = start(make_rig, {"web": web("1Gi"), "job": JOB})

    for used_bytes in (GIB + 8 * MIB, GIB - 8 * MIB):
        grow(rig, used_bytes)
        assert rig.tick() == []
    for used_bytes, least, most in ((4 * GIB, 4 * GIB, 4.1 * GIB), (9 * GIB, 8 * GIB, 8 * GIB), (0, 0, 32 * MIB)):
        grow(rig, used_bytes)
        rig.tick()
        assert least <= rig["@root", "memory.low"] == rig["@burstable", "memory.low"] <= most

    rig.restore()
    assert rig.changed() == {}


@pytest.mark.parametrize(("pods", "option"), [({"job": JOB}, ""), ({}, ",memory_recursiveprot")])
def test_where_nobody_would_inherit_the_tiers_have_the_whole_sum(make_rig, pods, option):
    rig = start(make_rig, {"web": web("1Gi"), **pods}, option)

    assert rig["@root", "memory.low"] == 8 * GIB
