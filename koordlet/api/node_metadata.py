"""The settings in a Node's own labels and annotations."""

import math
from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, field

from cgroups.cpulist import parse_cpu_list
from koordlet.api import names
from koordlet.api.classes import Priority
from koordlet.api.documents import Document, check_cpu_list
from koordlet.api.errors import InputError, quoted
from koordlet.api.layers import LayerReader, read_annotation
from koordlet.api.notices import Subject
from koordlet.api.objects import Amounts, Node, Wire, convert

RATIO_LABELS = {
    "node.koordinator.sh/cpu-reclaim-ratio": "cpuReclaimThresholdPercent",
    "node.koordinator.sh/memory-reclaim-ratio": "memoryReclaimThresholdPercent",
    "node.koordinator.sh/mid-static-cpu-reserved-ratio": "midStaticCPUReservedPercent",
    "node.koordinator.sh/mid-static-memory-reserved-ratio": "midStaticMemoryReservedPercent",
}
_MAX_RATIO = 1000


class SystemCpus(Wire, frozen=True):
    cpuset: str = ""
    cpuset_exclusive: bool = True

    def __post_init__(self) -> None:
        check_cpu_list("cpuset", self.cpuset)


class NodeReservation(Wire, frozen=True):
    resources: Amounts = field(default_factory=Amounts)
    reserved_cpus: str = field(default="", name="reservedCPUs")
    apply_policy: str = ""

    def __post_init__(self) -> None:
        check_cpu_list("reservedCPUs", self.reserved_cpus)

    def amount(self, resource: str) -> int:
        if resource == names.CPU and self.reserved_cpus:
            return parse_cpu_list(self.reserved_cpus).bit_count() * 1000
        return self.resources.get(resource, 0)


class _Allocation(Wire, frozen=True):
    name: str = ""
    priority: str = ""
    resources: Amounts = field(default_factory=Amounts)


class _ThirdParties(Wire, frozen=True):
    allocations: tuple[_Allocation, ...] = ()


class _Ratio(Wire, frozen=True):
    ratio: Annotated[float, Meta(ge=0, le=_MAX_RATIO)]


def read_third_party(node: Node, reader: LayerReader) -> dict[str, int]:
    """Return the batch resources that another scheduler has taken."""
    subject = Subject.of("Node", node.metadata)
    written = read_annotation(reader, subject, node.metadata, names.THIRD_PARTY_ALLOCATIONS, _ThirdParties)
    taken = [each.resources for each in convert(written, _ThirdParties).allocations if each.priority == Priority.BATCH]
    return {name: sum(each.get(name, 0) for each in taken) for name in names.BATCH_RESOURCES}


def read_normalization_ratio(node: Node, reader: LayerReader) -> float:
    """Return the CPU normalization ratio, which is at least 1."""
    subject = Subject.of("Node", node.metadata)
    ratio = _read_ratio(reader, subject, "annotation", node.metadata.annotations, names.NORMALIZATION_RATIO)
    return max(ratio or 1.0, 1.0)


def read_labelled_ratios(node: Node, reader: LayerReader) -> Document:
    labelled = {}
    for label, setting in RATIO_LABELS.items():
        ratio = _read_ratio(reader, Subject.of("Node", node.metadata), "label", node.metadata.labels, label)
        if ratio is not None:
            labelled[setting] = int(ratio * 100)  # as upstream does, so 0.29 gives 28
    return labelled


def _read_ratio(reader: LayerReader, subject: Subject, what: str, texts: Mapping[str, str], name: str) -> float | None:
    def parse() -> Document:
        try:
            ratio = math.nan if "_" in texts[name] else float(texts[name])  # Python reads 1_2 as 12
        except ValueError:
            ratio = math.nan
        if not 0 <= ratio <= _MAX_RATIO:
            raise InputError(f"{quoted(texts[name])} is not a number from 0 to {_MAX_RATIO}")
        return {"ratio": ratio}

    place = "metadata", f"{what}s", name
    return reader.read(subject, f"{what} {name}", _Ratio, parse, place).get("ratio") if name in texts else None
