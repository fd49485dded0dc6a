"""BlkIOReconcile: disk limits and weights for the besteffort tier and for pods, and the root's cost controller."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from cgroups.tunables import Tunable, disk_place, laid_over
from koordlet.api.classes import Qos
from koordlet.api.documents import Document
from koordlet.api.errors import Field, quoted
from koordlet.api.names import BLKIO_QOS
from koordlet.api.nodeslo import BlkioQos, Block, IoConfig
from koordlet.api.notices import Notice, Reason, annotation_field
from koordlet.api.objects import convert
from koordlet.api.settings import Settings
from koordlet.features.common import origins
from koordlet.features.common.switches import enabled_blocks
from koordlet.model import samples
from koordlet.model.feature import Feature, Gate, PodInaction, Privilege, Request
from koordlet.model.outcome import Outcome, TunableTarget
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.usage import Disks

GATE = "BlkIOReconcile"
_ROOT = ""
_MIN_V2_LIMIT = 2  # the kernel refuses 1
_MAX_U32 = 2**32 - 1  # the kernel holds IOPS, where this is no limit, and latencies in 32 bits
_LATENCY_US, _LATENCY_PERCENT = 3000, 95
_Share = tuple[str, PodView | None, str]  # a cgroup, its pod and its value


class _Source(Struct, frozen=True):
    cgroup: str
    origin: str
    field: Field
    blocks: tuple[Block, ...]
    pod: PodView | None = None


def needed_samples(snapshot: Snapshot) -> samples.SampleKeys:
    return {samples.DISKS} if any(source.blocks for source in _sources(snapshot)) else samples.NOTHING


def decide(snapshot: Snapshot, _state: None) -> Outcome:
    notices, disks = list(_notices(snapshot)), snapshot.usage.get(samples.DISKS)
    if not needed_samples(snapshot):
        return Outcome(notices=tuple(notices))
    if disks is None:
        return Outcome(notices=tuple(notices), waiting=True, undecided=True)
    costs: list[TunableTarget] = []
    limits: list[TunableTarget] = []
    for source in _sources(snapshot):
        subject = source.pod.subject if source.pod else None
        for position, block in enumerate(source.blocks):
            reason = f"{source.origin}, {quoted(block.name)}"
            found, remedy = _find(block, source, disks)
            faults = {"type": [remedy] if remedy and not found else [], "ioCfg": [*_faults(block.io_cfg, source)]}
            field = (*source.field, "blocks", position)
            notices += (
                Notice(Reason.INVALID_SETTING, f"{reason}: {each}", subject, field=(*field, key))
                for key, messages in faults.items()
                for each in messages
            )
            is_root, binds = source.cgroup == _ROOT, not source.pod
            values = list(_costs(block.io_cfg) if is_root else _limits(block.io_cfg, v2=snapshot.kernel.v2))
            (costs if is_root else limits).extend(
                TunableTarget(tunable, disk_place(cgroup, disk), share, reason, "blkioQOS", pod, binds_paused_pod=binds)
                for disk in found
                for tunable, value in values
                for cgroup, pod, share in _spread(snapshot, source, tunable, value)
            )
    # The kernel takes a disk's weights only once it controls its cost.
    return Outcome(tunables=(*costs, *_lowest(limits)), notices=tuple(notices))


def _lowest(limits: Iterable[TunableTarget]) -> Iterable[TunableTarget]:
    """Merge targets of one key each into one for each tunable. On v1, a pod must not lift its tier's limit."""
    merged: dict[tuple[str, Tunable], TunableTarget] = {}
    for target in sorted(limits, key=lambda each: -int(each.value.rpartition("=")[2])):
        higher = merged.get((target.place, target.tunable), target)
        value, binds = laid_over(higher.value, target.value), higher.binds_paused_pod or target.binds_paused_pod
        merged[target.place, target.tunable] = replace(target, value=value, binds_paused_pod=binds)
    return merged.values()


