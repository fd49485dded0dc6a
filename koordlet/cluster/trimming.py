"""Drops what nothing reads from a pod, so that it takes no memory and a change to it starts no tick."""

from msgspec.structs import replace

from koordlet.api.objects import Pod

# An annotation is kept if its name holds one of these: ours, a static pod's, and those that tell of a gang.
_READ = ("koordinator.sh/", "kubernetes.io/config.", "kueue.x-k8s.io/", "yunikorn.apache.org/")


def trimmed(pod: Pod) -> Pod:
    annotations = {name: text for name, text in pod.metadata.annotations.items() if any(part in name for part in _READ)}
    resizing = tuple(each for each in pod.status.conditions if each.type.startswith("PodResize"))
    return Pod(replace(pod.metadata, annotations=annotations), pod.spec, replace(pod.status, conditions=resizing))
