"""What is said of a broken layer, and what stands in for it."""

import pytest

from koordlet.api import names
from koordlet.api.layers import LayerReader
from koordlet.api.objects import ConfigMap, Metadata, Pod, PodSpec
from koordlet.api.pod_settings import read_annotations
from koordlet.api.settings import read_settings
from koordlet.testing import node
from tests.support.builders import settings

RATIO = f"Node annotation {names.NORMALIZATION_RATIO}"
BAD_RATIO = {"on": node(annotations={names.NORMALIZATION_RATIO: "fast"})}


@pytest.mark.parametrize(
    ("stored", "inputs"),
    [
        pytest.param({"NodeSLO spec": {"cpuBurstStrategy": 7}}, {"spec": {"cpuBurstStrategy": 1}}, id="NodeSLO"),
        pytest.param({"NodeSLO spec": {"resourceQOSStrategy": [1]}}, {"complete": False}, id="unreadable NodeSLO"),
        pytest.param(
            {"ConfigMap cpu-burst-config": {"nodeStrategies": 3}}, {"config": {"cpu-burst-config": "{"}}, id="ConfigMap"
        ),
        pytest.param(
            {"ConfigMap colocation-config": {"enable": "yes"}}, {"complete": False}, id="unreadable ConfigMap"
        ),
        pytest.param(
            {f"Node annotation {names.RESERVATION}": {"reservedCPUs": "x"}},
            {"on": node(annotations={names.RESERVATION: "{"})},
            id="annotation",
        ),
        pytest.param({RATIO: {"ratio": "2"}}, BAD_RATIO, id="ratio of another type"),
        pytest.param({RATIO: {"ratio": 1001}}, BAD_RATIO, id="ratio out of range"),
    ],
)
def test_a_stored_node_layer_that_does_not_fit_is_no_layer(stored, inputs):
    reader = LayerReader(stored)

    assert settings(**inputs, reader=reader) == settings()
    assert reader.good == {}
    assert all("is broken, and it is ignored" in notice.message for notice in reader.notices)


@pytest.mark.parametrize(
    ("stored", "kept", "words"),
    [
        pytest.param({"policy": "turbo"}, {}, "it is ignored", id="a value that is unknown here"),
        pytest.param({"policy": "auto", "later": 1}, {"policy": "auto"}, "last good version", id="a later key"),
    ],
)
def test_a_stored_pod_layer_is_checked_too(stored, kept, words):
    reader = LayerReader({f"Pod annotation {names.CPU_BURST}": stored})
    pod = Pod(Metadata("web", annotations={names.CPU_BURST: "{"}), PodSpec(()))

    assert read_annotations(pod, reader).cpu_burst == kept
    assert words in reader.notices[0].message


def test_a_syntax_error_is_placed_by_line_and_column():
    reader = LayerReader({})

    settings(config={"colocation-config": '{\n  "é": 1,\n  "é": yes\n}'}, reader=reader)

    assert reader.notices[0].message.endswith("(line 3, column 8)")


def test_a_key_that_kubectl_took_for_binary_is_broken_and_not_absent():
    reader = LayerReader({"ConfigMap colocation-config": {"enable": True}})
    config_map = ConfigMap(Metadata(names.CONFIG_MAP), binary_data={"colocation-config": "//57AH0A"})

    assert read_settings(node(), None, config_map, reader).colocation.enable
    assert "save it as UTF-8" in reader.notices[0].message


def test_the_place_of_a_fault_deep_in_lists_is_cut_short():
    annotations = {"koordinator.sh/cpuBurst": '{"policy": ' + "[" * 500 + "1e999"}
    reader = LayerReader({})

    read_annotations(Pod(Metadata("web", annotations=annotations), PodSpec(())), reader)

    [notice] = reader.notices
    assert notice.message.endswith("...: Number out of range")
    assert len(notice.message) < 300
