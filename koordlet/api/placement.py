"""The annotations for a pod's CPUs, CPU priority, cache, disks and OOM score."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from cgroups.cpulist import parse_cpu_list
from koordlet.api import names
from koordlet.api.accounting import every_container, granted_request
from koordlet.api.documents import check_cpu_list, parse_json
from koordlet.api.errors import InputError, quoted
from koordlet.api.layers import MAX_ANNOTATION_BYTES, LayerReader, read_annotation
from koordlet.api.nodeslo import Block, Percent, ResctrlQos
from koordlet.api.notices import Subject, annotation_field
from koordlet.api.objects import Amounts, Pod, Wire, convert

T = TypeVar("T")
S = TypeVar("S", bound="Share")

MAX_BLOCKS = 16
Score = Annotated[int, Meta(ge=-1000, le=1000)]


class _NumaShare(Wire, frozen=True):
    node: int = 0
    resources: Amounts = field(default_factory=Amounts)


class _ResourceStatus(Wire, frozen=True):
    cpuset: str = ""
    numa_node_resources: tuple[_NumaShare, ...] = ()

    def __post_init__(self) -> None:
        check_cpu_list("cpuset", self.cpuset)


class PodCpuQos(Wire, frozen=True):
    enable: bool = False
    group_identity: Annotated[int, Meta(ge=-1, le=2)] | None = None
    sched_idle: Any = None
    core_expeller: Any = None


class _Blocks(Wire, frozen=True):
    enable: bool = True
    blocks: Annotated[tuple[Block, ...], Meta(max_length=MAX_BLOCKS)] = ()


class _Scores(Wire, frozen=True):
    score: Score | None = None
    scores: Mapping[str, Score] = {}


class Share(Wire, frozen=True):
    """A range of the cache, or a percentage of the bandwidth."""

    percent: Percent = 0
    range: tuple[Percent, ...] = ()

    def __post_init__(self) -> None:
        if self.range and not (len(self.range) == 2 and self.range[0] < self.range[1]):
            raise InputError("range: expected two rising percentages")


class DomainShare(Share, frozen=True):
    cache_id: int = field(default=0, name="cacheID")


class Shares(Wire, frozen=True):
    schemata: Share = Share()
    schemata_per_cache: tuple[DomainShare, ...] = ()

    def of(self, domain: int) -> Share:
        return next((each for each in self.schemata_per_cache if each.cache_id == domain), self.schemata)


class PodResctrl(Wire, frozen=True):
    llc: Shares = Shares()
    mb: Shares = Shares()

    def within(self, bounds: ResctrlQos) -> "PodResctrl":
        """Clamp the shares to an enabled class's range and bandwidth."""
        start, end, mba = bounds.cat_range_start_percent, bounds.cat_range_end_percent, bounds.mba_percent

        def of_cache(share: S) -> S:
            """Return the overlap of the two ranges or, if there is none, the class's range."""
            low, high = share.range or (start, end)
            overlap = max(low, start), min(high, end)
            return replace(share, range=overlap if low < end and high > start else (start, end))

        def of_bandwidth(share: S) -> S:
            return replace(share, percent=min(share.percent or mba, mba))

        llc, mb = self.llc, self.mb
        if start < end:
            llc = Shares(of_cache(llc.schemata), tuple(map(of_cache, llc.schemata_per_cache)))
        if mba:
            mb = Shares(of_bandwidth(mb.schemata), tuple(map(of_bandwidth, mb.schemata_per_cache)))
        return PodResctrl(llc, mb)


class Placement(Struct, frozen=True):
    cpus: int = 0  # those that the scheduler gave it
    numa_nodes: frozenset[int] = frozenset()  # those on which the scheduler gave it CPU time
    cpu_qos: PodCpuQos | None = None
    resctrl: PodResctrl | None = None
    blocks: tuple[Block, ...] = ()
    oom_score: int | None = None
    oom_scores: Mapping[str, int] = {}  # by container


_ANNOTATIONS = frozenset(
    (names.RESOURCE_STATUS, names.CPU_QOS, names.POD_RESCTRL, names.BLKIO_QOS, names.OOM_SCORE, names.OOM_SCORES)
)
UNPLACED = Placement()


def read_placement(pod: Pod, reader: LayerReader, subject: Subject) -> Placement:
    texts = pod.metadata.annotations
    if _ANNOTATIONS.isdisjoint(texts):
        return UNPLACED

    def read(name: str, kind: type[T]) -> T | None:
        document = read_annotation(reader, subject, pod.metadata, name, kind)
        return convert(document, kind) if document else None

    def scores(name: str, key: str) -> _Scores:
        parse = partial(parse_json, texts[name], MAX_ANNOTATION_BYTES)
        layer = reader.read(subject, f"annotation {name}", _Scores, lambda: {key: parse()}, annotation_field(name))
        return convert(layer, _Scores)

    status = read(names.RESOURCE_STATUS, _ResourceStatus) or _ResourceStatus()
    blocks = read(names.BLKIO_QOS, _Blocks) or _Blocks()
    by_container = scores(names.OOM_SCORES, "scores").scores if names.OOM_SCORES in texts else {}
    if unknown := by_container.keys() - {container.name for container in every_container(pod)}:
        message = f"annotation {names.OOM_SCORES}: the pod has no container {quoted(min(unknown))}"
        reader.warn(subject, message, annotation_field(names.OOM_SCORES))
    resctrl = read(names.POD_RESCTRL, PodResctrl)
    with_cpu = (s.node for s in status.numa_node_resources if any(map(s.resources.get, (names.CPU, names.BATCH_CPU))))
    return Placement(
        cpus=_within_request(parse_cpu_list(status.cpuset), pod, reader, subject),
        numa_nodes=frozenset(with_cpu),
        cpu_qos=read(names.CPU_QOS, PodCpuQos),
        resctrl=None if resctrl == PodResctrl() else resctrl,
        blocks=blocks.blocks if blocks.enable else (),
        oom_score=scores(names.OOM_SCORE, "score").score if names.OOM_SCORE in texts else None,
        oom_scores=by_container,
    )


def _within_request(cpus: int, pod: Pod, reader: LayerReader, subject: Subject) -> int:
    """Return the CPUs if the pod requests that many. A pod's author can write the scheduler's annotation too."""
    if not cpus:
        return 0
    millicores = granted_request(pod, names.CPU)
    if cpus.bit_count() * 1000 > millicores:
        message = f"names {cpus.bit_count()} CPUs and is ignored, as the pod requests only {millicores}m"
        reader.warn(subject, f"annotation {names.RESOURCE_STATUS} {message}", annotation_field(names.RESOURCE_STATUS))
        return 0
    return cpus
