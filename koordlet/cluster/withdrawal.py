"""Takes the capacity that agents published off every Node, once the agents have gone."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import quote

from koordlet.api.names import ORIGIN_ALLOCATABLE, PUBLISHED_BY_AGENT, RECLAIMED_RESOURCES
from koordlet.api.objects import Metadata, Wire
from koordlet.kube.client import Client
from koordlet.kube.errors import ApiError, NotFoundError
from koordlet.kube.paging import Pages

_AT_ONCE = 4  # thousands of nodes must fit into Helm's timeout
_NO_AMOUNTS = dict.fromkeys(RECLAIMED_RESOURCES)
_PATCH = {
    "metadata": {"annotations": dict.fromkeys((ORIGIN_ALLOCATABLE, PUBLISHED_BY_AGENT))},
    "status": {"capacity": _NO_AMOUNTS, "allocatable": _NO_AMOUNTS},
}


class _Node(Wire, frozen=True):
    metadata: Metadata


def withdraw_everywhere(client: Client) -> Iterator[tuple[str, ApiError | None]]:
    """Each Node that has our mark, and why it could not be cleared. koord-manager's figures have no mark."""
    listed = (client.decode(item, _Node).metadata for item in Pages(client, "/api/v1/nodes"))
    names = [node.name for node in listed if PUBLISHED_BY_AGENT in node.annotations]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        yield from zip(names, pool.map(partial(_withdraw, client), names), strict=True)


def _withdraw(client: Client, name: str) -> ApiError | None:
    try:
        client.send("patch", f"/api/v1/nodes/{quote(name, safe='')}/status", body=_PATCH)
    except ApiError as error:
        return None if isinstance(error, NotFoundError) else error
    return None
