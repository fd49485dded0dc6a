"""A node at one moment, and what the agent's features make of it."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from cgroups.knobs import CPU_IDLE, MEMORY_SOFT_LIMIT
from cgroups.memory import Memory
from koordlet.agent.gates import ineffective_settings, resolve_gates
from koordlet.agent.offers import merged
from koordlet.agent.runner import decide_once
from koordlet.api.annotation_limits import AnnotationLimits, restriction_notices
from koordlet.api.layers import LayerReader
from koordlet.api.names import BATCH_CPU, CPU, MEMORY
from koordlet.api.objects import Amounts, Node, Pod, convert
from koordlet.api.trimming import trimmed
from koordlet.model.samples import EVERY_ROUND
from koordlet.model.snapshot import Intervals, PodView, Snapshot
from koordlet.model.usage import BestEffort, Cpu, History, NodeMemory, Processors, Usage
from koordlet.testing.objects import Document, Quantities, node
from koordlet.testing.views import NOW_S, TIERS, V1, V2, WALL_S, history, settings, view

_STEADY_FOR_S = 3600  # the longest window of any feature


def snapshot(
    *pods: Pod,
    spec: object = None,
    config: Mapping[str, object] | None = None,
    on: Node | None = None,
    gates: Mapping[str, bool] | None = None,
    use: Mapping[str, Quantities] | None = None,
    system: Quantities | None = None,
    cgroup_v2: bool = True,
) -> Snapshot:
    """Build a snapshot of the node `on`, under a NodeSLO's `spec` and the ConfigMap's data `config`.

    `use` is the steady `cpu` and `memory` use of pods by name, and `system` that of the rest of the node.
    Raises ValueError for a setting or annotation that the agent would warn of and ignore.
    """
    on, reader, opened = trimmed(on or node()), LayerReader({}), resolve_gates((gates or {}).items())
    in_force = settings(spec, config, on=on, reader=reader)
    limits = AnnotationLimits.of(in_force, on)
    views = tuple(view(trimmed(pod), reader=reader, annotation_limits=limits) for pod in pods if pod.active)
    if notices := [*reader.notices, *opened.notices]:
        raise ValueError("; ".join(map(str, notices)))
    kernel, guards = (V2, {CPU_IDLE}) if cgroup_v2 else (V1, {CPU_IDLE, MEMORY_SOFT_LIMIT})
    return Snapshot(
        on,
        in_force,
        replace(kernel, knobs=kernel.knobs | guards),
        TIERS,
        views,
        intervals=Intervals(single_pass=True),
        usage=_usage(on, _by_cgroup(views, use or {}), _read_use(system or {})),
        gates=opened.under(in_force),
        now_s=NOW_S,
        wall_s=WALL_S,
    )


def decide(snapshot: Snapshot) -> Document:
    """Return what the enabled features ask for in their first round, as plain data."""
    desired = decide_once(snapshot)
    outcomes = desired.outcomes
    owners = {cgroup: owner for pod in snapshot.pods for cgroup, owner in pod.owners.items()}
    targets: dict[str, dict[str, dict[str, int]]] = {}
    lacking = []
    for feature, outcome in outcomes.items():
        for target in outcome.targets:
            if target.knob in snapshot.kernel.knobs:
                owner = owners.get(target.cgroup, target.cgroup)
                targets.setdefault(feature, {}).setdefault(owner, {})[target.knob.name] = target.value
            else:
                lacking.append(f"{target.knob.name} is asked for, but it needs {target.knob.needs}")
    offer = merged(outcome.offer for outcome in outcomes.values())
    notices = [*ineffective_settings(snapshot), *(n for each in outcomes.values() for n in each.notices)]
    notices += [n for pod in snapshot.pods for n in restriction_notices(pod.pod, pod.annotations)]
    return {
        "wishes": targets,
        "evictions": [{"pod": e.pod.key, "policy": e.policy, "reason": e.reason} for e in desired.evictions],
        "capacity": dict(offer.amounts) if offer else {},
        "warnings": list(dict.fromkeys([*map(str, notices), *lacking])),
    }


def _read_use(quantities: Quantities) -> tuple[int, int]:
    """Return the millicores and the bytes."""
    amounts = convert(dict(quantities), Amounts)
    if unknown := amounts.keys() - {CPU, MEMORY}:
        raise ValueError(f"use is in cpu and memory, not in {', '.join(sorted(unknown))}")
    return amounts.get(CPU, 0), amounts.get(MEMORY, 0)


def _by_cgroup(pods: Sequence[PodView], use: Mapping[str, Quantities]) -> dict[str, tuple[int, int]]:
    by_key = {name if "/" in name else f"default/{name}": quantities for name, quantities in use.items()}
    keys = {pod.pod.key for pod in pods}
    if unknown := by_key.keys() - keys:
        raise ValueError(f"use names pods that the snapshot does not have: {', '.join(sorted(unknown))}")
    if len(keys) < len(pods):
        raise ValueError("two pods have the same name")
    return {pod.cgroup or "": _read_use(by_key.get(pod.pod.key, {})) for pod in pods}


def _steady(millicores: int, memory_bytes: int = 0) -> History:
    return history(millicores / 1000, memory_bytes, since_s=NOW_S - _STEADY_FOR_S)


def _usage(on: Node, pods: Mapping[str, tuple[int, int]], system: tuple[int, int]) -> Usage:
    millicores, used_bytes = map(sum, zip(system, *pods.values(), strict=True))
    capacity_milli = on.status.capacity[CPU]
    cpus = tuple(Cpu(number, core=number, socket=0, numa_node=0) for number in range(capacity_milli // 1000))
    tier_milli = sum(milli for cgroup, (milli, _) in pods.items() if cgroup.startswith(f"{TIERS.best_effort}/"))
    tier = (tier_milli, capacity_milli, on.status.allocatable.get(BATCH_CPU, 0))
    used, allowed, offered = (_steady(milli).cpu_milli for milli in tier)
    return Usage(
        node=_steady(millicores, used_bytes),
        system=_steady(*system),
        pods={cgroup: _steady(*use) for cgroup, use in pods.items()},
        best_effort=BestEffort(used, allowed, offered),
        processors=Processors(cpus, pinning=False, shared=2 ** len(cpus) - 1),
        node_memory=NodeMemory(used_bytes, on.status.capacity[MEMORY] - used_bytes),
        pod_memory={cgroup: Memory(memory_bytes, 0) for cgroup, (_, memory_bytes) in pods.items()},
        sampled_s=NOW_S,
        rounds=dict.fromkeys(EVERY_ROUND, 2),
    )
