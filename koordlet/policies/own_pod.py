"""Tells the agent's own pod. With nsdelegate, the kernel refuses a container's writes to its own cgroup."""

from koordlet.model.snapshot import PodView

_SYSTEM_PRIORITY = 2_000_000_000  # anyone can write the label


def is_the_agent(pod: PodView) -> bool:
    named = pod.pod.metadata.labels.get("app.kubernetes.io/name") == "koordlet"
    return named and pod.pod.spec.priority >= _SYSTEM_PRIORITY
