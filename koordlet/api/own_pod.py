"""Recognises the agent's own pod. With nsdelegate, the kernel refuses a container's writes to its own cgroup."""

from koordlet.api.objects import Pod

SYSTEM_CRITICAL_PRIORITY = 2_000_000_000
AGENT_LABELS = ("app.kubernetes.io/name", "koord-app")  # in our DaemonSet and in Koordinator's, as `koordlet`


def is_the_agent(pod: Pod) -> bool:
    """Return whether the pod has the agent's label and, as anyone can set that, its priority too."""
    named = pod.metadata.labels.get("app.kubernetes.io/name") == "koordlet"
    return named and pod.spec.priority >= SYSTEM_CRITICAL_PRIORITY
