import errno
import json
from pathlib import Path

import pytest

from cgroups.knobs import MEMORY_SWAP
from cgroups.tunables import Tunable, disk_place
from koordlet.enforce import journal
from koordlet.enforce.backends.cgroup import executor
from koordlet.enforce.backends.tunables import TUNABLES_SCOPE
from koordlet.enforce.journal import Entry, Journal, StateError
from tests.support.rig import AUTO, BURST, HOT, JOB, PROTECT, WEB, Crash, intercept_writes

BOOT = "11111111-2222-3333-4444-555555555555"
FORMAT_1 = Path(__file__).with_name("journal-format-1.jsonl")


def loaded(folder, boot_id=BOOT, *, lock=False):
    opened = Journal(folder, boot_id)
    if lock:
        opened.lock()
    opened.load()
    return opened


def test_format_1_opens_whole(tmp_path):
    """Released agents have written this format. The file must never be regenerated."""
    (tmp_path / "journal.jsonl").write_bytes(FORMAT_1.read_bytes())
    pod = "kubepods/burstable/pod1"

    opened = loaded(tmp_path)

    assert opened.notices == ()
    assert set(opened) == {
        Entry(pod, f"{pod}/c1", "cpu.max", 41, "200000", ("240000", "288000"), ("CPUBurst",), 2000),
        Entry("", "kubepods", "memory.min", 7, "0", ("536870912",), ("CgroupReconcile",)),
        Entry("resctrl", "BE", "resctrl.group", 9, "absent", ("present",), ("RdtResctrl",)),
        Entry("resctrl", "BE", "resctrl.schemata", 9, "L3:0=3ff\nMB:0=100", ("L3:0=7\nMB:0=90",), ("RdtResctrl",)),
        Entry("resctrl", f"{pod}/c1", "resctrl.tasks", 41, "", ("BE",), ("RdtResctrl",)),
    }


def test_format_1_with_dials_and_adopted_values_opens_whole(tmp_path):
    """Likewise. test_adjustments.py has the one in `nri/`."""
    (tmp_path / "journal.jsonl").write_bytes(FORMAT_1.with_stem("journal-format-1-dials").read_bytes())
    tier, job, unlimited = "kubepods/besteffort", "kubepods/besteffort/pod2", "rbps=max wbps=max riops=max wiops=max"
    slowed = "rbps=max wbps=1048576 riops=max wiops=max"

    assert set(loaded(tmp_path)) == {
        Entry(TUNABLES_SCOPE, "vm/min_free_kbytes", Tunable.SYSCTL, 0, "67584", ("4724464",), ("SystemConfig",)),
        Entry(TUNABLES_SCOPE, disk_place(tier, "8:16"), Tunable.IO_MAX, 8, unlimited, (slowed,), ("BlkIOReconcile",)),
        Entry(TUNABLES_SCOPE, "kubepods/burstable/pod1/c1", Tunable.OOM_SCORE, 41, "998", ("500",), ("OOMScoreAdj",)),
        Entry(job, f"{job}/c2", MEMORY_SWAP.name, 52, "max", ("67108864",), ("BatchResource",)),
        Entry("", tier, "cpu.max", 8, "max", ("150000",), ("Takeover", "BECPUSuppress")),
    }


def test_another_boot_starts_clean(tmp_path):
    (tmp_path / "journal.jsonl").write_bytes(FORMAT_1.read_bytes())
    assert list(loaded(tmp_path, "another boot")) == []


def test_a_later_format_is_refused_and_left_alone(tmp_path):
    (tmp_path / "journal.jsonl").write_text(json.dumps({"version": 2, "bootId": BOOT}) + "\n")
    with pytest.raises(StateError, match="format 2"):
        loaded(tmp_path)


