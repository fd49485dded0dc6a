"""Damage to what the agent stores. Nothing wrong is read, all else is kept, and a loss is never passed over."""

import gzip
import json
import os
import random
from pathlib import Path

import pytest

from koordlet.agent.checkpoints import LATEST, PREVIOUS, Checkpoints
from koordlet.agent.good_layers import GoodLayers, LayerStore
from koordlet.enforce.journal import Entry, Journal
from koordlet.model.forecast import PredictionConfig
from koordlet.telemetry.audit import AuditConfig, AuditLog
from tests.support.rig import BURST, JOB, WEB

BOOT = "11111111-2222-3333-4444-555555555555"
TESTS = Path(__file__).parents[1]
ENTRIES = [Entry("p", f"p/{name}", "cpu.max", 41, "200000", ("50000",)) for name in ("a", '{"scope":}', "c")]


def loaded(folder):
    journal = Journal(folder, BOOT)
    journal.load()
    return journal


def with_byte(content, position, byte):
    return content[:position] + bytes([byte]) + content[position + 1 :]


def bad_bytes(content, count):
    """Each of `count` seeded positions, and the content with another byte there."""
    seeded = random.Random(11)
    for position in seeded.sample(range(len(content)), min(count, len(content))):
        others = [byte for byte in (*b'\n\0"{}29a\xff', content[position] ^ 1) if byte != content[position]]
        yield position, with_byte(content, position, seeded.choice(others))


@pytest.fixture
def stored(tmp_path):
    """A journal's file, of which the first entry was written with the header and the others were appended."""
    journal = Journal(tmp_path, BOOT)
    journal.lock()
    for entry in ENTRIES:
        journal.record([entry])
    journal.close()
    return tmp_path / "journal.jsonl"


def test_one_bad_byte_anywhere_costs_nothing(stored):
    content = stored.read_bytes()
    for position, damaged in bad_bytes(content, len(content)):
        stored.write_bytes(damaged)

        journal = loaded(stored.parent)

        assert (list(journal), journal.complete, len(journal.notices)) == (ENTRIES, True, 1), position


def test_a_cut_at_any_length_keeps_the_whole_entries_and_is_a_loss(stored):
    content = stored.read_bytes()
    ends = [position for position, byte in enumerate(content) if byte == ord("\n")][1:]
    for length in range(len(content) - 1):
        stored.write_bytes(content[:length])

        journal = loaded(stored.parent)

        kept = [entry for entry, end in zip(ENTRIES, ends, strict=True) if end <= length]
        assert (list(journal), journal.complete) == (kept, False), length


def test_a_run_of_bad_bytes_costs_only_the_entries_that_it_touches(stored):
    content, seeded = stored.read_bytes(), random.Random(11)
    ends = [position for position, byte in enumerate(content) if byte == ord("\n")]
    for _ in range(100):
        start = seeded.randrange(len(content) - 4)
        stop = min(start + seeded.randrange(4, 150), len(content))
        filling = seeded.choice((b"", bytes(stop - start), seeded.randbytes(stop - start)))
        stored.write_bytes(content[:start] + filling + content[stop:])

        journal = loaded(stored.parent)

        spared = {e for e, before, end in zip(ENTRIES, ends, ends[1:], strict=False) if stop <= before or end <= start}
        assert spared <= set(journal) <= set(ENTRIES), (start, stop, filling)
        assert set(journal) == set(ENTRIES) or not journal.complete, (start, stop, filling)


def test_a_torn_append_is_no_damage(stored):
    content = stored.read_bytes()
    last = content.splitlines(keepends=True)[-1]
    for length in range(len(last)):
        stored.write_bytes(content + last[:length])

        journal = loaded(stored.parent)

        assert (list(journal), journal.complete, journal.notices) == (ENTRIES, True, ())


def test_an_earlier_release_can_read_the_lines(stored):
    header, *entries = map(json.loads, stored.read_bytes().splitlines())

    assert (header["version"], header["bootId"]) == (1, BOOT)
    assert [entry["place"] for entry in entries] == [entry.place for entry in ENTRIES]


def test_format_1_with_checksums_opens_whole(tmp_path):
    """Released agents have written this format. The file must never be regenerated."""
    (tmp_path / "journal.jsonl").write_bytes((TESTS / "enforce/journal-format-1-checksums.jsonl").read_bytes())

    journal = loaded(tmp_path)

    assert (list(journal), journal.notices) == (ENTRIES, ())


