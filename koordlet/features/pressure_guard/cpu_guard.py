"""PressureGuard for CPU: batch pods have all that is idle at a low priority, and are cut only while that helps."""

from collections.abc import Iterator

from msgspec import Struct

from cgroups.knobs import CPU_IDLE, CPU_QUOTA_US
from koordlet.api.names import LATENCY_TARGET
from koordlet.api.notices import Notice, Reason
from koordlet.features.common import requirements
from koordlet.features.pressure_guard import cpu_cuts, cpu_priority, latency_targets
from koordlet.features.pressure_guard import settings as guard
from koordlet.features.pressure_guard.cpu_cuts import Cuts
from koordlet.model import samples
from koordlet.model.feature import Feature, Loss, NodeActivity, PodInaction, Privilege, Setting
from koordlet.model.latency import LATENCIES, with_targets
from koordlet.model.outcome import GaugeSample, Outcome, Target
from koordlet.model.snapshot import PodView, Snapshot

_WITHOUT_IDLE = "Upgrade the kernel, or set idleBatchPods to false."
_WITHOUT_PSI = "Until then the guard needs the chart's hostPID, to read schedstat."
_UNCUT = "batch work has all that is idle"


class State(Struct, frozen=True):
    basis: tuple[int, bool] | None = None  # of the priorities: the revision, and whether containers may be idle
    priorities: tuple[Target, ...] = ()
    cuts: Cuts = Cuts()


def _may_cut(snapshot: Snapshot) -> bool:
    return snapshot.settings.own.pressure_guard.cpu_floor_percent < 100 and CPU_QUOTA_US in snapshot.kernel.knobs


def needed_samples(snapshot: Snapshot) -> samples.SampleKeys:
    if not snapshot.guarded:
        return samples.NOTHING
    has_batch, keys = any(pod.account.batch for pod in snapshot.pods), samples.NOTHING
    if has_batch and cpu_priority.needs_processors(snapshot):
        keys |= {samples.PROCESSORS}
    if has_batch and _may_cut(snapshot):
        keys |= {samples.POD_CPU, samples.PROCESSORS, samples.CPU_WAITS}
    # A preview may run far from the node, and could not finish a window anyway.
    if _may_cut(snapshot) and with_targets(snapshot) and not snapshot.intervals.single_pass:
        keys |= {LATENCIES}
    return keys


def decide(snapshot: Snapshot, earlier: State | None) -> Outcome:
    if not snapshot.guarded:
        return Outcome()
    last, basis = earlier or State(), (snapshot.revision, cpu_priority.may_idle_containers(snapshot))
    priorities = last.priorities if last.basis == basis else tuple(cpu_priority.priorities(snapshot))
    cuts = cpu_cuts.follow(snapshot, last.cuts) if _may_cut(snapshot) else Cuts()
    return Outcome(
        priorities + cuts.caps,
        notices=(*_notices(snapshot), *latency_targets.notices(snapshot, cuts.watches)),
        gauges=tuple(_gauges(cuts)) if cuts.capacity_milli else (),
        pod_notes={watch.pod.pod.key: f"its {watch.summary}; {_allowed(cuts)}" for watch in cuts.watches.values()},
        state=State(basis, priorities, cuts),
    )


def _notices(snapshot: Snapshot) -> Iterator[Notice]:
    if guard.written_in(snapshot.settings.asked).get("idleBatchPods") and CPU_IDLE not in snapshot.kernel.knobs:
        message = f"the pressure guard works without cpu.idle, which needs {CPU_IDLE.needs}"
        yield Notice(Reason.UNSUPPORTED_SETTING, message, setting="idleBatchPods")


def _gauges(cuts: Cuts) -> Iterator[GaugeSample]:
    allowed_milli = cuts.capacity_milli if cuts.allowed_milli is None else cuts.allowed_milli
    yield GaugeSample("guard_allowed_cpu_cores", "What the guard leaves batch work", allowed_milli / 1000)
    meaning = "How much longer the worst-off service's work takes, by waiting for a CPU"
    yield GaugeSample("guard_cpu_wait_ratio", meaning, max(cuts.wait_ratios.values(), default=0))
    yield from latency_targets.gauges(cuts.watches)


def _allowed(cuts: Cuts) -> str:
    return _UNCUT if cuts.allowed_milli is None else f"batch work may use {cuts.allowed_milli:.0f}m"


def _loss_without_idle(snapshot: Snapshot) -> Loss:
    wanted = snapshot.settings.own.pressure_guard.idle_batch_pods
    return guard.if_written(Loss.LITTLE)(snapshot) if wanted else Loss.NOTHING


def _trace(snapshot: Snapshot) -> tuple[Setting, ...]:
    return guard.trace(snapshot, "cpu", "idle")


def _explain_pod(snapshot: Snapshot, pod: PodView) -> PodInaction:
    return guard.inaction(_trace(snapshot), pod, "no cut of batch work is known to help a service")


def _describe(snapshot: Snapshot, outcome: Outcome) -> Iterator[str]:
    cuts: Cuts = (outcome.state or State()).cuts
    if cuts.caps:
        yield f"cutting: {cuts.reason}"
    elif all(pod.account.service for pod in snapshot.pods):
        yield guard.NOTHING_TO_GUARD
    elif not _may_cut(snapshot):
        yield "batch work has low priority on the CPU, and is never cut"
    elif snapshot.intervals.single_pass:
        yield "batch work has low priority on the CPU; only a running agent finds out whether a cut would help"
    elif excused := len({cgroup for cgroup, _ in cuts.controller.excused}):
        yield f"a cut did not help {excused} of the services, so {_UNCUT}"
    else:
        yield f"watching {len(cuts.wait_ratios.keys() | cuts.watches.keys())} of the services; {_UNCUT}"
    yield from (f"{watch.pod.pod.key}: {watch.summary}" for watch in cuts.watches.values())


FEATURE = Feature(
    name="PressureGuard",
    purpose="puts batch work last on the CPU",
    gates=guard.GATES,
    decide=decide,
    interval_s=lambda every: every.collect_s,
    samples=needed_samples,
    protective=True,
    short_lived=(CPU_QUOTA_US,),
    requests=guard.requests,
    requires=(
        requirements.cpu_quota(guard.if_written(Loss.ALL)),
        requirements.cgroup_file(CPU_IDLE, _WITHOUT_IDLE, _loss_without_idle, "idleBatchPods"),
        requirements.psi(_WITHOUT_PSI, guard.if_written(Loss.LITTLE)),
    ),
    privileges=(Privilege(LATENCY_TARGET, "have batch work cut for its sake", lambda snapshot: snapshot.guarded),),
    explain_pod=_explain_pod,
    explain_node=NodeActivity(_trace, _describe),
    lint_pod=latency_targets.lint_pod,
)
