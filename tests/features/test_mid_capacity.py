"""On the node of test_batch_capacity.py, which uses 50 cores and 55G, and whose prod pods request 40 and 60G."""

import pytest
from msgspec.structs import replace

from koordlet.api.names import BATCH_CPU, BATCH_MEMORY, MID_CPU, MID_MEMORY
from koordlet.features.capacity.batch_capacity import decide
from koordlet.model.forecast import Forecast
from koordlet.model.usage import History
from koordlet.testing import container, pod
from tests.support.builders import G, history
from tests.support.capacity import KUBELET_RESERVES, PODS, hosting, moment, service

USED = history(50, 55 * G)
ASKED = {"midCPUThresholdPercent": 99}
HALF = {"midUnallocatedPercent": 50}
STATIC = {"midReclaimMode": "static", "midStaticCPUReservedPercent": 20, "midStaticMemoryReservedPercent": 10}
CAPS = {"midCPUThresholdPercent": 4, "midMemoryThresholdPercent": 5}


def offer(reclaimable=(6, 20), used=USED, more=ASKED, **fields):
    at = moment(more=more, **fields)
    at.usage.node = used
    forecast = Forecast({"cpu": reclaimable[0] * 1000, "memory": reclaimable[1] * G}) if reclaimable else Forecast()
    return decide(replace(at, forecast=forecast), None).offer


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        pytest.param({}, (6, 20), id="what is predicted"),
        pytest.param({"reclaimable": None}, (0, 0), id="no prediction"),
        pytest.param({"reclaimable": (60, 70)}, (50, 65), id="no more than is unused"),
        pytest.param({"used": history(101, 121 * G)}, (0, 0), id="never negative"),
        pytest.param({"used": History()}, (0, 0), id="no node usage"),
        pytest.param({"more": HALF}, (6 + 26.5, 20 + 24), id="half of the unallocated 53 and 48"),
        pytest.param({"more": HALF, "allocatable": KUBELET_RESERVES}, (31, 40), id="a larger reservation"),
        pytest.param({"more": HALF, "spec": hosting("koord-prod")}, (31, 43), id="a prod host application"),
        pytest.param({"more": HALF, "spec": hosting("koord-mid")}, (31, 43), id="whatever its priority"),
        pytest.param(
            {"more": HALF, "pods": [*PODS, (service("m", 9, "9G", priority=7000), History())]},
            (28, 39.5),
            id="a service's priority hides nothing",
        ),
        pytest.param({"more": HALF, "pods": [(service("p", 99, "119G"), history(1, G))]}, (6, 20), id="all allocated"),
        pytest.param({"more": HALF | CAPS}, (4, 6), id="capped"),
        pytest.param({"more": STATIC | HALF}, (20, 12), id="static"),
        pytest.param({"more": STATIC | CAPS}, (4, 6), id="static and capped"),
        pytest.param(
            {"more": STATIC, "labels": {"node.koordinator.sh/mid-static-cpu-reserved-ratio": "0.5"}},
            (50, 12),
            id="static by label",
        ),
        pytest.param({"annotations": {"node.koordinator.sh/cpu-normalization-ratio": "2"}}, (6, 20), id="not scaled"),
    ],
)
def test_mid_capacity(fields, expected):
    made = offer(**fields)

    assert (made.amounts[MID_CPU] / 1000, made.amounts[MID_MEMORY] / G) == expected
    assert {name: sum(term.amount for term in terms) for name, terms in made.terms.items()} == made.amounts
    assert MID_CPU not in made.before_third_parties


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"midCPUThresholdPercent": 100, "midMemoryThresholdPercent": 100, "midUnallocatedPercent": 0},
        {"midCPUThresholdPercent": 0, "midMemoryThresholdPercent": 0},
        {"midStaticCPUReservedPercent": 20},
    ],
)
def test_mid_is_not_offered_unasked(more):
    assert offer(more=more).amounts == {BATCH_CPU: 25_000, BATCH_MEMORY: 33 * G}


def holding(**limits):
    return [*PODS, (pod("holder", container(**limits)), History())]


ALL = {"midReclaimMode": "static", "midStaticCPUReservedPercent": 100, "midStaticMemoryReservedPercent": 100}


@pytest.mark.parametrize(
    ("fields", "batch", "mid"),
    [
        pytest.param({}, (25 - 6, 33 - 20), (6, 20), id="mid comes off batch"),
        pytest.param({"more": ALL}, (0, 0), (60, 69), id="only the idle 60 and 75, less a reserve of 6G"),
        pytest.param(
            {"more": ALL, "pods": holding(batch_cpu=20_000, batch_memory="30G")},
            (20, 30),
            (40, 39),
            id="nor what batch pods hold",
        ),
        pytest.param(
            {"more": {}, "pods": holding(mid_cpu=5000, mid_memory="3G")},
            (20, 30),
            (5, 3),
            id="a mid pod keeps its part when mid is turned off",
        ),
    ],
)
def test_nothing_is_sold_twice(fields, batch, mid):
    amounts = offer(**fields).amounts

    assert (amounts[BATCH_CPU] / 1000, amounts[BATCH_MEMORY] / G) == batch
    assert (amounts[MID_CPU] / 1000, amounts[MID_MEMORY] / G) == mid


def test_the_reason_carries_the_figures():
    assert offer((60, 0), more=HALF, pods=[(each, history(1, G)) for each, _ in PODS]).reasons[MID_CPU] == (
        "prod requests beyond their predicted peak 60000m, but only 50000m is unused, "
        "plus 50% of the unallocated 53000m"
    )
    assert offer(None).reasons[MID_CPU] == "nothing is predicted yet"
