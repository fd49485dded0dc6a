from msgspec.structs import replace

from koordlet.api.objects import Metadata
from koordlet.api.reports import NodeMetric
from tests.conformance.node import NODE_NAME


def test_a_node_metric_that_comes_or_goes_is_seen_though_it_changes_no_setting(make_rig):
    rig = make_rig({}, config={"colocation-config": {"metricAggregatePolicy": {"durations": ["24h"]}}})  # too long
    seen = []
    for node_metric in (None, NodeMetric(Metadata(NODE_NAME)), None):
        rig.state = replace(rig.state, node_metric=node_metric)
        rig.tick()
        seen.append(rig.status.snapshot.reporting)

    assert seen == [False, True, False]