def _sources(snapshot: Snapshot) -> Iterator[_Source]:
    classes = snapshot.settings.spec.qos
    for cgroup, name, config in (
        (_ROOT, "cgroupRoot", classes.cgroup_root.blkio),
        (snapshot.tiers.best_effort, "beClass", classes.be_class.blkio),
    ):
        if config.enable:
            yield _Source(cgroup, f"{name}.blkioQOS", (origins.CLASSES, name, "blkioQOS"), config.blocks)
    for pod in snapshot.pods:
        if pod.cgroup and pod.annotations.placement.blocks and _has_a_class(pod):
            origin, blocks = f"annotation {BLKIO_QOS}", pod.annotations.placement.blocks
            yield _Source(pod.cgroup, origin, annotation_field(BLKIO_QOS), blocks, pod)


def _spread(snapshot: Snapshot, source: _Source, tunable: Tunable, value: str) -> Iterator[_Share]:
    """Yield the cgroups that get a value, and what each gets. The tier's limits spare the services in it."""
    in_tier = [] if source.pod else [pod for pod in snapshot.pods if pod.tier == source.cgroup]
    bound = [source.pod] if source.pod else [pod for pod in in_tier if not pod.account.service]
    if tunable is Tunable.IO_MAX and len(bound) < len(in_tier):
        # On v2 a limit binds all that is below it, so the other pods share it evenly.
        key, _, limit = value.partition("=")
        yield from ((pod.cgroup or "", pod, f"{key}={max(int(limit) // len(bound), _MIN_V2_LIMIT)}") for pod in bound)
        return
    yield source.cgroup, source.pod, value
    if tunable.startswith("blkio.throttle"):
        # On v1 it binds only its own cgroup's tasks, so each container is given it.
        yield from ((container.cgroups[-1], pod, value) for pod in bound for container in pod.host_containers)


def _has_a_class(pod: PodView) -> bool:
    return pod.account.batch or pod.account.labelled_qos is not None


def _find(block: Block, source: _Source, disks: Disks) -> tuple[tuple[str, ...], str]:
    """Return a block's disks, and the warning to give if there are none."""
    match block.type:
        case "device":
            return disks.devices.get(block.name, ()), "the node has no such device; name it as `lsblk -p` does"
        case "volumegroup":
            return disks.volume_groups.get(block.name, ()), "the node has no active volume of such a group"
        case "podvolume" if source.pod:
            remedy = "no running container mounts such a volume from a disk, or the agent lacks hostPID"
            if source.pod.guest:
                remedy = "a sandboxed runtime hides the pod's mounts; name the device"
            return disks.volumes.get((source.cgroup, block.name), ()), remedy if source.pod.host_containers else ""
    return (), "the type must be device, volumegroup or, in a pod's annotation, podvolume"


def _limits(config: IoConfig, *, v2: bool) -> Iterator[tuple[Tunable, str]]:
    every = (
        (Tunable.READ_BPS, "rbps", config.read_bps),
        (Tunable.WRITE_BPS, "wbps", config.write_bps),
        (Tunable.READ_IOPS, "riops", config.read_iops if config.read_iops < _MAX_U32 else 0),
        (Tunable.WRITE_IOPS, "wiops", config.write_iops if config.write_iops < _MAX_U32 else 0),
    )
    for tunable, key, limit in every:
        if limit:
            yield (Tunable.IO_MAX, f"{key}={max(limit, _MIN_V2_LIMIT)}") if v2 else (tunable, str(limit))
    if config.io_weight_percent:
        yield Tunable.IO_WEIGHT, str(config.io_weight_percent)


def _costs(config: IoConfig) -> Iterator[tuple[Tunable, str]]:
    if not _latencies_fit(config):
        return
    targets = (
        f"{key}pct={_LATENCY_PERCENT if percent is None else percent}.00 {key}lat={latency_us or _LATENCY_US}"
        for key, percent, latency_us in (
            ("r", config.read_latency_percent, config.read_latency),
            ("w", config.write_latency_percent, config.write_latency),
        )
    )
    yield Tunable.IO_COST_QOS, " ".join(("enable=1 ctrl=user", *targets))
    if config.enable_user_model:
        model = {
            "rbps": config.model_read_bps,
            "rseqiops": config.model_read_seq_iops,
            "rrandiops": config.model_read_rand_iops,
            "wbps": config.model_write_bps,
            "wseqiops": config.model_write_seq_iops,
            "wrandiops": config.model_write_rand_iops,
        }
        yield Tunable.IO_COST_MODEL, " ".join(("ctrl=user", *(f"{key}={n}" for key, n in model.items() if n)))


