"""The ConfigMap slo-controller-config: each key holds JSON for the cluster, and entries for groups of nodes."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice

from msgspec import Struct, defstruct
from msgspec.structs import replace

from koordlet.api.colocation import ColocationConfig, ColocationForNodes
from koordlet.api.documents import Document, did_you_mean, overlay, parse_json, read_layer
from koordlet.api.errors import InputError, quoted
from koordlet.api.installation import DefaultsFile
from koordlet.api.layers import LayerReader
from koordlet.api.lost_rules import rules_are_lost
from koordlet.api.names import CONFIG_MAP, NAMESPACE
from koordlet.api.nodeslo import CpuBurstStrategy, HostApplication, OwnSettings, QosStrategy, SystemStrategy, Thresholds
from koordlet.api.notices import Notice, Reason, Subject
from koordlet.api.objects import ConfigMap, Metadata, Wire, convert
from koordlet.api.selectors import LabelSelector

COLOCATION_KEY, OWN_KEY = "colocation-config", "koordlet-config"
DEFAULTS_FILE = "defaults file"
_MAX_FOREIGN_KEYS_CHECKED = 20


class _Applications(Wire, frozen=True):
    applications: tuple[HostApplication, ...] = ()


def _for_nodes(fields: type) -> type:
    """Return the type of an entry for a group of nodes: the settings inline, beside a name and a selector."""
    extra = [("name", str, ""), ("node_selector", LabelSelector | None, None)]
    return defstruct(f"{fields.__name__}ForNodes", extra, bases=(fields,), frozen=True)


def _strategies(strategy: type) -> type:
    entries = tuple[_for_nodes(strategy), ...]  # type: ignore[misc, valid-type]
    fields = [("cluster_strategy", strategy | None, None), ("node_strategies", entries, ())]
    return defstruct(f"{strategy.__name__}Config", fields, bases=(Wire,), frozen=True)


def _applications() -> type:
    entries = tuple[_for_nodes(_Applications), ...]  # type: ignore[misc, valid-type]
    return defstruct("ApplicationConfig", [("node_configs", entries, ())], bases=(_Applications,), frozen=True)


_APPLICATIONS_KEY = "host-application-config"
# Each key, the place in a NodeSLO's spec that it feeds, and its type.
_STRATEGY_KEYS = {
    "resource-threshold-config": (("resourceUsedThresholdWithBE",), _strategies(Thresholds)),
    "resource-qos-config": (("resourceQOSStrategy",), _strategies(QosStrategy)),
    "cpu-burst-config": (("cpuBurstStrategy",), _strategies(CpuBurstStrategy)),
    "system-config": (("systemStrategy",), _strategies(SystemStrategy)),
    OWN_KEY: (("extensions", "koordlet"), _strategies(OwnSettings)),
}
_TYPES = {
    **{key: kind for key, (_, kind) in _STRATEGY_KEYS.items()},
    _APPLICATIONS_KEY: _applications(),
    COLOCATION_KEY: ColocationConfig,
}
CONFIG_KEYS = frozenset(_TYPES)


class NodeConfig(Struct, frozen=True):
    """What the ConfigMap, or the defaults file, says of one node."""

    spec: Document = {}  # in the shape of a NodeSLO's spec
    colocation: Document = {}
    colocation_entry: Document = {}
    lost_rules: tuple[str, ...] = ()  # the keys with annotationRules that do not count as they are written


def read_config_map(
    config_map: ConfigMap | None, labels: Mapping[str, str], reader: LayerReader, *, complete: bool
) -> NodeConfig:
    subject = Subject("ConfigMap", NAMESPACE, CONFIG_MAP, config_map.metadata.uid if config_map else "")
    # Only near misses are reported, as koord-manager and its plugins keep keys of their own here.
    for key in _foreign_keys(config_map.data if config_map else ()):
        if hint := did_you_mean(key, _TYPES, 0.85):
            message = f"unknown key {quoted(key)} is ignored{hint}"
            reader.notices.append(Notice(Reason.UNKNOWN_SETTING, message, subject, field=("data",)))
    return _read_keys(config_map, subject, labels, reader, complete=complete)


def read_defaults_file(file: DefaultsFile, node: Metadata, reader: LayerReader) -> NodeConfig:
    """Read the defaults file. It has no object of its own, so its warnings are attached to the Node."""
    subject, known = Subject(DEFAULTS_FILE, "", file.path, ""), len(reader.notices)
    stand_in = None if file.problem else ConfigMap(Metadata(file.path), file.data)
    config = _read_keys(stand_in, subject, node.labels, reader, complete=False)
    if file.problem:
        kept = any(key.startswith(DEFAULTS_FILE) for key in reader.good)
        fallback = "its last good version stays" if kept else "it is ignored"
        reader.warn(subject, f"it is broken, and {fallback}: {file.problem}")
        if rules_are_lost(file.text or "unreadable", reader.good.get(f"{DEFAULTS_FILE} {OWN_KEY}", {})):
            config = replace(config, lost_rules=(OWN_KEY,))
    for key in _foreign_keys(file.data):
        message = f"unknown key {quoted(key)} is ignored{did_you_mean(key, _TYPES)}"
        reader.notices.append(Notice(Reason.UNKNOWN_SETTING, message, subject))
    of_node = Subject.of("Node", node)
    reader.notices[known:] = [replace(each, message=str(each), subject=of_node) for each in reader.notices[known:]]
    return config


def _read_keys(
    config_map: ConfigMap | None, subject: Subject, labels: Mapping[str, str], reader: LayerReader, *, complete: bool
) -> NodeConfig:
    def read(key: str) -> Document:
        if config_map is None:
            return {} if complete else reader.keep(subject.kind, key, _TYPES[key])
        if key not in config_map.data and key not in config_map.binary_data:
            return {}
        return reader.read(subject, key, _TYPES[key], partial(_parse, config_map, key), ("data", key))

    def first_match(key: str, listed: str, entries: list[Document]) -> Document | None:
        for position, entry in enumerate(entries):
            selector = convert(entry["nodeSelector"], LabelSelector) if "nodeSelector" in entry else None
            if selector is None or not selector.valid:
                message = f"{key}: node entry {position} has no valid nodeSelector and matches nothing"
                reader.warn(subject, message, ("data", key, listed, position, "nodeSelector"))
            elif selector.matches(labels):
                return {name: value for name, value in entry.items() if name not in ("name", "nodeSelector")}
        return None

    parts = []
    for key, (place, _) in _STRATEGY_KEYS.items():
        config = read(key)
        entry = first_match(key, "nodeStrategies", config.get("nodeStrategies", []))
        part = overlay(config.get("clusterStrategy", {}), entry or {})
        for name in reversed(place):
            part = {name: part}
        parts.append(part)

    config = read(_APPLICATIONS_KEY)
    entry = first_match(_APPLICATIONS_KEY, "nodeConfigs", config.get("nodeConfigs", []))
    if config:  # else those of the layer below stay
        parts.append({"hostApplications": (config if entry is None else entry).get("applications", [])})

    colocation = read(COLOCATION_KEY)
    entries = [_colocation_entry(each, i, subject, reader) for i, each in enumerate(colocation.get("nodeConfigs", []))]
    lost = tuple(_lost_rules(config_map, subject, reader)) if config_map else ()
    return NodeConfig(overlay(*parts), colocation, first_match(COLOCATION_KEY, "nodeConfigs", entries) or {}, lost)


def _lost_rules(config_map: ConfigMap, subject: Subject, reader: LayerReader) -> Iterator[str]:
    """Yield the keys whose annotationRules are not in force, such as a misspelt key or the wrong one."""
    if OWN_KEY in config_map.binary_data.keys() - config_map.data.keys():
        yield OWN_KEY
    for key in (*(key for key in _TYPES if key in config_map.data), *_foreign_keys(config_map.data)):
        read = reader.good.get(f"{subject.kind} {key}", {}) if key == OWN_KEY else {}
        if rules_are_lost(config_map.data[key], read):
            yield key


def _colocation_entry(entry: Document, position: int, subject: Subject, reader: LayerReader) -> Document:
    """Read one entry. An invalid one still takes its nodes, so that they do not fall to a later entry."""
    name, field = f"{COLOCATION_KEY}: nodeConfigs[{position}]", ("data", COLOCATION_KEY, "nodeConfigs", position)
    checked = reader.read(subject, name, ColocationForNodes, lambda: entry, field)
    try:
        selector = {key: value for key, value in entry.items() if key.lower() == "nodeselector"}
        bare = read_layer(selector, ColocationForNodes, any_case=True).document
    except InputError:
        return checked
    # Entries are known by position, so the last good one may be another entry, meant for other nodes.
    return checked if checked.get("nodeSelector") == bare.get("nodeSelector") else bare


def _foreign_keys(keys: Iterable[str]) -> Iterator[str]:
    return islice((key for key in keys if key not in _TYPES), _MAX_FOREIGN_KEYS_CHECKED)


def _parse(config_map: ConfigMap, key: str) -> object:
    if key not in config_map.data:
        raise InputError("it is under binaryData, where kubectl puts a file that is not UTF-8; save it as UTF-8")
    value = config_map.data[key]
    # In a folder of manifests, JSON that is typed without quotes arrives already parsed.
    return parse_json(value) if isinstance(value, str) else value
