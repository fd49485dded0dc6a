"""What one tick leaves behind, for the report, the metrics and the logs. Other threads may read it."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from cgroups.knobs import Knob
from koordlet.api.notices import Notice
from koordlet.api.reports import Report
from koordlet.model.cluster import ExtendedResources
from koordlet.model.evictions import Eviction
from koordlet.model.outcome import GaugeSample
from koordlet.model.samples import Pressures, SampleKey
from koordlet.model.snapshot import Snapshot
from koordlet.model.writes import Write


class Reading(Struct, frozen=True):
    """The latest sample of the node or of a host application."""

    cpu_milli: float | None = None
    memory_bytes: float | None = None


class Status(Struct, frozen=True):
    snapshot: Snapshot | None = None  # None until the inputs have arrived. Its `usage` belongs to the tick's thread.
    notices: tuple[Notice, ...] = ()
    writes: tuple[Write, ...] = ()
    offer: ExtendedResources | None = None
    reports: tuple[Report, ...] = ()
    evictions: tuple[Eviction, ...] = ()
    gauges: tuple[GaugeSample, ...] = ()
    failed_features: frozenset[str] = frozenset()
    planned_writes: int = 0
    values: Mapping[str, Mapping[tuple[str, Knob], int]] = {}  # by pod cgroup
    collections: Mapping[tuple[SampleKey[Any], bool], int] = {}
    node: Reading = Reading()
    host_applications: Mapping[str, Reading] = {}
    pressure: Pressures = {}
