"""Annotations are anyone's text: whatever they hold, the result is a value or one short warning."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from koordlet.api import names
from koordlet.api.errors import InputError
from koordlet.api.layers import LayerReader
from koordlet.api.objects import NodeSLO, decode_json
from koordlet.api.pod_settings import cpu_burst, read_annotations
from koordlet.testing import node, pod
from tests.support.builders import settings


def read(text, name=names.CPU_BURST, last_good=None):
    reader = LayerReader(last_good or {})
    return read_annotations(pod(annotations={name: text}), reader), reader


def nested(depth):
    return "[" * depth + "]" * depth


@pytest.mark.parametrize(
    ("text", "burst"),
    [
        pytest.param('{"cpuBurstPercent": 20}', ("auto", 20), id="one field over the node's"),
        pytest.param('{"POLICY": "none", "cpuburstpercent": 20}', ("none", 20), id="keys in any case"),
        pytest.param('{"cpuBurstPercent": 20, "CPUBURSTPERCENT": 30}', ("auto", 30), id="the later duplicate wins"),
        pytest.param('\ufeff {"cpuBurstPercent": 20}\r\n', ("auto", 20), id="BOM and CRLF"),
        pytest.param("", ("auto", 50), id="empty"),
        pytest.param("null", ("auto", 50), id="null"),
    ],
)
def test_cpu_burst_annotation(text, burst):
    annotations, reader = read(text)

    found = cpu_burst(settings({"cpuBurstStrategy": {"policy": "auto", "cpuBurstPercent": 50}}), annotations)

    assert ((found.policy, found.cpu_burst_percent), reader.notices) == (burst, [])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        pytest.param('{"policy": "auto", "cpuBurstPercent": "50"}', "cpuBurstPercent", id="text for an integer"),
        pytest.param('{"cpuBurstPercent": 50.0}', "cpuBurstPercent", id="a float for an integer"),
        pytest.param('{"cpuBurstPercent": true}', "cpuBurstPercent", id="a bool for an integer"),
        pytest.param({"cfsQuotaBurstPercent": 2**63}, "cfsQuotaBurstPercent", id="beyond int64"),
        pytest.param('{"cpuBurstPercent": %s}' % ("9" * 9000), "range", id="9000 digits"),
        pytest.param('{"cpuBurstPercent": 1e999}', "range", id="beyond a float"),
        pytest.param({"policy": "Auto"}, "cpuBurstOnly", id="values are case-sensitive, and the choices are named"),
        pytest.param({"policy": "\x1b[2J" * 1000}, "policy", id="a long value with escapes"),
        pytest.param('{"policy": "\\ud800"}', "broken", id="an escaped surrogate"),
        pytest.param('{"policy": "\ud800"}', "broken", id="a raw surrogate"),
        pytest.param('{"policy": "\x00"}', "broken", id="a raw control character"),
        pytest.param("{'policy': 'auto'}", "malformed", id="not JSON"),
        pytest.param("[]", "object", id="not an object"),
        pytest.param(f'{{"policy": {nested(40)}}}', "32 deep", id="nested"),
        pytest.param(nested(8000), "deep", id="nested beyond the parser's stack"),
        pytest.param("{}" + " " * 16383, "16384", id="one byte too long"),
        pytest.param('{"x": "%s"}' % ("\u00e9" * 9000), "16384", id="the limit is in bytes"),
    ],
)
def test_a_broken_annotation_is_ignored_with_one_short_warning(text, said):
    annotations, reader = read(text)

    [notice] = reader.notices
    assert annotations.cpu_burst == {}
    assert str(notice).startswith("Pod default/web: annotation koordinator.sh/cpuBurst is broken")
    assert said in notice.message
    assert notice.message.isprintable()
    assert len(notice.message) < 250


def test_a_broken_annotation_keeps_its_last_good_version():
    _, first = read({"policy": "auto"})

    assert read("{", last_good=first.good)[0].cpu_burst == {"policy": "auto"}


def test_unknown_keys_are_ignored_and_only_five_are_named():
    annotations, reader = read({f"\x1b{n}": 1 for n in range(100)} | {"policy": "auto"})

    assert annotations.cpu_burst == {"policy": "auto"}
    assert [notice.message.isprintable() for notice in reader.notices] == [True] * 5


@pytest.mark.parametrize("key", ["minLimitPercent", "lowLimitPercent"])
def test_a_pod_cannot_protect_more_than_its_request(key):
    assert read({key: 100}, names.MEMORY_QOS)[0].memory_qos == {key: 100}
    assert read({key: 101}, names.MEMORY_QOS)[0].memory_qos == {}


def test_no_depth_gets_through_the_free_form_parts():
    for depth in (33, *range(800, 1000, 3), 2000):
        reader = LayerReader({})
        on = node(annotations={names.RESERVATION: f'{{"resources": {nested(depth)}}}'})

        settings(None, {"colocation-config": f'{{"nodeConfigs": [{{"x": {nested(depth)}}}]}}'}, on=on, reader=reader)

        assert reader.good == {}
        assert ["deep" in notice.message for notice in reader.notices] == [True, True]


@pytest.mark.parametrize("spec", [nested(100_000).encode(), b'"\xff"'], ids=["nested", "not UTF-8"])
def test_an_object_that_cannot_be_decoded_is_an_input_error(spec):
    with pytest.raises(InputError):
        decode_json(b'{"metadata": {"name": "n"}, "spec": %s}' % spec, NodeSLO)


KEYS = """policy enable cpuBurstPercent minLimitPercent resources cpu reservedCPUs allocations priority nodeConfigs
nodeSelector matchLabels matchExpressions values clusterStrategy nodeStrategies resourceDiffThreshold applications
cpuBurstStrategy"""
TEXTS = st.sampled_from(["", "auto", "1Gi", "0-3", "koord-batch", "\ud800", "\x00\x1b", "9" * 5000])
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXTS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()) | TEXTS, inner),
    max_leaves=8,
)


@given(DOCUMENTS)
def test_any_document_in_any_layer_gives_at_worst_short_warnings(document):
    text, reader = json.dumps(document), LayerReader({})
    on = node(annotations=dict.fromkeys((names.RESERVATION, names.THIRD_PARTY_ALLOCATIONS), text))
    config = dict.fromkeys(("colocation-config", "cpu-burst-config", "host-application-config"), text)

    settings(document, config, on=on, reader=reader)
    read_annotations(pod(annotations=dict.fromkeys((names.CPU_BURST, names.MEMORY_QOS, names.PAUSE), text)), reader)

    assert all(notice.message.isprintable() and len(notice.message) < 400 for notice in reader.notices)


@pytest.mark.parametrize("text", ["\x1c5", "5\x1f", " 5\n"], ids=ascii)
def test_a_priority_may_have_any_white_space_round_it(text):
    odd = pod("odd", annotations={names.EVICTION_PRIORITY: text}, labels={names.SUB_PRIORITY: text})

    terms = read_annotations(odd, LayerReader({})).eviction

    assert (terms.rank, terms.sub_priority) == (5, 5)
