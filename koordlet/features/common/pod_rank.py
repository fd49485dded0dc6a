"""Decides when the weight and cpu.idle of a pod's own cgroup must stay as the kubelet made them."""

import re

from koordlet.api.classes import KubeQos
from koordlet.model.snapshot import Snapshot

_READS_BACK_FROM = (1, 36)
_VERSION = re.compile(r"v?(\d{1,9})\.(\d{1,9})\b")


def read_back(snapshot: Snapshot) -> bool:
    """Return whether the kubelet may report a pod's weight as a native CPU request, which the scheduler charges."""
    version = _VERSION.match(snapshot.node.status.node_info.kubelet_version)
    if version is None or (int(version[1]), int(version[2])) >= _READS_BACK_FROM:
        return True
    # An older kubelet with the gate open, or an upgraded one whose Node is yet to say so.
    return any(pod.pod.status.resources is not None for pod in snapshot.pods)


def service_in_tier(snapshot: Snapshot) -> bool:
    """Return whether the besteffort tier holds a service, such as kube-proxy, which any added weight outweighs."""
    tier = snapshot.tiers.best_effort
    return any(
        pod.account.service and (pod.tier == tier if pod.cgroup else pod.account.kube_qos is KubeQos.BEST_EFFORT)
        for pod in snapshot.pods
    )
