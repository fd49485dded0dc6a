"""The numbers in `top`, and its frame."""

import json
import sys

import pytest

from koordlet.demo.processes import child
from koordlet.insight.meter import Meter
from koordlet.insight.questions import AboutUse
from koordlet.insight.top_screen import View, draw
from tests.conformance.node import put
from tests.insight import kit
from tests.insight.kit import CAPACITY, batch, named, service
from tests.support.apiserver import wait_for
from tests.support.rig import AUTO, BURST

GI = 2**30


def frame_of(rig, seconds=10):
    meter = Meter(lambda: rig.now_s)
    meter.complete(kit.ask(rig, AboutUse()))
    rig.tick(seconds)
    return meter.complete(kit.ask(rig, AboutUse()))


def stall(rig, target, resource, percent):
    put(rig.node.file(target, None, f"{resource}.pressure"), f"some avg10={percent} avg60=0 avg300=0 total=1")


@pytest.mark.parametrize("layout", ["v2-systemd", "v1-cgroupfs"])
def test_pods_and_classes(make_rig, layout):
    pods = {
        "a": service(2, cpu=1.5, throttled=0.4),
        "b": service(1, "2Gi", cpu=0.5),
        "job": batch(3000, cpu=2, memory="4Gi"),
    }
    rig = make_rig(pods, layout=layout, nodeslo=BURST, config=CAPACITY)

    frame = frame_of(rig)

    a, job, services = named(frame.pods)["default/a"], named(frame.pods)["default/job"], named(frame.classes)["LS"]
    assert (a.cpu_request_milli, a.cpu_used_milli, a.burst_milli, a.raised_milli) == (2000, 1500, 2000, 0)
    assert a.throttled_percent == services.throttled_percent == pytest.approx(40, abs=1)
    assert (job.cpu_request_milli, job.memory_used_bytes, job.throttled_percent) == (3000, 4 * GI, 0)
    assert (services.pods, services.memory_request_bytes, set(services.cpu_history_milli)) == (2, 3 * GI, {2000})
    # 60% of 16 CPUs, less the services' 2.
    assert (frame.capacity[0].offered, frame.capacity[0].taken) == (pytest.approx(7600, abs=10), 3000)


def test_the_running_kernels_throttling_and_burst(make_rig):
    rig, meter = make_rig({"busy": service("10m"), "idle": service(1)}, layout="v1-real", nodeslo=BURST), Meter()

    def throttled():
        busy, idle = meter.complete(kit.ask(rig, AboutUse())).pods
        return busy.throttled_percent and (busy.burst_milli, idle.burst_milli, idle.throttled_percent)

    with child([sys.executable, "-S", "-c", "while True: pass"]) as process:
        rig.node.file("busy/app", "cpu/cgroup.procs", None).write_text(str(process.pid))

        assert wait_for(throttled, 60) == (10, 1000, 0)


def test_pressure_and_a_raised_quota(make_rig):
    rig = make_rig({"a": service(1, cpu=1, throttled=1), "b": service(1)}, nodeslo=AUTO)
    stall(rig, "a", "cpu", 12.5)
    stall(rig, "b", "memory", 3)

    [services] = frame_of(rig).classes

    # The ceiling is three times the limit.
    assert (services.cpu_pressure_percent, services.memory_pressure_percent, services.raised_milli) == (12.5, 3, 2000)


def test_what_cannot_be_read_is_unknown_and_not_zero(make_rig):
    rig = make_rig({"a": service(1), "waiting": batch() | {"phase": "Pending"}}, host={"psi": False})
    rig.node.file("a", None, "cpu.stat").write_text("nonsense")
    rig.node.use["a"] = rig.node.use["a/app"] = {"cpu": 0, "throttled": 0}

    a, waiting = frame_of(rig).pods

    assert (a.cpu_used_milli, a.cpu_pressure_percent, a.memory_used_bytes) == (None, None, 0)
    assert (waiting.cpu_used_milli, waiting.throttled_percent, waiting.cpu_request_milli) == (None, None, 1000)


def test_pods_are_sampled_only_while_somebody_watches(make_rig):
    rig = make_rig({"a": service(1, cpu=1)})

    assert not kit.ask(rig, AboutUse()).warm
    rig.tick(2)
    assert kit.ask(rig, AboutUse()).frame.pods[0].cpu_used_milli == 1000
    rig.tick(20)
    assert rig.status.snapshot.usage.pods == {}


@pytest.mark.parametrize(("width", "height"), [(80, 24), (160, 50), (119, 12), (120, 3), (80, 1)])
def test_a_frame_fits_its_terminal(make_rig, width, height):
    pods = {f"[b]\x1b[2J漢字{'n' * 100}-{n}": service(1, cpu=n / 100) for n in range(20)}
    huge = {"huge": batch(2**63 - 1)}

    lines = draw(frame_of(make_rig(pods | huge, config=CAPACITY), 3), View(width, height))

    assert len(lines) == height
    assert [line.plain for line in lines if line.cell_len > width or not line.plain.isprintable()] == []
    shown = [line.plain for line in lines if line.plain.startswith("default/")]
    assert all("-19 " in line for line in shown[:1])
    assert lines[-1].plain.startswith(f"{21 - len(shown)} more pods" if len(shown) < 21 else "by CPU")


def test_off_a_terminal_it_prints_one_plain_frame(koordlet, node):
    before = node.read()

    done, as_json = koordlet("top"), koordlet("top", "-o", "json")

    [job] = [line.split() for line in done.out.splitlines() if line.startswith("default/job")]
    assert (done.code, "\x1b" in done.out, job[1:6]) == (0, False, ["BE", "0.50", "0", "2Gi", "0"])
    assert [row["name"] for row in json.loads(as_json.out)["classes"]] == ["LS", "BE"]
    assert node.read() == before
