"""Builders for testing a policy or a configuration. A test states what matters, and these supply the rest.

Only the names in `__all__` are public: see docs/testing.md.
"""

from koordlet.testing.objects import config_map, container, node, node_document, nodeslo, pod, pod_document
from koordlet.testing.snapshots import snapshot

__all__ = ["config_map", "container", "node", "node_document", "nodeslo", "pod", "pod_document", "snapshot"]
