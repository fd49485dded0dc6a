"""What lies between a Node's capacity and its allocatable."""

from koordlet.api.names import MEMORY
from koordlet.api.objects import Node


def huge_page_bytes(node: Node) -> int:
    """Return the pools that the kubelet found at its start. They are in the memory's capacity, not its allocatable."""
    return sum(amount for name, amount in node.status.capacity.items() if name.startswith("hugepages-"))


def kubelet_reserved(node: Node, resource: str) -> int:
    capacity = node.status.capacity.get(resource, 0)
    pools = huge_page_bytes(node) if resource == MEMORY else 0
    return max(capacity - pools - node.status.allocatable.get(resource, capacity), 0)