def test_a_bad_byte_in_an_earlier_releases_header_costs_no_entry(tmp_path):
    content = (TESTS / "enforce/journal-format-1.jsonl").read_bytes()
    for position in range(content.index(b"\n") + 1):
        (tmp_path / "journal.jsonl").write_bytes(with_byte(content, position, ord("f")))

        assert len(list(loaded(tmp_path))) == 5, position


def test_what_a_power_cut_left_is_no_loss(stored):
    stored.write_bytes(bytes(100))
    os.utime(stored, (0, 0))

    assert loaded(stored.parent).complete


@pytest.fixture
def enforced(make_rig):
    rig = make_rig({"web": WEB, "job": JOB}, nodeslo=BURST)
    rig.tick()
    assert rig.changed()
    return rig


def test_restore_undoes_everything_after_a_bad_byte(enforced):
    path = enforced.state_dir / "journal.jsonl"
    path.write_bytes(b"X" + path.read_bytes()[1:])

    status, complete = enforced.restore()

    assert (complete, enforced.changed()) == (True, {})
    assert "every entry was recovered" in status.notices[0].message


@pytest.mark.parametrize("name", ["journal", "nri/journal"])
def test_after_a_loss_restore_fails_until_the_copy_is_removed(enforced, name):
    enforced.kill()
    header = (enforced.state_dir / "journal.jsonl").read_bytes().splitlines(keepends=True)[0]
    (enforced.state_dir / "nri").mkdir(exist_ok=True)
    (enforced.state_dir / f"{name}.jsonl").write_bytes(header)

    assert not enforced.restore()[1]
    enforced.start().tick()
    assert "cannot be undone" in enforced.warnings
    assert not enforced.restore()[1]

    assert (enforced.state_dir / f"{name}.damaged").read_bytes() == header
    (enforced.state_dir / f"{name}.damaged").unlink()
    assert enforced.restore()[1]


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: os.truncate(path, 200)], ids=["removed", "cut"])
def test_a_running_agent_replaces_a_damaged_journal_from_memory(enforced, damage):
    enforced.tick(3)
    damage(enforced.state_dir / "journal.jsonl")

    enforced.tick()

    assert (enforced.restore()[1], enforced.changed()) == (True, {})


def test_the_last_good_layers_are_read_right_or_named_as_damaged(tmp_path):
    layers, path = GoodLayers(node={"NodeSLO spec": {"cpuBurstPercent": 50}}), tmp_path / "layers.json"
    LayerStore(tmp_path, writable=True).save(layers)
    content = path.read_bytes()
    for position, damaged in bad_bytes(content, len(content)):
        path.write_bytes(damaged)
        assert LayerStore(tmp_path, writable=False).stored == layers, position

        path.write_bytes(content[:position])
        store = LayerStore(tmp_path, writable=True)
        assert (store.stored, len(store.notices)) == (GoodLayers(), 1), position
        store.save(GoodLayers())
        assert LayerStore(tmp_path, writable=False).notices == ()


def test_a_damaged_checkpoint_never_gives_other_models(tmp_path):
    content = gzip.compress((TESTS / "agent/checkpoint-format-1.json").read_bytes(), mtime=0)
    (tmp_path / PREVIOUS).write_bytes(content)
    models = Checkpoints(tmp_path, writable=False).load(PredictionConfig())
    assert models
    for position, damaged in bad_bytes(content, 200):
        for each in (damaged, content[:position]):
            (tmp_path / LATEST).write_bytes(each)

            assert Checkpoints(tmp_path, writable=False).load(PredictionConfig()) == models, position


def test_damage_to_the_audit_log_costs_only_the_lines_that_it_touches(tmp_path):
    content, path = (TESTS / "telemetry/audit-format-1.log").read_bytes(), tmp_path / "audit.log"
    path.write_bytes(content)
    log = AuditLog(AuditConfig(tmp_path))
    every = log.page(100, "")[0]
    assert len(every) > 2
    for position, damaged in bad_bytes(content, 200):
        path.write_bytes(damaged)
        spared = [line for line in every if not -1 <= position - content.index(line) <= len(line)]
        assert set(spared) <= set(log.page(100, "")[0]), position

        path.write_bytes(content[:position])
        assert log.page(100, "")[0] == [line for line in every if line in content[:position]], position
