import os

import pytest

from cgroups.files import OpenFiles
from koordlet.model.usage import Series
from tests.conformance.play import overlay
from tests.support.rig import AUTO, BURST, HOT, JOB, WEB

COLOCATION = {"colocation-config": {"enable": True}}
BUSY = overlay(WEB, {"containers": {"app": {"uses": {"cpu": 1.5, "memory": "3G"}}}})


@pytest.mark.parametrize("layout", ["v2-systemd", "v1-cgroupfs"])
def test_usage_of_the_node_a_pod_and_the_rest(make_rig, layout):
    rig = make_rig({"web": BUSY}, layout=layout, host={"system": {"cpu": 2, "memory": "1G"}}, config=COLOCATION)
    rig.tick(3)
    usage = rig.status.snapshot.usage

    histories = (usage.node, usage.pods[rig.node.dirs["web"]], usage.system)
    assert [each.cpu_milli.mean(0) for each in histories] == pytest.approx([3500, 1500, 2000], abs=1)
    assert [each.memory_bytes.mean(0) for each in histories] == pytest.approx([4e9, 3e9, 1e9], abs=1024)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        pytest.param({"nodeslo": BURST}, set(), id="static burst needs none"),
        pytest.param({"nodeslo": AUTO}, {"cpu.stat"}, id="quota burst"),
        pytest.param({"config": COLOCATION}, {"cpu.stat", "memory.stat"}, id="capacity"),
        pytest.param({"config": COLOCATION, "nodeslo": AUTO, "gates": []}, set(), id="closed gates"),
        pytest.param(
            {"gates": ["PSICollector"]},
            {"cpu.pressure", "memory.pressure", "io.pressure", "cpu.stat"},
            id="pressure and throttling",
        ),
    ],
)
def test_only_what_is_needed_is_read(make_rig, monkeypatch, options, expected):
    rig, read, real_read = make_rig({"web": HOT, "job": JOB}, **options), set(), OpenFiles.read
    monkeypatch.setattr(OpenFiles, "read", lambda self, path, **how: read.add(path) or real_read(self, path, **how))

    rig.tick(3)

    read.remove(str(rig.node.root / "cgroup/kubepods.slice/cpu.pressure"))  # the probe of what the kernel can do
    assert {path.rpartition("/")[2] for path in read if path.endswith((".stat", ".pressure"))} == expected


def test_a_counter_that_falls_gives_no_sample(make_rig):
    rig = make_rig({"web": WEB}, config=COLOCATION)
    rig.tick(2)
    rig.node.file("web", None, "cpu.stat").write_text("usage_usec 5\n")

    rig.tick()

    assert rig.status.snapshot.usage.pods[rig.node.dirs["web"]].cpu_milli.last(rig.now_s) is None


def test_a_collector_that_fails_fails_alone_and_nothing_is_offered_on_a_guess(make_rig):
    rig = make_rig({"job": JOB}, config=COLOCATION)
    (rig.roots.proc / "meminfo").unlink()

    rig.tick(3)

    assert "meminfo" in rig.warnings
    assert "memory usage has no samples" in rig.warnings
    assert (rig.status.offer, rig["job", "quota"]) == (None, 50_000)


def test_a_series_forgets_what_is_older_than_it_keeps():
    series = Series()
    for second in range(10_000):
        series.add(second, second, keep_s=100)

    assert series.mean(9_990) == 9_994.5
    assert series.mean(0) > 9_940
    assert (series.last(9_999), series.last(10_000), series.began_s) == (9_999, None, 0)


def test_a_steady_tick_opens_no_counter(make_rig, monkeypatch):
    rig, opened, real_open = make_rig({"web": WEB, "job": JOB}, nodeslo=AUTO, config=COLOCATION), [], os.open
    rig.tick(12)
    monkeypatch.setattr(os, "open", lambda path, *more: opened.append(str(path)) or real_open(path, *more))

    rig.tick(8)

    counters = (".stat", ".pressure", ".current")
    assert [path for path in opened if "/cgroup/" in path and path.endswith(counters)] == []
