"""What Linux accepts for the knobs that constrain each other. test_order.py checks it against the running kernel.

From kernel/sched/core.c (tg_set_cfs_bandwidth, tg_cfs_schedulable_down), kernel/sched/fair.c
(sched_group_set_shares) and kernel/cgroup/cpuset.c (validate_change).
"""

from hypothesis import strategies as st

NO_QUOTA = 2**63 - 1
TREE = ("t", "t/a", "t/a/x", "t/a/x/in", "t/a/y", "t/b", "t/b/z")
DEFAULT_WEIGHT = 1024


def parent(cgroup):
    return cgroup.rpartition("/")[0]


def quota_above(state, cgroup):
    while cgroup := parent(cgroup):
        if state[cgroup]["cpu.max"] != NO_QUOTA:
            return state[cgroup]["cpu.max"]
    return NO_QUOTA


def legal(state, *, v2):
    for cgroup, knobs in state.items():
        if knobs["cpu.max.burst"] > knobs["cpu.max"]:
            return False
        if not v2 and NO_QUOTA > knobs["cpu.max"] > quota_above(state, cgroup):
            return False
        if not v2 and parent(cgroup) and knobs["cpuset.cpus"] & ~state[parent(cgroup)]["cpuset.cpus"]:
            return False
    return True


def write(state, cgroup, knob, value, *, v2):
    """Applies the write and returns True, or refuses it."""
    knobs = state[cgroup] | {knob: value}
    if knob == "cpu.idle" and value != state[cgroup][knob]:
        knobs["cpu.weight"] = DEFAULT_WEIGHT
    if (knob == "cpu.weight" and knobs["cpu.idle"]) or not legal(state | {cgroup: knobs}, v2=v2):
        return False
    state[cgroup] = knobs
    return True


@st.composite
def legal_states(draw, *, v2, cpus=8):
    state = {}
    for cgroup in TREE:
        max_us = 800_000 if v2 else min(quota_above(state, cgroup), 800_000)
        quota_us = draw(st.just(NO_QUOTA) | st.integers(1000, max_us))
        allowed = (1 << cpus) - 1 if v2 or not parent(cgroup) else state[parent(cgroup)]["cpuset.cpus"]
        idle = draw(st.sampled_from([0, 0, 1]))
        state[cgroup] = {
            "cpu.max": quota_us,
            "cpu.max.burst": draw(st.just(0) | st.integers(0, min(quota_us, 800_000))),
            "cpuset.cpus": draw(st.integers(1, allowed)) & allowed or allowed,
            "cpu.idle": idle,
            "cpu.weight": DEFAULT_WEIGHT if idle else draw(st.integers(2, 4096)),
        }
    return state
