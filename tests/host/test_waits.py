"""How long a pod waits, from made-up counters."""

import itertools

import pytest

from koordlet.host.kernel import Host, Roots
from koordlet.host.waits import CpuWaitMeter, MemoryStallMeter
from koordlet.model.usage import Wait
from koordlet.testing import container, pod
from tests.support.builders import view

FREE = view(pod("free", container(requests={"cpu": 1})))
LIMITED = view(pod("limited", container(cpu=1)))
POD_LEVEL = view(pod("shared", container(), resources={"limits": {"cpu": 1}}))


class Counters:
    def __init__(self, folder):
        self.cgroups, self.proc = folder / "cgroup", folder / "proc"
        self.put(self.cgroups / "cgroup.controllers", "cpu memory")
        self.host = Host(Roots(self.cgroups, self.proc, folder, folder, folder))

    @staticmethod
    def put(path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def stalled(self, cgroup, resource, total_us):
        lines = f"some avg10=0.00 avg60=0.00 avg300=0.00 total={total_us}\nfull avg10=0 avg60=0 avg300=0 total=7\n"
        self.put(self.cgroups / cgroup / f"{resource}.pressure", lines)

    def cpu(self, of, *, waited_ms, ran_ms, throttled_ms=0):
        self.stalled(of.cgroup, "cpu", waited_ms * 1000)
        self.put(self.cgroups / of.cgroup / "cpu.stat", f"usage_usec {ran_ms * 1000}\nthrottled_usec 0\n")
        self.put(self.cgroups / of.containers[0].cgroups[0] / "cpu.stat", f"throttled_usec {throttled_ms * 1000}\n")

    def threads(self, of, **waited_and_ran_ms):
        ids = [name.removeprefix("t") for name in waited_and_ran_ms]
        self.put(self.cgroups / of.containers[0].cgroups[0] / "cgroup.threads", "\n".join(ids))
        for thread, (waited_ms, ran_ms) in zip(ids, waited_and_ran_ms.values(), strict=True):
            self.put(self.proc / thread / "schedstat", f"{ran_ms * 10**6} {waited_ms * 10**6} 5\n")

    def memory(self, of, *, stalled_ms, root_ms, hits=0):
        self.stalled("kubepods", "memory", root_ms * 1000)
        self.stalled(of.cgroup, "memory", stalled_ms * 1000)
        self.put(self.cgroups / of.cgroup / "memory.events", f"low 0\nhigh {hits}\nmax 0\n")


@pytest.fixture
def counters(tmp_path):
    made = Counters(tmp_path)
    yield made
    made.host.tree.close_except(())


def polls(counters, of):
    meter, times_s = CpuWaitMeter(counters.host, pytest.fail), itertools.count(1000)
    return meter, lambda: meter.measure([of], next(times_s)).get(of.cgroup)


def test_a_wait_is_the_rise_of_the_stall_time(counters):
    _, poll = polls(counters, FREE)
    counters.cpu(FREE, waited_ms=500, ran_ms=9000)
    assert poll() is None
    counters.cpu(FREE, waited_ms=520, ran_ms=9060)

    assert poll() == Wait(20_000, 60_000, 10**6)


def test_running_counts_for_one_cpu_as_stalling_does(counters):
    _, poll = polls(counters, FREE)
    counters.cpu(FREE, waited_ms=0, ran_ms=0)
    poll()
    counters.cpu(FREE, waited_ms=20, ran_ms=8000)

    assert poll() == Wait(20_000, 10**6, 10**6)


@pytest.mark.parametrize("limited", [LIMITED, POD_LEVEL], ids=["its own limit", "the pod's"])
def test_what_its_own_quota_causes_is_left_out(counters, limited):
    _, poll = polls(counters, limited)
    waits = []
    # The kernel sums throttling over the CPUs, so it may exceed the stall time.
    for waited_ms, throttled_ms in ((100, 100), (140, 140), (200, 260), (270, 300)):
        counters.cpu(limited, waited_ms=waited_ms, ran_ms=0, throttled_ms=throttled_ms)
        waits.append(poll())

    assert [wait and wait.waited_us for wait in waits] == [None, 0, 0, 30_000]


def test_what_the_quota_of_a_cgroup_that_the_pod_made_later_causes_is_left_out_too(counters):
    meter, nested = CpuWaitMeter(counters.host, pytest.fail), counters.cgroups / FREE.containers[0].cgroups[0] / "inner"
    counters.cpu(FREE, waited_ms=0, ran_ms=0)
    meter.measure([FREE], 1000)
    counters.put(nested / "cpu.max", "10000 100000")
    for poll in range(1, 5):
        counters.cpu(FREE, waited_ms=90 * poll, ran_ms=10 * poll)
        counters.put(nested / "cpu.stat", f"throttled_usec {90_000 * poll}\n")
        waits = meter.measure([FREE], 1030 + poll)

    assert waits == {FREE.cgroup: Wait(0, 10_000, 10**6)}


def test_without_psi_the_threads_delays_are_summed_and_a_new_thread_brings_no_past(counters):
    meter, poll = polls(counters, FREE)
    counters.threads(FREE, t11=(100, 1000), t12=(200, 2000))
    poll()
    counters.threads(FREE, t11=(104, 1010), t12=(203, 2020), t13=(9000, 9000))

    assert poll() == Wait(7000, 30_000, 10**6)
    assert not meter.no_signal


def test_with_neither_signal_the_meter_says_that_it_has_none(counters):
    meter, poll = polls(counters, FREE)
    counters.threads(FREE, t0=(0, 0))  # as a thread of another PID namespace is listed

    assert (poll(), poll(), meter.no_signal) == (None, None, True)


@pytest.mark.parametrize(("hits", "shares"), [(0, {FREE.cgroup: 0.25}), (3, {})], ids=["the node's doing", "its own"])
def test_a_memory_stall_counts_unless_the_pod_met_its_own_limit(counters, hits, shares):
    meter = MemoryStallMeter(counters.host)
    counters.memory(FREE, stalled_ms=100, root_ms=100)
    meter.measure("kubepods", [FREE], 10)
    counters.memory(FREE, stalled_ms=600, root_ms=600, hits=hits)

    assert meter.measure("kubepods", [FREE], 12) == shares


def test_without_psi_memory_stalls_are_unknown_and_not_zero(counters):
    assert MemoryStallMeter(counters.host).measure("kubepods", [FREE], 10) is None
