"""Builders for the eviction policies: pods together with what they use, and a stand-in for the API server."""

from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from cgroups.memory import Memory, MemoryDetail
from koordlet.api import names
from koordlet.api.objects import Pod, convert
from koordlet.cluster.evictions import Evictions
from koordlet.model.evictions import Answer, Attempt, Eviction, Verdict
from koordlet.model.snapshot import PodView
from koordlet.model.usage import NodeMemory
from koordlet.testing import container, node, pod_document
from tests.support import builders
from tests.support.builders import NOW_S, WALL_S, G

ENABLED = {names.EVICTION_ENABLED: "true"}


class Loaded(Struct):
    view: PodView
    used_bytes: int | None
    cache_bytes: int
    cores: float | None
    detail: MemoryDetail


def job(name, gb=None, *, cores=None, cache_gb=0, dirty_gb=0, tmpfs_gb=0, asks=None, qos="BE", metadata=None, **fields):
    """A pod that uses `gb` of memory and `cores`; None is no sample."""
    document = pod_document(name, container(requests=asks), qos=qos, **fields)
    document["metadata"] |= metadata or {}
    used_bytes = None if gb is None else int(gb * G)
    detail = MemoryDetail(int(dirty_gb * G), int(tmpfs_gb * G))
    return Loaded(builders.view(convert(document, Pod)), used_bytes, int(cache_gb * G), cores, detail)


def static(name, gb):
    """Its cgroup is named after the hash in its annotation."""
    pod = job(name, gb, annotations={names.STATIC_POD_MIRROR: "0abc"}, metadata={"uid": "1"})
    pod.view = replace(pod.view, cgroup=f"{pod.view.tier}/0abc")
    return pod


def terminating(*, since_s, grace_s):
    """A pod's metadata."""
    ends = datetime.fromtimestamp(WALL_S - since_s + grace_s, UTC)
    return {"deletionTimestamp": ends.isoformat(), "deletionGracePeriodSeconds": grace_s}


def tried(pod, verdict, ago_s=1, policy="BEMemoryEvict"):
    """An entry of `snapshot.attempts`."""
    subject, cause = pod.view.subject, "no" if verdict in (Verdict.REFUSED, Verdict.FAILED) else ""
    return {subject: Attempt(Eviction(subject, policy, "why", 10), verdict, NOW_S - ago_s, cause)}


def loaded_node(pods, gates, spec, *, used_gb=0, allocatable=None, config=None, now_s=NOW_S, age_s=0, **fields):
    """A snapshot of 100 cores and 120G, whose samples are `age_s` old."""
    at_s, sampled = now_s - age_s, [pod for pod in pods if pod.used_bytes is not None]
    lent = [pod for pod in sampled if not pod.view.account.service]
    usage = builders.usage(
        now_s=at_s,
        node_memory=NodeMemory(int(used_gb * G), 120 * G - int(used_gb * G)),
        pods={pod.view.cgroup: builders.history(pod.cores, now_s=at_s) for pod in pods},
        pod_memory={pod.view.cgroup: Memory(pod.used_bytes, pod.cache_bytes) for pod in sampled},
        charged_bytes={pod.view.cgroup: pod.used_bytes + pod.cache_bytes for pod in lent},
        memory_details={pod.view.cgroup: pod.detail for pod in lent},
    )
    on = node(cpu=100, memory="120G", allocatable=allocatable)
    views = (pod.view for pod in pods)
    return builders.snapshot(
        *views, spec=spec, config=config, on=on, usage=usage, gates=frozenset(gates), now_s=now_s, **fields
    )


def thresholds(**fields):
    return {"resourceUsedThresholdWithBE": {"enable": True, **fields}}


def victims(outcome):
    return [eviction.pod.name for eviction in outcome.evictions]


def amounts_needed(outcome):
    return {value for each in outcome.evictions for name, value in each.figures.items() if name.startswith("need_")}


def answering(rig, **verdicts):
    """Answers the rig's evictions, by pod name. Returns the list of the pods that were asked for."""
    asked = []

    def send(eviction):
        asked.append(eviction.pod.name)
        verdict = verdicts.get(eviction.pod.name, Verdict.EVICTED)
        return Answer(verdict, "" if verdict is Verdict.EVICTED else "no")

    rig.evictions = Evictions(send, lambda: rig.now_s)
    return asked


def set_available(rig, gi, cached_gi=0):
    sizes = {"MemTotal": 32, "MemFree": gi - cached_gi, "MemAvailable": gi, "Cached": cached_gi}
    sizes |= dict.fromkeys(("Buffers", "Active", "Inactive", "Shmem", "Slab", "SReclaimable"), 0)
    (rig.roots.proc / "meminfo").write_text(
        "".join(f"{name}: {int(size * 2**20)} kB\n" for name, size in sizes.items())
    )
