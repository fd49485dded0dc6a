"""A crash is a new Forecaster without `close`; a reboot also resets the monotonic clock."""

import base64
import gzip
import json
import os
import shutil
import struct
import threading
from pathlib import Path

import pytest
from msgspec.structs import replace

from koordlet.agent.forecaster import Forecaster
from koordlet.model.forecast import PredictionConfig
from tests.support.builders import WALL_S
from tests.support.forecasting import DAY_S, Bench, predictor, service

HERE = Path(__file__).parent
LATEST, PREVIOUS = "koordlet.json.gz", "koordlet.previous.json.gz"
AT_1_CORE, AT_2_CORES = 1166, 2228  # with the margin, and the system's first bucket


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def bench(tmp_path):
    """Two checkpoints: the first at 1 core, and the second at 2."""
    made = Bench(tmp_path, service("web"))
    for cores in (1, 2):
        made.train(cores=cores)
        made.forecaster.close()
        made.restart()
    return made


def test_a_crash_loses_ten_minutes_at_most(tmp_path):
    bench = Bench(tmp_path, service("web"))
    bench.train(9)
    assert contents(tmp_path) == {}

    saved = bench.train()
    bench.forecaster._checkpoints.wait()
    bench.train(9, cores=2)

    assert bench.restart() == saved


def test_the_history_outlives_a_reboot_of_three_hours(bench):
    rebooted = Forecaster(PredictionConfig(), bench.folder, writable=True)

    for uptime_s in (5, 65, 125):  # the pod is yet to start again, so has no samples
        forecast = rebooted.update(replace(bench.snapshot, now_s=uptime_s, wall_s=WALL_S + 3 * 3600 + uptime_s))

    assert forecast.prod_peak["cpu"] == AT_2_CORES


def test_the_file_is_on_the_disk_before_it_has_its_name_and_the_folder_after(bench, monkeypatch):
    synced, before = [], contents(bench.folder)[LATEST]

    def note(descriptor):
        name = Path(os.readlink(f"/proc/self/fd/{descriptor}")).name
        synced.append((name, contents(bench.folder)[LATEST] != before))

    monkeypatch.setattr(os, "fsync", note)
    bench.train()
    bench.forecaster.close()

    assert synced == [("koordlet.tmp", False), (bench.folder.name, True)]


def test_a_stuck_disk_does_not_hold_up_the_tick(bench, monkeypatch):
    free, before = threading.Event(), contents(bench.folder)[LATEST]
    monkeypatch.setattr(os, "fsync", lambda _: free.wait(60))

    bench.train(35)

    assert contents(bench.folder)[LATEST] == before
    assert [thread.name for thread in threading.enumerate()].count("checkpoint") == 1
    free.set()
    bench.forecaster.close()


def edited(change):
    def damage(content):
        document = json.loads(gzip.decompress(content))
        change(document["series"]["uid-web"])
        return gzip.compress(json.dumps(document).encode())

    return damage


def row(*values):
    return base64.b64encode(struct.pack(f"<{len(values)}f", *values)).decode()


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda content: b"", id="empty"),
        pytest.param(lambda content: content[: len(content) // 2], id="half"),
        pytest.param(lambda content: content[:-1], id="all but a byte"),
        pytest.param(lambda content: bytes(len(content)), id="zeros"),
        pytest.param(lambda content: content[:99] + bytes([content[99] ^ 1]) + content[100:], id="one bit"),
        pytest.param(lambda content: gzip.compress(b" " * 2**24 + gzip.decompress(content), 1), id="huge"),
        pytest.param(lambda content: gzip.compress(b'{"x":' + b"[" * 10**5), id="deep"),
        pytest.param(edited(lambda model: model["cpu"].update(weights=row(1, float("nan")))), id="no number"),
        pytest.param(edited(lambda model: model["cpu"].update(weights="AA==")), id="a torn row"),
        pytest.param(edited(lambda model: model["cpu"].update(newest_weight=0)), id="no weight"),
        pytest.param(edited(lambda model: model["daily_cpu"].update(profile=row(1))), id="a short day"),
    ],
)
def test_a_damaged_file_gives_way_to_the_one_before(bench, damage):
    before = contents(bench.folder)
    (bench.folder / LATEST).write_bytes(damage(before[LATEST]))
    (bench.folder / "koordlet.tmp").write_bytes(before[LATEST][:50])

    assert bench.restart().prod_peak["cpu"] == AT_1_CORE
    [warning] = bench.warnings
    assert f"{LATEST} cannot be read" in warning

    bench.train()
    bench.forecaster.close()
    assert contents(bench.folder).keys() == {LATEST, PREVIOUS}
    assert contents(bench.folder)[PREVIOUS] == before[PREVIOUS]
    assert (bench.restart().prod_peak["cpu"], bench.warnings) == (AT_1_CORE, [])


