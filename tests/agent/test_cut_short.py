"""A tick that a hung read cuts short is made again. Here the hang is staged, so no thread is left behind."""

import pytest

from cgroups.files import Abandoned, OpenFiles
from tests.agent.process_kit import PODS, file_of
from tests.support.fake_resctrl import FakeResctrl
from tests.support.rig import BURST, PROTECT

GATES = ["BatchResource", "CPUBurst", "CgroupReconcile", "RdtResctrl", "SystemConfig"]
NODESLO = BURST | {
    "resourceQOSStrategy": PROTECT["resourceQOSStrategy"] | {"beClass": {"resctrlQOS": {"enable": True}}},
    "systemStrategy": {"watermarkScaleFactor": 321},
}


@pytest.fixture
def start(make_rig, monkeypatch):
    def make(*, dry_run):
        rig = make_rig(PODS, gates=GATES, nodeslo=NODESLO)
        FakeResctrl(rig.roots.sys_fs / "resctrl", monkeypatch)
        return rig.start(dry_run=dry_run)

    return make


def hang(rig, path):
    """Until the path is taken out of the set that this returns."""
    files = rig.pipeline._host.tree.files

    def read(wanted, **options):
        if wanted == str(path):
            files.set_aside.add(wanted)
            raise Abandoned
        return OpenFiles.read(files, wanted, **options)

    files.read = read
    with pytest.raises(Abandoned):
        rig.tick()
    del files.read
    return files.set_aside


@pytest.mark.parametrize(("target", "name"), [("web/app", "memory.min"), ("job/main", "cgroup.threads")])
def test_a_plan_leaves_out_only_the_file_that_hangs(start, target, name):
    rig = start(dry_run=True)
    undisturbed, path = {write.path for write in rig.tick()}, rig.node.file(target, None, name)

    hang(rig.start(dry_run=True), path)

    assert {write.path for write in rig.tick()} == undisturbed - {str(path)}
    assert {"watermark_scale_factor", "schemata", "cpu.max"} < {each.rpartition("/")[2] for each in undisturbed}


def test_a_single_pass_goes_on_to_what_comes_after_the_file_that_hangs(start):
    rig = start(dry_run=False)
    hang(rig, rig.node.file("web/app", None, "memory.min"))

    assert "RdtResctrl" in {write.policy for write in rig.tick()}


def test_a_file_that_hung_before_its_first_write_is_written_once_it_answers(start):
    rig = start(dry_run=False)
    set_aside = hang(rig, file_of(rig.node, "job/main", "quota"))
    rig.tick(15)
    assert (rig["job/main", "quota"], "it hangs" in rig.warnings) == ("max", True)

    set_aside.clear()
    rig.tick(5)

    assert (rig["job/main", "quota"], "it hangs" in rig.warnings) == (50_000, False)
