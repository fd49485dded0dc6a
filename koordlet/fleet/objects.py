"""Reads what `koordlet status` shows, and keeps little of it."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from msgspec import Struct, field

from koordlet.api import kinds
from koordlet.api.kinds import Kind
from koordlet.api.names import CONFIG_MAP, NAMESPACE
from koordlet.api.node_agents import config_map_version, nodeslo_version
from koordlet.api.objects import Amounts, Identity, Metadata, Named, T, Wire
from koordlet.api.own_pod import AGENT_LABELS
from koordlet.kube.client import Client
from koordlet.kube.errors import ClusterError, ForbiddenError
from koordlet.kube.listing import Lister
from koordlet.kube.store import Store, V
from koordlet.kube.watch import Informers, ListWatch

_CONTROLLER = "koordlet-controller"


class _NodeStatus(Wire, frozen=True):
    allocatable: Amounts = field(default_factory=Amounts)


class FleetNode(Wire, frozen=True):
    metadata: Identity
    status: _NodeStatus = field(default_factory=_NodeStatus)


class _Condition(Wire, frozen=True):
    type: str = ""
    status: str = ""


class _State(Wire, frozen=True):
    reason: str = ""
    started_at: datetime | None = None


class _States(Wire, frozen=True):
    running: _State = _State()
    waiting: _State = _State()


class _ContainerStatus(Named, frozen=True):
    state: _States = _States()


class _PodStatus(Wire, frozen=True):
    conditions: tuple[_Condition, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()


class _PodSpec(Wire, frozen=True):
    node_name: str = ""


class _Pod(Wire, frozen=True):
    metadata: Metadata
    spec: _PodSpec = _PodSpec()
    status: _PodStatus = _PodStatus()


POD = kinds.POD.read_as(_Pod)


class OwnPod(Struct, frozen=True, gc=False):
    name: str
    node: str
    is_agent: bool  # or else a replica of the controller
    ready: bool
    started: datetime | None
    waiting_for: str

    @classmethod
    def of(cls, pod: _Pod) -> "OwnPod | None":
        roles, status = set(map(pod.metadata.labels.get, AGENT_LABELS)), pod.status
        if roles.isdisjoint(("koordlet", _CONTROLLER)):
            return None
        ready = _Condition("Ready", "True") in status.conditions
        state = next((each.state for each in status.container_statuses if each.name == "koordlet"), _States())
        is_agent = "koordlet" in roles
        return cls(
            pod.metadata.name, pod.spec.node_name, is_agent, ready, state.running.started_at, state.waiting.reason
        )


def agents_namespace(client: Client) -> str:
    """Go by what an agent reports, as any pod can carry the agents' label."""
    return next((each.status.namespace for each in Lister(client).each(kinds.NODE_AGENT)), "") or NAMESPACE


class FleetObjects:
    def __init__(self, client: Client, namespace: str, labels: str, on_change: Callable[[], None]) -> None:
        self.namespace, self.selects_all = namespace, not labels
        self.informers = Informers(client, on_change)
        self.nodes = self._add(kinds.NODE.read_as(FleetNode), _size, labels=labels)
        self.pods = self._add(POD, OwnPod.of, kinds.UNFINISHED_PODS, namespace)
        self.agents = self._add(kinds.NODE_AGENT, lambda each: each)
        self.nodeslos = self._add(kinds.NODE_SLO, lambda each: (each.metadata.name, nodeslo_version(each)))
        self.config_map = self._add(kinds.CONFIG_MAP, config_map_version, f"metadata.name={CONFIG_MAP}", NAMESPACE)
        self.profiles = self._add(kinds.PROFILE, lambda each: each)

    def load(self) -> None:
        """List everything once, side by side, or raise ClusterError."""
        watchers = self.informers.watchers
        with ThreadPoolExecutor(len(watchers)) as pool:
            list(pool.map(lambda watcher: watcher.load(), watchers))
        errors = [w.failure.error for w in watchers if w.failure and not w.source.is_missing_crd(w.failure.error)]
        if errors:
            remedy = "The roles koordlet-viewer have the rights." * isinstance(errors[0], ForbiddenError)
            raise ClusterError("\n".join(dict.fromkeys(map(str, errors))), remedy)

    def _add(
        self, kind: Kind[T], keep: Callable[[T], V | None], selector: str = "", namespace: str = "", labels: str = ""
    ) -> Store[V]:
        source = ListWatch(kind, selector, namespace, optional=bool(kind.group), labels=labels)
        return self.informers.add(source, Store(kind, keep))


def _size(node: FleetNode) -> tuple[str, Mapping[str, int]]:
    return node.metadata.name, node.status.allocatable
