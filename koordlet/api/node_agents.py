"""The NodeAgent: what an agent says of its node, for `kubectl get` and `koordlet status`."""

import hashlib
from typing import Literal

import msgspec

from koordlet.api.objects import ConfigMap, Identity, NodeSLO, Wire

AGENT_DOWN = "AgentDown"
MAX_EVICTIONS = 5
REFRESH_S = 600  # of a status that has not changed

InForce = Literal["InForce", "PartlyInForce", "NotInForce"]


class Figures(Wire, frozen=True):
    """Millicores or bytes. Use is known only where the agent samples it."""

    requested: int = 0
    used: int | None = None
    taken: int = 0
    used_by_batch: int | None = None


class SettingsStatus(Wire, frozen=True):
    """The versions that the agent has read, of which an empty one stands for no object, and how they fare."""

    state: InForce = "InForce"
    config_map: str = ""
    nodeslo: str = ""
    causes: tuple[str, ...] = ()


class EvictedPod(Wire, frozen=True):
    time: str = ""
    pod: str = ""
    policy: str = ""
    reason: str = ""


class NodeAgentStatus(Wire, frozen=True):
    """Written by the node's agent. The controller sets the verdict AgentDown."""

    verdict: str = ""
    message: str = ""
    updated: str = ""
    namespace: str = ""
    lending: bool = False
    protected: bool = False
    throttled: str = ""
    batch_pods: int = 0
    cpu: Figures = Figures()
    memory: Figures = Figures()
    settings: SettingsStatus = SettingsStatus()
    faults: tuple[str, ...] = ()
    evictions: tuple[EvictedPod, ...] = ()

    @property
    def own_verdict(self) -> str:
        """Return the verdict for as long as the agent is alive."""
        if self.settings.state == "NotInForce":
            return "NotInForce"
        if self.lending and not self.protected:
            return "Unprotected"
        return "Degraded" if self.faults or self.settings.state != "InForce" else "OK"


class NodeAgent(Wire, frozen=True):
    metadata: Identity
    status: NodeAgentStatus = NodeAgentStatus()


def config_map_version(config_map: ConfigMap | None) -> str:
    """Return a digest of the data, as a ConfigMap has no generation."""
    if config_map is None:
        return ""
    return hashlib.sha256(msgspec.json.encode(config_map.data, order="sorted")).hexdigest()[:16]


def nodeslo_version(nodeslo: NodeSLO | None) -> str:
    return f"{nodeslo.metadata.uid}/{nodeslo.metadata.generation}" if nodeslo else ""