def test_an_earlier_releases_journal_torn_at_any_byte_gives_the_records_before_the_tear(tmp_path):
    content = FORMAT_1.read_bytes()
    for length in range(content.index(b"\n") + 1, len(content)):
        (tmp_path / "journal.jsonl").write_bytes(content[:length])
        torn = loaded(tmp_path)
        (tmp_path / "journal.jsonl").write_bytes(content[: content.rindex(b"\n", 0, length) + 1])
        assert set(torn) == set(loaded(tmp_path)) or content[length] == ord("\n")
        assert torn.complete == content[:length].endswith(b"\n"), "without a size, it may have been cut"


def test_a_damaged_line_is_named_and_kept_and_spoils_no_other(tmp_path):
    damaged = FORMAT_1.read_bytes().replace(b'"memory.min"', b"\xff\0")
    (tmp_path / "journal.jsonl").write_bytes(damaged)

    opened = loaded(tmp_path, lock=True)

    assert len(list(opened)) == 4
    assert "damaged" in opened.notices[0].message
    assert (tmp_path / "journal.damaged").read_bytes() == damaged


def test_a_second_agent_is_kept_out_but_a_reader_is_not(make_rig):
    rig = make_rig({"job": JOB})
    rig.tick()

    with pytest.raises(StateError, match="another koordlet"):
        loaded(rig.state_dir, lock=True)
    assert len(list(loaded(rig.state_dir, (rig.roots.proc / "sys/kernel/random/boot_id").read_text().strip()))) == 6


def test_the_file_stays_bounded(tmp_path):
    opened = loaded(tmp_path, lock=True)
    for number in range(5000):
        opened.record([Entry("", "a", "cpu.max", 1, "max", (str(number),))])

    assert len((tmp_path / "journal.jsonl").read_bytes().splitlines()) < 1100
    assert [entry.ours for entry in loaded(tmp_path)] == [("4999",)]


@pytest.mark.parametrize("layout", ["v2-systemd", "v1-real"])
@pytest.mark.parametrize("after", [False, True], ids=["before the write", "after the write"])
def test_a_crash_at_every_write_can_be_undone(make_rig, monkeypatch, layout, after):
    for fatal in range(1000):
        rig, made = make_rig({"web": HOT, "job": JOB}, layout=layout, nodeslo=AUTO | PROTECT), []

        def crash(write, proceed, fatal=fatal, made=made):
            if len(made) < fatal or after:
                proceed()
            made.append(write)
            if len(made) > fatal:
                raise Crash

        with monkeypatch.context() as patch:
            intercept_writes(patch, crash)
            patch.setattr(executor, "reclaims", lambda _: False)  # a crash on another thread would end only that
            try:
                rig.tick(3)
                rig.edit(nodeslo={"cpuBurstStrategy": {"policy": "auto", "cpuBurstPercent": 10}}).tick()
                break
            except Crash:
                pass
        if fatal % 2:
            rig.start().tick()
        assert rig.restore()[1]
        assert rig.changed() == {}, f"crash at write {fatal}"
    assert fatal >= 10


def test_no_record_no_write_but_an_undo_goes_ahead(make_rig, monkeypatch):
    rig = make_rig({"web": WEB}, nodeslo=BURST)
    rig.tick(2)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(journal.Journal, "_store", full)
        rig.edit(nodeslo=PROTECT).tick(5)
        assert rig.changed() == {}
        assert "No space left on device" in rig.warnings

    rig.tick(4)
    assert (rig["web", "memory.min"], rig.warnings) == (2**29, "")
    rig.restore()
    assert rig.changed() == {}


def test_restore_under_the_wrong_root_fails_and_loses_nothing(make_rig):
    rig = make_rig({"job": JOB})
    rig.tick()
    pods = rig.roots.cgroup / "kubepods.slice"
    pods.rename(rig.roots.cgroup.parent / "elsewhere")

    status, complete = rig.restore()
    assert not complete
    assert "--cgroup-root-dir" in status.notices[0].message

    (rig.roots.cgroup.parent / "elsewhere").rename(pods)
    assert rig.restore()[1]
    assert rig.changed() == {}
