"""What is broken spoils only itself, and leaves the values in force alone."""

from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from koordlet.api.placement import UNPLACED
from koordlet.features import FEATURES
from koordlet.host.pods import PodTracker
from koordlet.model.snapshot import Intervals
from tests.support.rig import AUTO, BURST, HOT, JOB, PROTECT, WEB


def failing(gate):
    def decide(*_):
        raise ZeroDivisionError

    return [replace(feature, decide=decide) if feature.name == gate else feature for feature in FEATURES]


def test_a_feature_that_raises_keeps_its_files_even_after_a_restart(make_rig):
    rig = make_rig({"web": WEB, "job": JOB}, nodeslo=BURST)
    rig.tick()
    rig.features = failing("BatchResource")

    rig.edit(nodeslo=PROTECT).start().tick(5)

    assert rig.status.failed_features == {"BatchResource"}
    assert "BatchResource failed" in rig.warnings
    assert (rig["job", "quota"], rig["web", "burst"], rig["web", "memory.min"]) == (50_000, 0, 2**29)


def test_stopping_withdraws_the_bursts_of_a_feature_that_has_failed(make_rig):
    rig = make_rig({"web": HOT}, nodeslo=AUTO)
    rig.tick(2)
    rig.features = failing("CPUBurst")
    assert rig.start().tick() == []

    rig.pipeline.withdraw()

    assert rig.changed() == {}


@pytest.mark.parametrize("restart", [False, True], ids=["running", "after a restart"])
@pytest.mark.parametrize(
    ("good", "broken", "named"),
    [
        pytest.param(
            {"nodeslo": BURST},
            {"nodeslo": {"cpuBurstStrategy": {"policy": "cpuBurstOnly", "cpuBurstPercent": "50"}}},
            "NodeSLO node-1: spec is broken, and its last good version stays: cpuBurstStrategy.cpuBurstPercent",
            id="NodeSLO",
        ),
        pytest.param(
            {"config": {"cpu-burst-config": {"clusterStrategy": {"policy": "cpuBurstOnly"}}}},
            {"config": {"cpu-burst-config": "{"}},
            "slo-controller-config: cpu-burst-config is broken",
            id="ConfigMap",
        ),
        pytest.param(
            {"pods": {"web": {"annotations": {"koordinator.sh/cpuBurst": '{"policy": "cpuBurstOnly"}'}}}},
            {"pods": {"web": {"annotations": {"koordinator.sh/cpuBurst": "on"}}}},
            "Pod default/web: annotation koordinator.sh/cpuBurst is broken",
            id="annotation",
        ),
    ],
)
def test_the_last_good_version_of_a_layer_stays(make_rig, good, broken, named, restart):
    rig = make_rig({"web": WEB}).edit(**good)
    rig.tick()
    assert rig["web/app", "burst"] == 200_000

    rig.edit(**broken)
    for _ in range(2):
        assert (rig.start() if restart else rig).tick(5) == []
        assert named in rig.warnings


def test_format_1_of_the_last_good_layers_opens(make_rig):
    """Released agents have written this format."""
    rig = make_rig({"web": WEB}, nodeslo={"cpuBurstStrategy": 1})
    stored = '{"version":1,"node":{"NodeSLO spec":{"cpuBurstStrategy":{"policy":"cpuBurstOnly"}}},"pods":{}}'
    (rig.state_dir / "layers.json").write_text(stored)

    rig.tick()

    assert rig["web/app", "burst"] == 200_000


def test_stored_layers_that_no_longer_fit_their_types_cannot_stop_the_agent(make_rig):
    rig = make_rig({"job": JOB}, nodeslo={"cpuBurstStrategy": 1})
    (rig.state_dir / "layers.json").write_text('{"version":1,"node":{"NodeSLO spec":{"cpuBurstStrategy":7}}}')

    rig.tick()

    assert rig["job", "quota"] == 50_000


def test_an_unreadable_file_after_a_restart_is_no_deletion(make_rig):
    rig = make_rig({"web": WEB, "job": JOB, "other": WEB}, nodeslo=BURST)
    rig.tick()
    rig.edit(nodeslo=None, pods={"job": None})
    manifests = rig.roots.proc.with_name("manifests")
    (manifests / "the-nodeslo-and-the-job.yaml").write_text("kind: [")
    rig.load(manifests)

    assert rig.start().tick(5) == []


def test_an_interval_that_is_not_positive_turns_its_features_off(make_rig):
    rig = make_rig({"web": WEB, "job": JOB}, nodeslo=BURST | PROTECT)

    assert {write.policy for write in rig.start(intervals=Intervals(reconcile_s=0)).tick(3)} == {"BatchResource"}


def test_a_quota_steps_once_an_interval_however_often_objects_change(make_rig):
    rig = make_rig({"web": HOT}, nodeslo=AUTO).start(intervals=Intervals(reconcile_s=10))
    rig.tick(2)
    assert rig["web/app", "quota"] == 240_000

    for _ in range(8):
        rig.edit().tick()
    assert rig["web/app", "quota"] == 240_000
    rig.tick(2)
    assert rig["web/app", "quota"] == 288_000


def test_a_pod_that_appears_in_a_tick_that_fails_is_found_at_the_next(make_rig, monkeypatch):
    rig = make_rig({"web": WEB, "job": JOB})
    folder = rig.node.file("job", None, "x").parent
    away = folder.rename(rig.node.root / "away")
    rig.tick()
    away.rename(folder)

    with monkeypatch.context() as patch:
        patch.setattr(PodTracker, "update", Mock(side_effect=MemoryError))
        with pytest.raises(MemoryError):
            rig.tick()
    rig.tick()

    assert rig["job", "quota"] == 50_000


@pytest.mark.parametrize("restart", [False, True], ids=["running", "after a restart"])
def test_resctrl_that_cannot_be_probed_is_not_off(make_rig, restart):
    host = {"resctrl": {"schemata": "L3:0=fff\nMB:0=100", "cbm_mask": "fff"}}
    rig = make_rig(
        {"job": JOB}, host=host, nodeslo={"resourceQOSStrategy": {"beClass": {"resctrlQOS": {"enable": True}}}}
    )
    rig.tick()
    assert ("resctrl/BE", "schemata") in rig.changed()
    (rig.roots.sys_fs / "resctrl/info/L3/min_cbm_bits").write_text("x")
    rig.now_s += 60

    assert (rig.start() if restart else rig).tick(2) == []
    assert "resctrl: reading" in rig.warnings
    assert rig.status.failed_features == ({"RdtResctrl"} if restart else set())


def test_a_bad_pressure_file_spoils_only_its_own_sample(make_rig):
    rig = make_rig({"web": WEB, "job": JOB}, gates=("PSICollector",))
    rig.node.file("job", None, "io.pressure").write_text("some x\n")

    rig.tick()

    assert len(rig.status.pressure) == 4 * 3 - 1
    assert "io.pressure" in rig.warnings


def test_an_annotation_that_breaks_its_parser_spoils_only_that_pods_annotations(make_rig, monkeypatch):
    def read_placement(pod, *_):
        return 1 / 0 if pod.metadata.annotations else UNPLACED

    monkeypatch.setattr("koordlet.api.pod_settings.read_placement", read_placement)
    rig = make_rig(
        {"web": WEB, "job": JOB | {"annotations": {"scheduling.koordinator.sh/resource-status": "{}"}}}, nodeslo=BURST
    )

    rig.tick()

    assert "reading a pod's annotations failed" in rig.warnings
    assert (rig["job", "quota"], rig["web", "burst"]) == (50_000, 200_000)
