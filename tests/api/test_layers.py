"""Last good layers come back from a file, so they are checked like any other input."""

import pytest

from koordlet.api import names
from koordlet.api.layers import LayerReader
from koordlet.api.objects import Metadata, Pod, PodSpec
from koordlet.api.pod_settings import read_annotations
from tests.support.builders import node, settings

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
