"""Merges the agent's NodeResourceTopology into the stored one, which has other writers too."""

import re
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from koordlet.api.errors import InputError
from koordlet.api.quantity import parse_amount
from koordlet.api.reports import CPU_TOPOLOGY, MANAGED_BY, NodeResourceTopology, Zone, ZoneResource


def is_foreign(topology: NodeResourceTopology) -> bool:
    """Return whether another exporter, such as Node Feature Discovery, owns it. We would overwrite its free amounts."""
    metadata = topology.metadata
    return not (MANAGED_BY.items() <= metadata.labels.items() or CPU_TOPOLOGY in metadata.annotations)


def merged(current: NodeResourceTopology, desired: NodeResourceTopology) -> NodeResourceTopology:
    """Merge, keeping what others have added, in its order. Drop the zone of a NUMA node that has gone."""
    metadata = replace(
        current.metadata,
        labels=_merged_texts(current.metadata.labels, desired.metadata.labels),
        annotations=_merged_texts(current.metadata.annotations, desired.metadata.annotations),
    )
    ours = {zone.name: zone for zone in desired.zones}
    zones = {zone.name: zone for zone in current.zones if zone.name in ours or not re.fullmatch(r"node-\d+", zone.name)}
    for name, zone in ours.items():
        zones[name] = _merged_zone(zones.get(name, zone), zone)
    policies = desired.topology_policies or current.topology_policies or ("None",)
    return NodeResourceTopology(metadata, policies, tuple(zones.values()))


def _merged_texts(current: Mapping[str, str], desired: Mapping[str, str]) -> dict[str, str]:
    """Merge labels or annotations. An empty value in `desired` removes its key."""
    return {key: text for key, text in {**current, **desired}.items() if text or key not in desired}


def _merged_zone(current: Zone, desired: Zone) -> Zone:
    resources = {resource.name: resource for resource in current.resources}
    for resource in desired.resources:
        # Another writer may have spelt the same amounts in its own way.
        if resource.name not in resources or _amounts(resources[resource.name]) != _amounts(resource):
            resources[resource.name] = resource
    return replace(current, type=desired.type, resources=tuple(resources.values()))


def _amounts(resource: ZoneResource) -> list[int] | None:
    with suppress(InputError):
        return [parse_amount(resource.name, n) for n in (resource.capacity, resource.allocatable, resource.available)]
    return None
