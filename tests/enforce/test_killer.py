"""The killer process's choices, on plain folders. The kills themselves need a real kernel: see tests/e2e."""

import queue

import pytest

from cgroups.hierarchy import Hierarchy
from koordlet.api.notices import Reason, Subject
from koordlet.enforce import killer, killer_process
from koordlet.enforce.killer import Killer
from koordlet.enforce.killer_process import GrowthWatch, ThrottleWatch
from koordlet.model.evictions import Eviction
from koordlet.model.outcome import KillOrder
from koordlet.model.snapshot import Tiers

MB = 10**6


@pytest.fixture
def throttled(tmp_path):
    (tmp_path / "cgroup.controllers").touch()
    for name in "ab":
        (tmp_path / "kubepods" / name).mkdir(parents=True)
        (tmp_path / "kubepods" / name / "memory.max").write_text("2000000000\n")
    (tmp_path / "kubepods/memory.high").write_text("1000\n")
    (tmp_path / "kubepods/memory.current").write_text("1011\n")
    return tmp_path / "kubepods"


def throttle_kills(kubepods, currents):
    """Who is killed at which second."""
    order = {"kubepods": kubepods, "victims": [str(kubepods / name) for name in ("gone", "a", "b")]}
    watch, kills = ThrottleWatch(order), {}
    watch.arm(order)
    for second, current in enumerate(currents):
        (kubepods / "memory.current").write_text(f"{current}\n")
        watch.poll(second, lambda folder, second=second: kills.update({second: folder[-1]}))
    return kills


@pytest.mark.parametrize(
    ("currents", "kills"),
    [
        pytest.param([1010] * 6, {}, id="nobody sleeps under 1% over"),
        pytest.param([900, 1100, 900, 1100, 900], {}, id="the agent ends each stall in time"),
        pytest.param([900, 1100, 1100, 900, 900], {2: "a"}, id="one victim is enough"),
        pytest.param([50 * MB, 40 * MB, 30 * MB, 20 * MB, 900], {}, id="reclaim is at work"),
        pytest.param([900] + [1100] * 8, {2: "a", 4: "b"}, id="the stall goes on"),
    ],
)
def test_on_v2_a_stall_costs_a_victim(throttled, currents, kills):
    assert throttle_kills(throttled, currents) == kills
    assert (throttled / "a/memory.max").read_text() == "2000000000\n"


def growth_kills(root, steps, *, requested_mb=9000, doomed=0, tmpfs="", guests=""):
    """Each step is a second: the services' MB, and each victim's. All may use 5,000 MB."""
    watch, kills = GrowthWatch(lambda folder: None), {}
    order = {"kubepods": root / "all", "best_effort": root / "tier", "victims": [str(root / name) for name in "abc"]}
    order["guests"] = [str(root / name) for name in guests]
    watch.arm(order | {"doomed": doomed, "threshold_bytes": 5000 * MB, "requested_bytes": requested_mb * MB})

    for step, (services, *victims) in enumerate(steps):
        sizes = {"all": services + sum(victims), "tier": sum(victims), **dict(zip("abc", victims, strict=False))}
        for name, size in sizes.items():
            (root / name).mkdir(exist_ok=True)
            stat = (
                f"total_cache {9000 * MB}\ntotal_shmem {size * MB * (name == tmpfs)}\ntotal_inactive_anon {size * MB}\n"
            )
            (root / name / "memory.stat").write_text(stat)
        watch.poll(step, lambda folder, step=step: kills.update({folder[-1]: step}))
    return kills


@pytest.mark.parametrize(
    ("steps", "fields", "kills"),
    [
        pytest.param([(2900, 1000, 1000)] * 3, {}, {}, id="at rest under the threshold"),
        pytest.param([(3100, 1000, 1000)] * 3, {}, {"a": 0}, id="over it, and a dying victim counts as freed"),
        pytest.param([(0, 1000, 1000), (700, 1000, 1000), (1400, 1000, 1000)], {}, {"a": 2}, id="2,100 MB in 3 s"),
        pytest.param([(0, 1000, 1000), (1200, 1000, 1000)], {}, {"a": 1, "b": 1}, id="one victim is too little"),
        pytest.param([(0, 1000, 1000), (1200, 1000, 1000)], {"requested_mb": 2900}, {}, id="the requests fit"),
        pytest.param([(0, 1000), (0, 2500)], {}, {}, id="a batch pod starts"),
        pytest.param([(0, 3000), (0, 4600)], {}, {"a": 1}, id="a batch pod is about to take it all"),
        pytest.param([(0, 1000, 1000)] * 12, {"doomed": 1}, {"a": 0}, id="the tick's choice is killed once"),
        pytest.param([(3100, 1000, 1000)], {"tmpfs": "a"}, {"b": 0}, id="a kill frees no tmpfs"),
        pytest.param([(3100, 1000, 1000)], {"tmpfs": "a", "guests": "a"}, {"a": 0}, id="but for a sandbox's"),
        pytest.param([(4100, 1000), (4100, 0), (4100, 1000)], {}, {"a": 2}, id="a restarted victim is killed again"),
    ],
)
def test_on_v1_it_kills_ahead_of_growth(tmp_path, steps, fields, kills):
    assert growth_kills(tmp_path, steps, **fields) == kills


def test_a_v1_kill_puts_the_limit_back(tmp_path, monkeypatch):
    limit = tmp_path / "memory.limit_in_bytes"
    limit.write_text("2000000000\n")
    monkeypatch.setattr(killer_process, "_push", lambda folder: limit.write_text("1\n"))

    killer_process._kill_v1(str(tmp_path))

    assert limit.read_text() == "2000000000\n"


def order_for(name):
    eviction = Eviction(Subject("Pod", "default", name, "uid"), "PressureGuard", "a stall", 1, killed=True)
    tiers = Tiers("kubepods", "kubepods/burstable", "kubepods/besteffort")
    return KillOrder(tiers, {f"kubepods/{name}": eviction}, 0, 0, 0), eviction


def test_the_process_needs_no_further_word_and_its_victim_is_evicted(throttled):
    (order, eviction), evicted = order_for("b"), queue.SimpleQueue()
    running = Killer(Hierarchy(throttled.parent), evicted.put)

    running.follow(order)

    assert evicted.get(timeout=60) == eviction
    running.close()


def test_a_process_that_cannot_start_is_named(throttled, monkeypatch):
    monkeypatch.setattr(killer.sys, "executable", "/nonexistent")
    running = Killer(Hierarchy(throttled.parent), print)

    running.follow(order_for("a")[0])

    assert [notice.reason for notice in running.notices] == [Reason.KILLER_NOT_RUNNING]
