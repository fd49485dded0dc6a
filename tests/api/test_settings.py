"""The node's layers: defaults, merging, and what happens to a broken one."""

import pytest
from msgspec.structs import astuple

from koordlet.api import names
from koordlet.api.classes import Qos
from koordlet.api.layers import LayerReader
from koordlet.testing import node
from tests.support.builders import GI, settings


def burst(percent):
    return {"cpuBurstStrategy": {"cpuBurstPercent": percent}}


def burst_config(**fields):
    return {"cpu-burst-config": {"clusterStrategy": fields}}


def test_defaults():
    spec = settings().spec

    assert astuple(spec.cpu_burst) == ("none", 1000, 300, -1, 50)
    assert not spec.thresholds.enable
    assert (spec.thresholds.cpu_suppress_threshold_percent, spec.thresholds.memory_evict_threshold_percent) == (65, 70)
    assert spec.extensions.koordlet.amd_peak_bandwidth == 160


@pytest.mark.parametrize(
    ("qos", "key", "enable", "values"),
    [
        pytest.param(Qos.LSE, "lsrClass", True, (2, True, 95, 20, -25, 100, 50), id="LSE uses lsrClass"),
        pytest.param(Qos.LS, "lsClass", True, (2, True, 95, 20, -25, 100, 50), id="LS"),
        pytest.param(Qos.BE, "beClass", True, (-1, False, 95, 20, 50, 30, 50), id="BE"),
        pytest.param(Qos.BE, "beClass", False, (0, False, 0, 50, 0, 100, 100), id="disabled is the none variant"),
        pytest.param(Qos.BE, "beClass", None, (0, False, 0, 50, 0, 100, 100), id="so is not enabled"),
        pytest.param(Qos.SYSTEM, "systemClass", False, (0, False, 0, 50, 0, 100, 50), id="system stays as merged"),
    ],
)
def test_class_defaults(qos, key, enable, values):
    switch = {"enable": enable}
    blocks = {"cpuQOS": switch, "memoryQOS": switch, "resctrlQOS": switch | {"mbaPercent": 50}}

    found = settings({"resourceQOSStrategy": {key: blocks}}).of_class(qos)

    assert (
        *(found.cpu.group_identity, found.cpu.core_expeller),
        *(found.memory.wmark_ratio, found.memory.wmark_scale_permill, found.memory.wmark_min_adj),
        *(found.resctrl.cat_range_end_percent, found.resctrl.mba_percent),
    ) == values


@pytest.mark.parametrize(
    ("strategy", "merged"),
    [
        pytest.param({"policy": "cpuBurstOnly"}, ("cpuBurstOnly", 500), id="field by field"),
        pytest.param({"cpuBurstPercent": 0}, ("auto", 0), id="zero overrides"),
        pytest.param({"policy": "", "cpuBurstPercent": None}, ("auto", 500), id="empty and null do not"),
        pytest.param({}, ("auto", 500), id="nor does an empty object"),
    ],
)
def test_nodeslo_lies_over_the_config_map(strategy, merged):
    found = settings({"cpuBurstStrategy": strategy}, burst_config(policy="auto", cpuBurstPercent=500)).spec.cpu_burst

    assert (found.policy, found.cpu_burst_percent) == merged


@pytest.mark.parametrize(
    ("own", "merged"),
    [
        pytest.param([{"name": "c"}], [("c", "")], id="a list replaces, and does not merge by index"),
        pytest.param([], [("a", "LS"), ("b", "")], id="an empty one is absent"),
    ],
)
def test_lists(own, merged):
    config = {"host-application-config": {"applications": [{"name": "a", "qos": "LS"}, {"name": "b"}]}}

    applications = settings({"hostApplications": own}, config).spec.host_applications

    assert [(each.name, each.qos) for each in applications] == merged


def test_nodeslo_keys_are_case_sensitive_and_a_near_miss_is_named():
    reader = LayerReader({})

    found = settings({"cpuBurstStrategy": {"Policy": "auto"}, "extensions": {"theirs": 1}}, reader=reader)

    assert found.spec.cpu_burst.policy == "none"
    assert [str(notice) for notice in reader.notices] == [
        "NodeSLO node-1: spec: unknown key 'Policy' in cpuBurstStrategy is ignored; did you mean policy?"
    ]


@pytest.mark.parametrize(
    ("good", "broken", "named"),
    [
        pytest.param({"spec": burst(7)}, {"spec": burst(10001)}, "cpuBurstStrategy.cpuBurstPercent", id="NodeSLO"),
        pytest.param(
            {"config": burst_config(cpuBurstPercent=7)},
            {"config": {"cpu-burst-config": "{"}},
            "cpu-burst-config",
            id="ConfigMap key",
        ),
    ],
)
class TestLastGoodLayer:
    @staticmethod
    def read(*readings):
        reader = LayerReader({})
        for objects in readings:
            reader = LayerReader(reader.good)
            percent = settings(**objects, reader=reader).spec.cpu_burst.cpu_burst_percent
        return percent, " ".join(notice.message for notice in reader.notices)

    def test_stays_for_as_long_as_the_layer_is_broken(self, good, broken, named):
        percent, warning = self.read(good, broken, broken)

        assert percent == 7
        assert named in warning
        assert "last good version stays" in warning

    def test_is_forgotten_when_the_layer_is_deleted(self, good, broken, named):
        percent, warning = self.read(good, {}, broken)

        assert percent == 1000
        assert "it is ignored" in warning

    def test_stays_while_an_absent_object_may_only_be_unreadable(self, good, broken, named):
        assert self.read(good, {"complete": False}, {"complete": False}) == (7, "")


@pytest.mark.parametrize(
    ("reservation", "reserved"),
    [
        pytest.param({"resources": {"cpu": "1500m", "memory": "2Gi"}}, (1500, 2 * GI), id="resources"),
        pytest.param({"resources": {"cpu": "1"}, "reservedCPUs": "0-3,8"}, (5000, 0), id="reservedCPUs beats cpu"),
        pytest.param({"resources": {"cpu": "1"}, "reservedCPUs": "3-x"}, (0, 0), id="a bad one reserves nothing"),
    ],
)
def test_reservation(reservation, reserved):
    found = settings(on=node(annotations={names.RESERVATION: reservation})).reservation

    assert (found.amount("cpu"), found.amount("memory")) == reserved


@pytest.mark.parametrize(
    ("text", "ratio", "warnings"),
    [("1.20", 1.2, 0), ("0.8", 1, 0), ("-2", 1, 1), ("nan", 1, 1), ("inf", 1, 1), ("1,2", 1, 1), ("1_2", 1, 1)],
)
def test_normalization_ratio(text, ratio, warnings):
    reader = LayerReader({})

    found = settings(on=node(annotations={names.NORMALIZATION_RATIO: text}), reader=reader)

    assert (found.normalization_ratio, len(reader.notices)) == (ratio, warnings)


@pytest.mark.parametrize(("text", "paused", "warnings"), [("true", True, 0), ("false", False, 0), ("yes", False, 1)])
def test_pause(text, paused, warnings):
    reader = LayerReader({})

    assert settings(on=node(annotations={names.PAUSE: text}), reader=reader).paused is paused
    assert len(reader.notices) == warnings
