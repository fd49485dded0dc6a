"""On the node of test_batch_capacity.py, which uses 50 cores and 55G, and whose prod pods request 40 and 60G."""

import pytest
from msgspec.structs import replace

from koordlet.api.names import MID_CPU, MID_MEMORY
from koordlet.model.forecast import Forecast
from koordlet.model.usage import History
from koordlet.policies.batch_capacity import decide
from tests.support.builders import G, history
from tests.support.capacity import KUBELET_RESERVES, PODS, hosting, moment, service

USED = history(50, 55 * G)
HALF = {"midUnallocatedPercent": 50}
STATIC = {"midReclaimMode": "static", "midStaticCPUReservedPercent": 20, "midStaticMemoryReservedPercent": 10}
CAPS = {"midCPUThresholdPercent": 4, "midMemoryThresholdPercent": 5}


def offer(reclaimable=(6, 20), used=USED, **fields):
    at = moment(**fields)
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
        pytest.param({"more": HALF, "spec": hosting("koord-mid")}, (32.5, 44), id="a mid one is not charged"),
        pytest.param(
            {"more": HALF, "pods": [*PODS, (service("m", 9, "9G", priority=7000), History())]},
            (32.5, 44),
            id="nor is a mid pod",
        ),
        pytest.param({"more": HALF, "pods": [(service("p", 99, "119G"), History())]}, (6, 20), id="all allocated"),
        pytest.param({"more": HALF | CAPS}, (4, 6), id="capped"),
        pytest.param({"more": STATIC | HALF}, (20, 12), id="static"),
        pytest.param({"more": STATIC | CAPS}, (4, 6), id="static and capped"),
        pytest.param(
            {"more": STATIC, "labels": {"node.koordinator.sh/mid-static-cpu-reserved-ratio": "0.5"}},
            (50, 12),
            id="static by label",
        ),
        pytest.param({"annotations": {"node.koordinator.sh/cpu-normalization-ratio": "2"}}, (6, 20), id="not scaled"),
        pytest.param(
            {"allocatable": {"mid_cpu": 1000, "mid_memory": "30G"}, "sampled_for_s": 59},
            (1, 20),
            id="after a restart it only falls",
        ),
    ],
)
def test_mid_capacity(fields, expected):
    made = offer(**fields)

    assert (made.amounts[MID_CPU] / 1000, made.amounts[MID_MEMORY] / G) == expected
    assert {name: sum(term.amount for term in terms) for name, terms in made.terms.items()} == made.amounts
    assert MID_CPU not in made.before_third_parties


def test_the_reason_carries_the_figures():
    assert offer((60, 0), more=HALF).reasons[MID_CPU] == (
        "prod requests beyond their predicted peak 60000m, but only 50000m is unused, "
        "plus 50% of the unallocated 53000m"
    )
    assert offer(None).reasons[MID_CPU] == "nothing is predicted yet"
