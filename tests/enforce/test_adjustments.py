"""What the runtime is asked to set, and what becomes of it, through the whole pipeline."""

import errno
import shutil
from pathlib import Path

import pytest

from cgroups.cpulist import render_cpu_list
from koordlet.enforce.journal import Journal
from koordlet.model.creation import CreateContainerRequest, Limits
from tests.conformance.objects import id_of
from tests.conformance.play import overlay
from tests.nri import containers
from tests.support.rig import JOB, PAUSED, intercept_writes

MAIN, GI = "job/main", 2**30
LIMITS = {"shares": 512, "quota": 50_000, "memory": 2 * GI}
GATES = ("BatchResource", "CPUSetAllocator", "BECPUSuppress", "PressureGuard")
PINNED = {
    "qos": "LSR",
    "annotations": {"scheduling.koordinator.sh/resource-status": {"cpuset": "2-3"}},
    "containers": {"main": {"limits": {"cpu": 2, "memory": "1Gi"}}},
}
SUPPRESS = {"resourceUsedThresholdWithBE": {"enable": True}}
GUARD = {"extensions": {"koordlet": {"pressureGuard": {"enable": True}}}}
LAYOUTS = pytest.mark.parametrize(
    "options",
    [{"layout": "v2-systemd"}, {"layout": "v2-crio", "host": {"crun": True}}, {"layout": "v1-cgroupfs"}],
    ids=["containerd", "crun", "v1"],
)


def limited(**limits):
    return overlay(JOB, {"containers": {"main": {"limits": limits}}})


@pytest.fixture
def before_creation(make_rig):
    def make(pod=JOB, *, swap=True, gates=GATES, **options):
        rig = make_rig({"job": pod}, gates=gates, **options)
        if swap:
            containers.account_for_swap(rig.node)
        containers.remove(rig.node, MAIN)
        rig.load(containers.write_unnamed(rig.node, rig.case, MAIN))
        rig.tick()
        return rig

    return make


def ask(rig, **given):
    """The fields that are set. Without `given`, for a BestEffort container."""
    folder, limits = rig.node.dirs["job"].rpartition("/")[2], Limits(**{"shares": 2, "period_us": 100_000} | given)
    asked = rig.pipeline.container_hook.adjust(CreateContainerRequest(folder, "main", id_of(MAIN), limits))
    fields = {"shares": asked.shares, "quota": asked.quota_us, "period": asked.period_us, "memory": asked.memory_bytes}
    return {name: value for name, value in (fields | {"cpus": render_cpu_list(asked.cpus)}).items() if value}


def held(rig):
    return rig[MAIN, "quota"], rig[MAIN, "memory.max"]


def waiting(rig):
    journal = Journal(rig.state_dir / "nri", (rig.roots.proc / "sys/kernel/random/boot_id").read_text().strip())
    journal.load()
    return list(journal)


@pytest.mark.parametrize(
    ("pod", "options", "given", "asked"),
    [
        pytest.param(JOB, {}, {}, LIMITS, id="batch limits"),
        pytest.param(JOB, {}, {"period_us": 50_000}, LIMITS | {"quota": 25_000}, id="the kubelet's period"),
        pytest.param(JOB, {}, {"period_us": 0}, LIMITS | {"period": 100_000}, id="a period only if there is none"),
        pytest.param(
            limited(cpu="300m", memory="3Gi"),
            {},
            {"shares": 307, "quota_us": 30_000, "memory_bytes": 3 * GI},
            {"memory": 2 * GI},
            id="only what tightens, and no weight whose original is unsure",
        ),
        pytest.param(JOB, {"gates": ("CPUBurst",)}, {}, {}, id="a closed gate"),
        pytest.param(JOB, {"node": PAUSED}, {}, LIMITS, id="a paused node"),
        pytest.param(PINNED, {"node": PAUSED}, {"shares": 2048}, {}, id="a paused node pins nothing"),
        pytest.param(JOB | PAUSED, {}, {}, LIMITS, id="pausing a pod is no way round its limits"),
        pytest.param(PINNED | {"annotations": PINNED["annotations"] | PAUSED["annotations"]}, {}, {}, {}, id="paused"),
        pytest.param(PINNED, {}, {"shares": 2048, "quota_us": 200_000}, {"cpus": "2-3"}, id="a pinned pod"),
        pytest.param(JOB, {}, {"cpus": 0xFFFF}, {}, id="a static CPU manager would put them in the pod's status"),
        pytest.param(JOB, {"swap": False}, {}, {"shares": 512, "quota": 50_000}, id="runc would fail without swap"),
        pytest.param(JOB, {"nodeslo": SUPPRESS}, {}, LIMITS, id="v2 under suppression"),
    ],
)
def test_what_is_asked_for(before_creation, pod, options, given, asked):
    assert ask(before_creation(pod, **options), **given) == asked


