"""Asks the API server what the agent may do, and which CRDs it serves. Only the command does this, never the agent."""

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path

from msgspec import Struct

from koordlet.api import reservations
from koordlet.api.errors import InputError
from koordlet.api.names import CONFIG_MAP, MANAGER_LEASE, NAMESPACE
from koordlet.api.objects import Wire, decode_json
from koordlet.features import node_metric
from koordlet.insight.documents import Finding
from koordlet.insight.examination import Identity
from koordlet.kube.client import Client, connect
from koordlet.kube.errors import ApiError, NotFoundError

_SLO, _TOPOLOGY = "slo.koordinator.sh", "topology.node.k8s.io"
NODESLOS = "nodeslos"
_CRDS = {NODESLOS: _SLO, "nodemetrics": _SLO, "noderesourcetopologies": _TOPOLOGY}
_FOLLOW = ("list", "watch")
_EVICTING = ("CPUEviction", "MemoryEviction", "MemoryGuard")


class Right(Struct, frozen=True):
    verbs: tuple[str, ...]
    resource: str
    loss: str
    group: str = ""
    name: str = ""
    namespace: str = ""
    features: tuple[str, ...] = ()  # that need it
    vital: bool = False  # something that is configured cannot work without it


class Access(Struct, frozen=True):
    user: str
    crds: tuple[str, ...]
    missing: tuple[tuple[Right, Finding], ...]


class _User(Wire, frozen=True):
    username: str = ""


class _Verdict(Wire, frozen=True):
    allowed: bool = False
    user_info: _User = _User()


class _Review(Wire, frozen=True):
    status: _Verdict = _Verdict()


class _Served(Wire, frozen=True):
    name: str


class _Discovery(Wire, frozen=True):
    resources: tuple[_Served, ...] = ()


def review_access(identity: Identity, configured: Collection[str]) -> Access:
    """Raises ClusterError or InputError if there is no telling."""
    client = connect(Path(identity.kubeconfig) if identity.kubeconfig else None, 0, 0)
    served = {group: _served(client, group) for group in (_SLO, _TOPOLOGY)}
    crds = tuple(plural for plural, group in _CRDS.items() if plural in served[group])
    user = _user(client)
    missing = (
        (right, _finding(right, denied, user))
        for right in rights(identity, configured, crds)
        if (denied := [verb for verb in right.verbs if not _allowed(client, right, verb)])
    )
    return Access(user, crds, tuple(missing))


def rights(identity: Identity, configured: Collection[str], crds: Collection[str]) -> Iterator[Right]:
    """Those of the roles in deploy/, as far as the agent's flags make use of them."""
    node, blind = identity.node_name, "the agent cannot read its inputs"
    yield Right(_FOLLOW, "nodes", blind, name=node, vital=True)
    yield Right(_FOLLOW, "pods", blind, vital=True)
    yield Right(_FOLLOW, NODESLOS, blind, _SLO, node, vital=True)
    yield Right(_FOLLOW, "configmaps", blind, name=CONFIG_MAP, namespace=NAMESPACE, vital=True)

    def of(verbs: tuple[str, ...], resource: str, loss: str, *features: str, **where: str) -> Right:
        vital = any(feature in configured for feature in features)
        return Right(verbs, resource, loss, features=features, vital=vital, **where)

    def of_report(verbs: tuple[str, ...], resource: str, feature: str, name: str = node) -> Right:
        plural = resource.partition("/")[0]
        return Right(verbs, resource, f"{feature} cannot report", _CRDS[plural], name, "", (feature,), plural in crds)

    if identity.count_reservations:
        yield Right(_FOLLOW, "reservations", "Reservations are not counted", reservations.GROUP, vital=True)
    writing = not identity.dry_run
    if node_metric.GATE in identity.gates:
        yield of_report(_FOLLOW, "nodemetrics", node_metric.GATE)
        yield from [of_report(("patch",), "nodemetrics/status", node_metric.GATE)] * writing
    if (gate := "NodeTopologyReport") in identity.gates:
        yield of_report((*_FOLLOW, "get", "patch") if writing else _FOLLOW, "noderesourcetopologies", gate)
        yield from [of_report(("create",), "noderesourcetopologies", gate, name="")] * writing
    if not writing:
        return
    yield Right(("create",), "events", "warnings and evictions do not show as Events")
    yield of(("create",), "pods/eviction", "no pod can be evicted", *_EVICTING)
    yield Right(("patch",), "pods/status", "a pod that is killed for memory looks to its Job like a failure of its own")
    if identity.publish_capacity != "never":
        yield of(("patch",), "nodes/status", "no batch capacity can be published", "BatchCapacity", name=node)
    if identity.publish_capacity == "auto":
        loss = "the agent cannot tell whether koord-manager runs, and publishes no batch capacity"
        where = {"group": "coordination.k8s.io", "name": MANAGER_LEASE, "namespace": NAMESPACE}
        yield of(("get",), "leases", loss, "BatchCapacity", **where)


def _finding(right: Right, denied: list[str], user: str) -> Finding:
    plural, slash, subresource = right.resource.partition("/")
    name = f"{plural}.{right.group}".rstrip(".") + slash + subresource
    where = f" in namespace {right.namespace}" if right.namespace else ""
    return Finding(
        "error" if right.vital else "warning",
        f"{user} may not {' or '.join(denied)} {name}{where}, so {right.loss}",
        f"Grant it {' and '.join(denied)} on {name}{where}: the chart and deploy/ have the roles.",
    )


def _allowed(client: Client, right: Right, verb: str) -> bool:
    resource, _, subresource = right.resource.partition("/")
    attributes = {"verb": verb, "group": right.group, "resource": resource, "subresource": subresource}
    attributes |= {"name": right.name, "namespace": right.namespace}
    return _review(
        client, "authorization.k8s.io/v1", "SelfSubjectAccessReview", {"resourceAttributes": attributes}
    ).allowed


def _user(client: Client) -> str:
    with contextlib.suppress(ApiError, InputError):  # only for the wording
        return _review(client, "authentication.k8s.io/v1", "SelfSubjectReview").user_info.username or "the agent"
    return "the agent"


def _review(client: Client, version: str, kind: str, spec: object = None) -> _Verdict:
    """The server stores nothing, and every signed-in user may ask."""
    body = {"apiVersion": version, "kind": kind, **({"spec": spec} if spec else {})}
    return decode_json(client.send("create", f"/apis/{version}/{kind.lower()}s", body=body), _Review).status


def _served(client: Client, group: str) -> set[str]:
    try:
        return {each.name for each in decode_json(client.send("get", f"/apis/{group}/v1alpha1"), _Discovery).resources}
    except NotFoundError:
        return set()
