"""Koordinator's gates that are accepted and do nothing. A setting that asks for one is warned of."""

from koordlet.features import group_identity
from koordlet.features.common.origins import class_requests
from koordlet.model.feature import Feature, Gate

_WITHOUT_SETTINGS = (
    *("Accelerators", "ColdPageCollector", "CPICollector", "GPUEnvInject", "HamiCoreVGPUMonitor", "Libpfm4"),
    *("PodResourcesProxy", "RDMADeviceInject", "RDMADevices", "TerwayQoS"),
)

FEATURES: tuple[Feature[None], ...] = (
    Feature(
        name="CoreSched",
        gates=(Gate("CoreSched"),),
        requests=lambda snapshot: group_identity.cpu_qos_requests(snapshot, "CoreSched", "coreSched"),
    ),
    Feature(
        name="TCNetworkQoS",
        gates=(Gate("TCNetworkQoS"),),
        requests=lambda node: class_requests(node, "TCNetworkQoS", "networkQOS", lambda qos: qos.network.enable),
    ),
    *(Feature(name=name, gates=(Gate(name),)) for name in _WITHOUT_SETTINGS),
)