def test_on_a_paused_v1_node_the_tier_may_have_any_quota(before_creation):
    assert ask(before_creation(layout="v1-cgroupfs", node=PAUSED)) == {"shares": 512, "memory": 2 * GI}


@pytest.mark.parametrize(("of_pod", "asked"), [("0-15", True), ("4-7", False)])
def test_on_v1_no_cpus_are_asked_for_that_the_pod_lacks(before_creation, of_pod, asked):
    reserving = {"annotations": {"node.koordinator.sh/reservation": '{"reservedCPUs": "0-1"}'}}
    rig = before_creation(layout="v1-cgroupfs", node=reserving)
    rig["job", "cpuset"] = of_pod

    assert ("cpus" in ask(rig)) == asked


@pytest.mark.parametrize("nodeslo", [{}, GUARD])
def test_on_v1_neither_lending_nor_the_guard_caps_the_tier(before_creation, nodeslo):
    lending = {"allocatable": {"kubernetes.io/batch-cpu": "8000"}}

    assert ask(before_creation(layout="v1-cgroupfs", node=lending, nodeslo=nodeslo)) == LIMITS


@pytest.mark.parametrize(("pod", "nodeslo"), [(JOB, SUPPRESS), (JOB | PAUSED, {})])
def test_on_v1_no_quota_is_asked_for_that_a_parents_might_refuse(before_creation, pod, nodeslo):
    assert ask(before_creation(pod, layout="v1-cgroupfs", nodeslo=nodeslo)) == {"shares": 512, "memory": 2 * GI}


@pytest.mark.parametrize(("layout", "first_us"), [("v1-docker", 25_000), ("v1-cgroupfs", 25_500)])
def test_under_systemd_a_quota_is_whole_percents_until_the_tick_sets_the_rest(before_creation, layout, first_us):
    rig = before_creation(limited(**{"batch-cpu": 255}), layout=layout)

    containers.start(rig.node, MAIN, **ask(rig))

    assert (rig[MAIN, "quota"], rig["job", "quota"]) == (first_us, 25_500)
    rig.edit().tick()
    assert rig[MAIN, "quota"] == 25_500
    rig.restore()
    assert rig.changed() == {}


@LAYOUTS
@pytest.mark.parametrize("new_runc", [False, True])
def test_it_stays_until_the_status_names_the_container_and_goes_with_its_gate(before_creation, options, new_runc):
    rig = before_creation(**options)
    containers.start(rig.node, MAIN, **ask(rig), new_runc=new_runc)

    assert [write.path for write in rig.tick(12) if not write.path.startswith("NRI:")] == []
    assert not any(write.repair for write in rig.edit().tick(5))
    assert (held(rig), rig[MAIN, "shares"], waiting(rig)) == ((50_000, 2 * GI), 20 if rig.node.v2 else 512, [])

    rig.gates = ()
    rig.start().tick()
    assert (rig.changed(), rig.warnings) == ({}, "")
    assert containers.swap(rig.node, MAIN) == ("0" if rig.node.v2 else "-1")


def test_each_value_is_reported_with_its_reason(before_creation):
    rig = before_creation()
    ask(rig)

    assert {(write.file, write.old, write.new, str(write.owner), write.reason) for write in rig.tick()} == {
        ("cpu.weight", "1", "20", "default/job/main", "batch-cpu request 500m"),
        ("cpu.max", "max", "50000", "default/job/main", "batch-cpu limit 500m"),
        ("memory.max", "max", str(2 * GI), "default/job/main", "batch-memory limit 2Gi"),
    }


