"""Takes the capacity that agents published off every Node, once the agents have gone."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from koordlet.api.kinds import NODE
from koordlet.api.names import ORIGIN_ALLOCATABLE, PUBLISHED_BY_AGENT, RECLAIMED_RESOURCES
from koordlet.api.objects import PartialObject
from koordlet.kube.client import Client
from koordlet.kube.errors import ApiError, ClusterError, NotFoundError
from koordlet.kube.listing import Lister

_WORKERS = 4  # thousands of nodes must fit into Helm's timeout
_NO_AMOUNTS = dict.fromkeys(RECLAIMED_RESOURCES)
_PATCH = {
    "metadata": {"annotations": dict.fromkeys((ORIGIN_ALLOCATABLE, PUBLISHED_BY_AGENT))},
    "status": {"capacity": _NO_AMOUNTS, "allocatable": _NO_AMOUNTS},
}


def withdraw_everywhere(client: Client) -> Iterator[tuple[str, ApiError | None]]:
    """Clear each Node that an agent has annotated, and yield its name and any error. Leave koord-manager's alone."""
    lister = Lister(client)
    listed = (node.metadata for node in lister.each(NODE.read_as(PartialObject)))
    names = [node.name for node in listed if PUBLISHED_BY_AGENT in node.annotations]
    with ThreadPoolExecutor(_WORKERS) as pool:
        yield from zip(names, pool.map(partial(_withdraw, client), names), strict=True)
    if lister.problems:
        raise ClusterError("\n".join(lister.problems))


def _withdraw(client: Client, name: str) -> ApiError | None:
    try:
        client.send("patch", NODE.path(name, "status"), body=_PATCH)
    except ApiError as error:
        return None if isinstance(error, NotFoundError) else error
    return None
