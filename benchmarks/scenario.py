"""The node that is measured: its pods and its NodeSLO."""

from koordlet.demo import objects
from koordlet.demo.objects import GIB, MIB, Container, Document, Pod, Size

_BATCH_ONE_IN = 4
_APP = Container("app", Size(200, 512 * MIB), Size(1000, GIB), used=Size(60, 300 * MIB))
_SIDECAR = Container("sidecar", Size(50, 64 * MIB), Size(200, 128 * MIB), used=Size(10, 30 * MIB))
# Throttled for good, so that quota burst raises it to its ceiling and holds it there.
_STARVED = Container("sidecar", Size(10, 64 * MIB), Size(10, 128 * MIB), used=Size(30, 30 * MIB), throttled=True)
STARVED_CEILING_US = 3000


def make_pods(count: int) -> list[Pod]:
    """The first is a throttled service, and the second a batch pod."""
    batch = [index % _BATCH_ONE_IN == 1 for index in range(count)]
    return [
        Pod(f"{'job' if batch[i] else 'service'}-{i}", (_APP, _SIDECAR if i else _STARVED), batch[i])
        for i in range(count)
    ]


def node_size(pods: int) -> Size:
    cpus = 4 + pods // 2
    return Size(cpus * 1000, cpus * 4 * GIB)


def nodeslo(node_name: str, burst_percent: int) -> Document:
    memory = {"enable": True, "minLimitPercent": 50, "lowLimitPercent": 100, "throttlingPercent": 80}
    spec = {
        "cpuBurstStrategy": {"policy": "auto", "cpuBurstPercent": burst_percent, "cfsQuotaBurstPercent": 300},
        "resourceQOSStrategy": {
            "lsClass": {"memoryQOS": memory, "resctrlQOS": {"enable": True, "catRangeStartPercent": 10}},
            "beClass": {
                "memoryQOS": {"enable": True, "throttlingPercent": 80},
                "resctrlQOS": {"enable": True, "catRangeEndPercent": 30, "mbaPercent": 50},
            },
        },
    }
    return objects.nodeslo_object(node_name, spec)