@LAYOUTS
def test_a_tick_between_the_runtimes_mkdir_and_its_writes_loses_nothing(before_creation, options):
    rig = before_creation(**options)
    asked = ask(rig)
    containers.start(rig.node, MAIN, shares=1024)
    rig.tick(5)

    containers.start(rig.node, MAIN, **asked)
    rig.edit().tick()

    assert held(rig) == (50_000, 2 * GI)
    rig.restore()
    assert rig.changed() == {}


@LAYOUTS
@pytest.mark.parametrize("ticks", [0, 1], ids=["restore alone", "after another agent"])
def test_restore_after_a_crash_before_the_cgroup_was_made(before_creation, monkeypatch, options, ticks):
    rig = before_creation(**options)
    asked, written = ask(rig), []
    rig.kill()
    containers.start(rig.node, MAIN, **asked)
    intercept_writes(monkeypatch, lambda write, proceed: (written.append(Path(write.path)), proceed()))
    if ticks:
        rig.tick(ticks)

    assert rig.restore()[1]

    assert (rig.changed(), waiting(rig)) == ({}, [])
    memory = [path.name for path in written if id_of(MAIN) in str(path) and path.name.startswith("memory")]
    assert rig.node.v2 or memory == ["memory.memsw.limit_in_bytes", "memory.limit_in_bytes"]


@LAYOUTS
def test_pinned_cpus_are_undone_though_nothing_else_was_ever_written(before_creation, options):
    rig = before_creation(PINNED, **options)
    containers.start(rig.node, MAIN, shares=2048, quota=200_000, memory=GI, new_runc=False, **ask(rig))
    rig.kill()
    rig["job/@sandbox", "cpuset"] = rig.before["job/@sandbox", "cpuset"]
    (rig.state_dir / "journal.jsonl").unlink()
    assert rig[MAIN, "cpuset"] == "2-3"

    rig.restore()

    assert rig.changed() == {}


def test_a_kubelet_that_writes_no_quotas_is_given_none_back(before_creation):
    rig = before_creation(limited(cpu=1))
    containers.start(rig.node, MAIN, **ask(rig, shares=1024))
    rig.edit().tick()
    assert rig[MAIN, "quota"] == 50_000

    rig.restore()

    assert rig[MAIN, "quota"] == "max"


def test_the_runtime_may_have_given_up_waiting_for_the_answer(before_creation):
    rig = before_creation(limited(**{"batch-cpu": 255}))
    containers.start(rig.node, MAIN)
    rig.edit().tick()

    ask(rig)  # read late, by an agent that was stopped
    rig.tick()

    assert rig[MAIN, "quota"] == 25_500
    rig.restore()
    assert rig.changed() == {}


def test_a_container_that_never_starts_is_forgotten(before_creation):
    rig = before_creation()
    ask(rig)
    rig.tick()
    rig.now_s += 290
    rig.tick()
    assert len(waiting(rig)) == 3

    rig.tick(11)

    assert waiting(rig) == []


def test_with_a_full_state_folder_nothing_is_asked_for_and_the_rest_can_be_undone(before_creation, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    rig = before_creation()
    containers.start(rig.node, MAIN, **ask(rig))
    monkeypatch.setattr(Journal, "_store", full)

    assert ask(rig) == {}
    rig.edit().tick(2)
    rig.restore()
    assert rig.changed() == {}


def test_damage_to_its_journal_is_named(before_creation):
    rig = before_creation()
    ask(rig)
    with (rig.state_dir / "nri/journal.jsonl").open("a") as file:
        file.write("damage\n")

    rig.start().tick()

    assert "nri/journal.jsonl is damaged" in rig.warnings
    assert len(waiting(rig)) == 3


def test_format_1_of_its_journal_is_undone(make_rig):
    """Released agents have written this format. The file must never be regenerated."""
    rig = make_rig({"job": JOB}, layout="v2-cgroupfs")
    (rig.state_dir / "nri").mkdir()
    shutil.copy(Path(__file__).with_name("nri-journal-format-1.jsonl"), rig.state_dir / "nri/journal.jsonl")
    containers.start(rig.node, MAIN, **LIMITS)

    assert rig.restore()[1]

    assert rig.changed() == {}
