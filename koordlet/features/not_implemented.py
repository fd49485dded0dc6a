"""Koordinator's gates that are accepted and do nothing. A setting that asks for one is warned of."""

from collections.abc import Iterator

from koordlet.api.documents import Document
from koordlet.api.notices import Notice
from koordlet.api.settings import CLASS_DEFAULTS, Settings
from koordlet.features import group_identity
from koordlet.features.common.origins import CLASSES, class_requests, ineffective
from koordlet.features.common.switches import enabled_blocks
from koordlet.model.feature import Feature, Gate

_WITHOUT_SETTINGS = (
    *("Accelerators", "ColdPageCollector", "CPICollector", "GPUEnvInject", "HamiCoreVGPUMonitor", "Libpfm4"),
    *("PodResourcesProxy", "RDMADeviceInject", "RDMADevices", "TerwayQoS"),
)

_NO_CORE_SCHED = "has no effect: core scheduling is not implemented"
_NO_NETWORK_QOS = "has no effect: network QoS is not implemented"


def _lint_core_sched(layer: Document, settings: Settings) -> Iterator[Notice]:
    enabled = list(enabled_blocks(layer, settings, "cpuQOS"))
    if settings.spec.qos.policies.cpu_policy == "coreSched":
        if not enabled and "cpuPolicy" in layer.get(CLASSES, {}).get("policies", {}):  # else its gate is named
            yield ineffective(_NO_CORE_SCHED, (CLASSES, "policies", "cpuPolicy"))
        return
    for field, written in enabled:
        defaults = CLASS_DEFAULTS.get(str(field[1]), {}).get("cpuQOS", {})
        for key in ("schedIdle", "coreExpeller"):
            if written.get(key) and key not in defaults:
                yield ineffective(_NO_CORE_SCHED, (*field, key))


def _lint_network(layer: Document, _settings: Settings) -> Iterator[Notice]:
    if layer.get(CLASSES, {}).get("policies", {}).get("netQOSPolicy", "tc") != "tc":
        yield ineffective(_NO_NETWORK_QOS, (CLASSES, "policies", "netQOSPolicy"))
    if str(layer.get("systemStrategy", {}).get("totalNetworkBandwidth", 0)) != "0":
        yield ineffective(_NO_NETWORK_QOS, ("systemStrategy", "totalNetworkBandwidth"))


FEATURES: tuple[Feature[None], ...] = (
    Feature(
        name="CoreSched",
        gates=(Gate("CoreSched"),),
        requests=lambda snapshot: group_identity.cpu_qos_requests(snapshot, "CoreSched", "coreSched"),
        lint=_lint_core_sched,
    ),
    Feature(
        name="TCNetworkQoS",
        gates=(Gate("TCNetworkQoS"),),
        requests=lambda node: class_requests(node, "TCNetworkQoS", "networkQOS", lambda qos: qos.network.enable),
        lint=_lint_network,
    ),
    *(Feature(name=name, gates=(Gate(name),)) for name in _WITHOUT_SETTINGS),
)
