"""What to say of a pod that is not on this node."""

from difflib import SequenceMatcher

from koordlet.insight.explain_screen import describe_eviction
from koordlet.insight.questions import NoSuchPod

MAX_SUGGESTIONS = 5
_MIN_SIMILARITY = 0.6


def describe_absence(key: str, absent: NoSuchPod) -> list[str]:
    if absent.phase:
        lines = [f"the pod {key} has ended ({absent.phase}), so nothing applies to it"]
    else:
        or_ended = ", or it has ended" if absent.phase is None else ""
        lines = [f"there is no pod {key} on the node {absent.node}{or_ended}"]
    lines += (f"{describe_eviction(each)}: {each.reason}" for each in absent.evictions[:1])
    if near := _near(key, absent.running):
        lines.append(f"did you mean {', '.join(near)}?")
    elif not (absent.phase or absent.evictions):
        lines.append("an agent knows only its own node's pods: `kubectl get pod -o wide` shows where one runs")
    return lines


def _near(key: str, running: tuple[str, ...]) -> list[str]:
    """Return similar pods. Only names are compared, so a wrong namespace or a Deployment's name finds them."""
    namespace, _, name = key.lower().partition("/")

    def similarity(other: str) -> float:
        other_namespace, _, other_name = other.partition("/")
        ratio = SequenceMatcher(None, name, other_name).ratio()
        return max(ratio, _MIN_SIMILARITY * (name in other_name)) + 0.01 * (namespace == other_namespace)

    scored = sorted((-similarity(other), other) for other in running)
    return [other for score, other in scored if -score >= _MIN_SIMILARITY][:MAX_SUGGESTIONS]
