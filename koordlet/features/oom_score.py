"""OOMScoreAdj: gives a container's processes the OOM score that its pod's annotations name."""

from cgroups.tunables import Tunable
from koordlet.api.names import OOM_SCORE, OOM_SCORES
from koordlet.model.outcome import GaugeSample, Outcome, TunableTarget
from koordlet.model.snapshot import Snapshot


def decide(snapshot: Snapshot, _state: None) -> Outcome:
    tunables, figures = [], []
    for pod in snapshot.pods:
        placement, metadata = pod.annotations.placement, pod.pod.metadata
        for container in pod.containers:
            score = placement.oom_scores.get(container.name, placement.oom_score)
            if score is not None:
                name = OOM_SCORES if container.name in placement.oom_scores else OOM_SCORE
                tunables.append(
                    TunableTarget(Tunable.OOM_SCORE, container.cgroups[-1], str(score), f"annotation {name}", name, pod)
                )
                labels = {
                    "pod_name": metadata.name,
                    "pod_namespace": metadata.namespace or "default",
                    "pod_uid": metadata.uid,
                    "container_name": container.name,
                }
                figures.append(
                    GaugeSample("container_oom_score_adj", "The score that a container asks for", score, labels)
                )
    return Outcome(tunables=tuple(tunables), figures=tuple(figures))
