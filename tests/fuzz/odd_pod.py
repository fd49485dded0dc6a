"""Versions of one pod, as its author may write them, and with the status that a kubelet would give them."""

import json

from msgspec import Struct

from koordlet.api import names
from tests.conformance.objects import id_of, uid_of
from tests.fuzz import samples
from tests.fuzz.mutation import NUMBERS, TEXTS, mutate

NAME = "odd"
CONTAINERS = ("main", "proxy")
GI = 2**30
_HUGE = ("8Ei", "9223372036854775807", "1e999", "9" * 80, "1P")
_NAMES = (*TEXTS, "web", "job", "main", "kube-system", "koordinator-system", "koordlet")


class Version(Struct):
    json: bytes
    granted_cpus: int
    granted_bytes: int


def random_version(rng, hashes):
    """`hashes` name the folders of other pods."""

    def text(usual):
        return rng.choice(_NAMES) if rng.random() < 0.25 else usual

    def varied(sound):
        chosen = {name: value for name, value in sound.items() if rng.random() < 0.6}
        odd = {name: mutate(value.encode(), rng).decode(errors="replace") for name, value in chosen.items()}
        return {name: rng.choice((value, odd[name])) for name, value in chosen.items()}

    labels = varied(samples.POD_LABELS) | {names.QOS_CLASS: rng.choice(("LS", "LS", "LSE", "LSR", "BE", "SYSTEM", ""))}
    annotations = varied(samples.POD_ANNOTATIONS) | {text("note"): rng.choice((*TEXTS[:20], *NUMBERS, "x" * 2**18))}
    if rng.random() < 0.3:
        annotations |= dict.fromkeys((names.STATIC_POD_HASH, names.STATIC_POD_MIRROR), rng.choice(hashes))
    metadata = {"name": text(NAME), "namespace": text("default"), "uid": uid_of(NAME)}
    metadata |= {"labels": labels, "annotations": annotations}
    spec = {"priority": rng.choice((0, 9000, 5000, -(2**31))), "terminationGracePeriodSeconds": rng.choice((0, 2**62))}
    status = {"phase": "Running", "qosClass": "Burstable"}
    granted_cpus = granted_bytes = 0
    for usual in CONTAINERS:
        name, sidecar = text(usual) + usual[0], usual == "proxy"
        requests = {"cpu": rng.choice((0, 1, 2)), "memory": rng.choice((0, 1, GI))}
        for resource in rng.sample((*names.RECLAIMED_RESOURCES, f"a.b/{text('gpu')}"), rng.choice((0, 0, 1, 3))):
            requests[resource] = rng.choice((0, 1, 500, GI))
        granted_cpus += requests["cpu"]
        granted_bytes += sum(amount for resource, amount in requests.items() if resource.endswith("memory"))
        limits = {resource: rng.choice((amount, rng.choice(_HUGE))) for resource, amount in requests.items()}
        granted = {"requests": samples.as_texts(requests), "limits": samples.as_texts(limits)}
        asked = granted
        if rng.random() < 0.3:  # a resize, which nobody checks against the node before the kubelet does
            asked = {part: each | dict.fromkeys(("cpu", "memory"), rng.choice(_HUGE)) for part, each in granted.items()}
            status["conditions"] = [{"type": "PodResizePending", "reason": rng.choice(("Infeasible", "Deferred"))}]
        observed = {"name": name, "state": {"waiting": {}}}  # all that is said of a container that has never started
        if rng.random() < 0.8:
            observed |= {"containerID": f"containerd://{id_of(f'{NAME}/{usual}')}", "state": {"running": {}}}
            observed |= {"resources": granted, "allocatedResources": granted["requests"]}
        container = {"name": name, "resources": asked, "volumeMounts": [{"name": "data", "mountPath": text("/data")}]}
        spec["initContainers" if sidecar else "containers"] = [container | {"restartPolicy": "Always" * sidecar}]
        status["initContainerStatuses" if sidecar else "containerStatuses"] = [observed]
    document = {"metadata": metadata, "spec": spec, "status": status}
    return Version(json.dumps(document).encode(), granted_cpus, granted_bytes)