def test_a_crash_between_the_two_renames(bench):
    (bench.folder / LATEST).replace(bench.folder / PREVIOUS)

    assert (bench.restart().prod_peak["cpu"], bench.warnings) == (AT_2_CORES, [])


def test_a_later_version_is_left_alone(bench):
    (bench.folder / LATEST).write_bytes(gzip.compress(b'{"version": 2, "series": []}'))
    before = contents(bench.folder)

    bench.restart()
    forecast = bench.train(11)
    bench.forecaster.close()

    [warning] = bench.warnings
    assert "later format 2" in warning
    assert (forecast.prod_peak["cpu"], contents(bench.folder)) == (AT_1_CORE, before)


def test_a_plan_only_reads(bench):
    before = contents(bench.folder)

    assert bench.restart(writable=False).prod_peak["cpu"] == AT_2_CORES
    bench.train(11)
    bench.forecaster.close()
    assert contents(bench.folder) == before


def test_a_folder_that_cannot_be_written_is_one_warning_until_it_can(tmp_path):
    (tmp_path / "file").touch()
    bench, seen = Bench(tmp_path / "file/checkpoints", service("web")), []

    for mend in (False, False, True):
        if mend:
            (tmp_path / "file").unlink()
        bench.train(10)
        bench.forecaster._checkpoints.wait()
        assert bench.tick(1).prod_peak["cpu"] == AT_1_CORE
        seen.append(bench.warnings)

    message = f"cannot write to {bench.folder}, so a restart loses the predictor's history: Not a directory"
    assert seen == [[message], [message], []]


def test_a_uid_names_no_file(tmp_path):
    web = service("web")
    bench = Bench(tmp_path / "checkpoints", replace(web, metadata=replace(web.metadata, uid="../x\0\n")))

    before = bench.train()
    bench.forecaster.close()

    assert ([path.name for path in tmp_path.rglob("*")], bench.restart()) == (["checkpoints", LATEST], before)


def test_format_1_stays_readable(tmp_path):
    """It holds two days of a steady core and gibibyte, up to WALL_S."""
    (tmp_path / LATEST).write_bytes(gzip.compress((HERE / "checkpoint-format-1.json").read_bytes()))

    peaks = {
        name: Bench(tmp_path, service("web"), spec=predictor(name)).forecast.pod_peaks["cpu"]["uid-web"]
        for name in ("histogram", "daily")
    }

    assert peaks == {"histogram": 1138, "daily": 1070}


def test_koordinators_checkpoints_are_read_and_left(tmp_path):
    """Its histogram package wrote the file, after three days of 1 to 2 cores and GiB, and gave these percentiles."""
    for name in ("uid-web", "uid-gone", "__node-sys__", "__node-koord-prod__", "uid-api.tmp"):
        shutil.copy(HERE / "checkpoint-koordinator.json", tmp_path / name)
    (tmp_path / "uid-api").write_text('{"UID": "uid-api", "CPU"')
    before = contents(tmp_path)

    bench = Bench(tmp_path, service("web", age_s=3 * DAY_S), service("api"), spec=predictor("histogram"))

    peaks = bench.forecast.pod_peaks
    assert (peaks["cpu"]["uid-web"], peaks["memory"]["uid-web"]) == (2001 * 11 // 10, 2162529934 * 11 // 10)
    assert (peaks["cpu"].keys() & {"uid-api", "uid-gone"}, bench.warnings) == (set(), [])
    assert bench.train(cores=0).pod_peaks["cpu"]["uid-web"] == peaks["cpu"]["uid-web"], "it has its weight of days"
    bench.forecaster.close()
    assert contents(tmp_path).items() > before.items()
