"""Lays the agent's NodeResourceTopology over the stored one, which has other writers too."""

import re
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from koordlet.api.errors import InputError
from koordlet.api.quantity import parse_amount
from koordlet.api.reports import CPU_TOPOLOGY, MANAGED_BY, NodeResourceTopology, Zone, ZoneResource


def is_foreign(topology: NodeResourceTopology) -> bool:
    """Other exporters, such as Node Feature Discovery, publish what is free in a zone. We would overwrite that."""
    metadata = topology.metadata
    return not (MANAGED_BY.items() <= metadata.labels.items() or CPU_TOPOLOGY in metadata.annotations)


def merged(current: NodeResourceTopology, wanted: NodeResourceTopology) -> NodeResourceTopology:
    """What others have added stays, in its order. The zone of a NUMA node that has gone does not."""
    metadata = replace(
        current.metadata,
        labels=_merged_texts(current.metadata.labels, wanted.metadata.labels),
        annotations=_merged_texts(current.metadata.annotations, wanted.metadata.annotations),
    )
    ours = {zone.name: zone for zone in wanted.zones}
    zones = {zone.name: zone for zone in current.zones if zone.name in ours or not re.fullmatch(r"node-\d+", zone.name)}
    for name, zone in ours.items():
        zones[name] = _merged_zone(zones.get(name, zone), zone)
    policies = wanted.topology_policies or current.topology_policies or ("None",)
    return NodeResourceTopology(metadata, policies, tuple(zones.values()))


def _merged_texts(current: Mapping[str, str], wanted: Mapping[str, str]) -> dict[str, str]:
    """An empty text is one to remove."""
    return {key: text for key, text in {**current, **wanted}.items() if text or key not in wanted}


def _merged_zone(current: Zone, wanted: Zone) -> Zone:
    resources = {resource.name: resource for resource in current.resources}
    for resource in wanted.resources:
        # Another writer may have spelt the same amounts in its own way.
        if resource.name not in resources or _amounts(resources[resource.name]) != _amounts(resource):
            resources[resource.name] = resource
    return replace(current, type=wanted.type, resources=tuple(resources.values()))


def _amounts(resource: ZoneResource) -> list[int] | None:
    with suppress(InputError):
        return [parse_amount(resource.name, n) for n in (resource.capacity, resource.allocatable, resource.available)]
    return None
