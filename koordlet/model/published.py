"""What the Node says of the capacity that the agent has published."""

from collections.abc import Mapping
from contextlib import suppress

from koordlet.api.errors import InputError
from koordlet.api.names import ORIGIN_ALLOCATABLE, PUBLISHED_BY_AGENT
from koordlet.api.objects import Amounts, Node, Wire, decode_json
from koordlet.model.snapshot import Snapshot


class _Origin(Wire, frozen=True):
    resources: Amounts


def is_ours(node: Node) -> bool:
    return PUBLISHED_BY_AGENT in node.metadata.annotations


def lendable(snapshot: Snapshot, name: str) -> int | None:
    """Return the Node's allocatable amount, as it would be if it were not bound to what pods hold."""
    node = snapshot.node
    if is_ours(node) and name in node.status.allocatable and (recorded := recorded_offer(node).get(name)) is not None:
        return max(recorded - snapshot.settings.third_party.get(name, 0), 0)
    return node.status.allocatable.get(name)


def recorded_offer(node: Node) -> Mapping[str, int]:
    with suppress(InputError):
        text = node.metadata.annotations.get(ORIGIN_ALLOCATABLE, "")
        return decode_json(text.encode(errors="replace"), _Origin).resources
    return {}