def _latencies_fit(config: IoConfig) -> bool:
    return all(0 <= (latency_us or 0) <= _MAX_U32 for latency_us in (config.read_latency, config.write_latency))


def _faults(config: IoConfig, source: _Source) -> Iterator[str]:
    if source.cgroup != _ROOT and list(_costs(config)) != list(_costs(IoConfig())):
        yield "latencies and the cost model have an effect only in cgroupRoot"
    if source.cgroup == _ROOT and list(_limits(config, v2=True)):
        yield "limits and weights have no effect in cgroupRoot"
    if source.cgroup == _ROOT and not _latencies_fit(config):
        yield f"it is skipped, as a latency is outside 0 to {_MAX_U32}"


def _notices(snapshot: Snapshot) -> Iterator[Notice]:
    for qos in (Qos.LSR, Qos.LS, Qos.SYSTEM):
        if snapshot.settings.of_class(qos).blkio.enable:
            message = f"{qos.settings_key}.blkioQOS has no effect: only beClass, cgroupRoot and pods have one"
            field = origins.CLASSES, qos.settings_key, "blkioQOS"
            yield Notice(Reason.UNSUPPORTED_SETTING, message, setting="blkioQOS", field=field)
    for pod in snapshot.pods:
        if pod.annotations.placement.blocks and not _has_a_class(pod):
            message = f"annotation {BLKIO_QOS} is ignored, as it has no QoS label"
            yield Notice(Reason.INVALID_SETTING, message, pod.subject, field=annotation_field(BLKIO_QOS))


def _lint(layer: Document, settings: Settings) -> Iterator[Notice]:
    for field, written in enabled_blocks(layer, settings, "blkioQOS"):
        if not settings.asked[origins.CLASSES][field[1]]["blkioQOS"].get("blocks"):
            yield origins.ineffective("has no effect without blocks", field)
        for position, block in enumerate(convert(written, BlkioQos).blocks):
            yield from _lint_block(block.io_cfg, (*field, "blocks", position), is_root=field[1] == "cgroupRoot")


def _lint_pod(_snapshot: Snapshot, pod: PodView) -> Iterator[Notice]:
    for position, block in enumerate(pod.annotations.placement.blocks):
        yield from _lint_block(block.io_cfg, annotation_field(BLKIO_QOS, "blocks", position), is_root=False)


def _lint_block(config: IoConfig, field: Field, *, is_root: bool) -> Iterator[Notice]:
    if config == IoConfig() and not is_root:
        yield origins.ineffective("has no effect without a limit or a weight in ioCfg", field)
    if not config.enable_user_model and any(n for key, n in origins.values_of(config).items() if "model" in key):
        yield origins.ineffective("its cost model has no effect without enableUserModel: true", (*field, "ioCfg"))


def _requests(snapshot: Snapshot) -> Iterator[Request]:
    yield from origins.class_requests(snapshot, GATE, "blkioQOS", lambda each: each.blkio.enable)
    yield from (origins.pod_request(GATE, BLKIO_QOS, pod) for pod in snapshot.pods if pod.annotations.placement.blocks)


def _explain(snapshot: Snapshot, pod: PodView) -> PodInaction:
    in_tier = pod.tier == snapshot.tiers.best_effort and not pod.account.service
    if in_tier and snapshot.settings.of_class(Qos.BE).blkio.enable and not pod.annotations.placement.blocks:
        return PodInaction((), "beClass.blkioQOS sets no limit or weight", requested=True)
    return origins.by_annotation(BLKIO_QOS, present=bool(pod.annotations.placement.blocks))


def _every_disk(snapshot: Snapshot) -> dict[samples.SampleKey[Any], Disks]:
    named = {block.name: ("8:0",) for source in _sources(snapshot) for block in source.blocks if block.name}
    volumes = {(pod.cgroup or "", name): disks for pod in snapshot.pods for name, disks in named.items()}
    return {samples.DISKS: Disks(named, named, volumes)}


FEATURE = Feature[None](
    name=GATE,
    purpose="limits and weights disk use",
    gates=(Gate(GATE),),
    decide=decide,
    samples=needed_samples,
    requests=_requests,
    privileges=(Privilege(BLKIO_QOS, "set its own disk limits"),),
    foreseeable=False,
    explain_pod=_explain,
    lint=_lint,
    lint_pod=_lint_pod,
    ideal_samples=_every_disk,
)
