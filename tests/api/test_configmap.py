from operator import attrgetter

import pytest

from koordlet.api.layers import LayerReader
from koordlet.api.names import COLOCATION_STRATEGY
from koordlet.testing import node
from tests.support.builders import settings

BATCH_NODE = node(labels={"pool": "batch"})
BATCH_POOL, OTHER_POOL = {"matchLabels": {"pool": "batch"}}, {"matchLabels": {"pool": "other"}}


def expression(operator, *values, key="pool"):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}


@pytest.mark.parametrize(
    ("key", "fields", "place"),
    [
        (
            "resource-threshold-config",
            lambda n: {"cpuSuppressMinPercent": n},
            "thresholds.cpu_suppress_min_percent",
        ),
        (
            "resource-qos-config",
            lambda n: {"BECLASS": {"resctrlqos": {"enable": True, "mbaPercent": n}}},
            "qos.be_class.resctrl.mba_percent",
        ),
        ("cpu-burst-config", lambda n: {"cpuBurstPercent": n}, "cpu_burst.cpu_burst_percent"),
        ("system-config", lambda n: {"watermarkScaleFactor": n}, "system.watermark_scale_factor"),
        ("koordlet-config", lambda n: {"amdPeakBandwidth": n}, "extensions.koordlet.amd_peak_bandwidth"),
    ],
)
def test_each_key_feeds_its_part_and_the_first_matching_entry_wins(key, fields, place):
    entries = [
        {"nodeSelector": selector, **fields(n)} for selector, n in ((BATCH_POOL, 20), (expression("Exists"), 30))
    ]
    config, reader = {key: {"clusterStrategy": fields(10), "nodeStrategies": entries}}, LayerReader({})
    nodes = node(), BATCH_NODE, node(labels={"pool": "other"})

    assert [attrgetter(place)(settings(None, config, on=each, reader=reader).spec) for each in nodes] == [10, 20, 30]
    assert reader.notices == []


@pytest.mark.parametrize(
    ("selector", "matches", "warnings"),
    [
        pytest.param({}, True, 0, id="empty matches everything"),
        pytest.param(None, False, 1, id="absent matches nothing"),
        pytest.param({"matchLabels": {"Pool": "batch"}}, False, 0, id="label keys keep their case"),
        pytest.param(expression("In", "a", "batch"), True, 0, id="In"),
        pytest.param(expression("NotIn", "batch"), False, 0, id="NotIn"),
        pytest.param(expression("NotIn", "a", key="zone"), True, 0, id="NotIn holds without the label"),
        pytest.param(expression("DoesNotExist"), False, 0, id="DoesNotExist"),
        pytest.param(BATCH_POOL | expression("Exists", key="zone"), False, 0, id="all parts must hold"),
        pytest.param(expression("NotIn"), False, 1, id="NotIn needs values"),
        pytest.param(expression("Exists", "batch"), False, 1, id="Exists takes none"),
        pytest.param(expression("Gt", "1"), False, 1, id="unknown operator"),
    ],
)
def test_node_selector(selector, matches, warnings):
    config = {"cpu-burst-config": {"nodeStrategies": [{"nodeSelector": selector, "policy": "auto"}]}}
    reader = LayerReader({})

    policy = settings(None, config, on=BATCH_NODE, reader=reader).spec.cpu_burst.policy

    assert (policy == "auto", len(reader.notices)) == (matches, warnings)


@pytest.mark.parametrize(("own", "names"), [([{"name": "b"}], ["b"]), ([], [])])
def test_a_matching_entry_replaces_the_host_applications(own, names):
    config = {"applications": [{"name": "a"}], "nodeConfigs": [{"nodeSelector": {}, "applications": own}]}

    assert [each.name for each in settings(None, {"host-application-config": config}).spec.host_applications] == names


def test_a_broken_key_spoils_only_itself():
    config = {"system-config": "[", "cpu-burst-config": {"clusterStrategy": {"policy": "auto"}}}

    assert settings(None, config).spec.cpu_burst.policy == "auto"


def test_a_misspelt_key_is_named_and_the_keys_of_other_programs_are_not():
    reader = LayerReader({})
    keys = ("cpu-burst-confg", "cpu-normalization-config", "resource-amplification-config", "notes")

    settings(None, dict.fromkeys(keys, "{}"), reader=reader)

    assert [notice.message for notice in reader.notices] == [
        "unknown key 'cpu-burst-confg' is ignored; did you mean cpu-burst-config?"
    ]


def colocation(*entries, top=None, reader=None, annotation=None, ratio=None):
    config = {"enable": True, **(top or {}), "nodeConfigs": entries}
    labels = {"pool": "batch"} | ({"node.koordinator.sh/cpu-reclaim-ratio": ratio} if ratio else {})
    on = node(labels=labels, annotations={COLOCATION_STRATEGY: annotation} if annotation else {})
    return settings(None, {"colocation-config": config}, on=on, reader=reader).colocation


def reclaim(percent, selector=None):
    return {"cpuReclaimThresholdPercent": percent} | ({} if selector is None else {"nodeSelector": selector})


@pytest.mark.parametrize(
    ("entries", "overrides", "percent"),
    [
        pytest.param([], {}, 61, id="top level"),
        pytest.param([reclaim(62, {})], {}, 62, id="entry"),
        pytest.param([reclaim(62, {})], {"annotation": reclaim(63)}, 63, id="annotation"),
        pytest.param([reclaim(62, {})], {"annotation": "{"}, 62, id="a broken annotation is ignored"),
        pytest.param([], {"annotation": reclaim(63), "ratio": "0.29"}, 28, id="label, truncated"),
        pytest.param([], {"ratio": "-1"}, 61, id="a negative label is ignored"),
        pytest.param([reclaim(-1, {}), reclaim(62, {})], {}, 61, id="an invalid entry matches, and adds nothing"),
    ],
)
def test_colocation_layers(entries, overrides, percent):
    assert colocation(*entries, top=reclaim(61), **overrides).cpu_reclaim_threshold_percent == percent


@pytest.mark.parametrize(("top", "own", "on"), [(True, None, True), (True, False, False), (False, True, False)])
def test_a_node_can_opt_out_of_colocation_but_never_in(top, own, on):
    assert colocation({"nodeSelector": {}, "enable": own}, top={"enable": top}).enable is on
    assert colocation(top={"enable": top}, annotation={"enable": own}).enable is on


@pytest.mark.parametrize(
    ("before", "after", "percent"),
    [
        pytest.param([reclaim(70, BATCH_POOL)], [reclaim(-1, BATCH_POOL)], 70, id="a broken edit keeps the entry"),
        pytest.param([reclaim(70, BATCH_POOL)], [reclaim(75, "x")], 70, id="so does a broken selector"),
        pytest.param(
            [reclaim(70, BATCH_POOL)],
            [reclaim(-1, OTHER_POOL), reclaim(75, BATCH_POOL)],
            75,
            id="a broken entry for other nodes does not revive the one whose place it took",
        ),
    ],
)
def test_last_good_colocation_entry(before, after, percent):
    first = LayerReader({})
    colocation(*before, reader=first)

    assert colocation(*after, reader=LayerReader(first.good)).cpu_reclaim_threshold_percent == percent


@pytest.mark.parametrize(("asked_s", "used_s"), [(1, (60, 30)), (120, (120, 120)), (10**6, (3600, 10**6))])
def test_bounds_of_the_window_and_the_report_interval(asked_s, used_s):
    found = colocation(top={"metricAggregateDurationSeconds": asked_s, "metricReportIntervalSeconds": asked_s})

    assert (found.window_s, found.report_interval_s) == used_s
