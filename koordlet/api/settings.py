"""A node's settings in force: defaults < defaults file < ConfigMap < NodeSLO, and the Node's own metadata."""

from collections.abc import Iterator, Mapping
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from cgroups.cpulist import parse_cpu_list
from koordlet.api import names, node_metadata
from koordlet.api.annotation_rules import KEY
from koordlet.api.classes import Qos
from koordlet.api.colocation import MAX_WINDOW_S, AggregatePolicy, Colocation
from koordlet.api.configmap import DEFAULTS_FILE, NodeConfig, read_config_map, read_defaults_file
from koordlet.api.documents import Document, overlay
from koordlet.api.durations import parse_duration_s
from koordlet.api.errors import InputError, quoted
from koordlet.api.installation import STANDARD, Installation
from koordlet.api.layers import LayerReader, read_annotation, read_pause
from koordlet.api.lost_rules import rules_are_lost
from koordlet.api.node_metadata import NodeReservation, SystemCpus
from koordlet.api.node_resources import kubelet_reserved
from koordlet.api.nodeslo import ClassQos, NodeSloSpec, OwnSettings
from koordlet.api.notices import Notice, Reason, Subject
from koordlet.api.objects import ConfigMap, Node, NodeSLO, convert
from koordlet.api.reports import CollectPolicy, NodeMetric

_MAX_DURATIONS, _MAX_DURATION_S = 10, 12 * 3600  # samples are kept in memory

# The defaults that differ by QoS class. They hold in a block that is enabled; all others are on the types.
_SERVICE: Document = {
    "cpuQOS": {"groupIdentity": 2, "coreExpeller": True},
    "memoryQOS": {"wmarkRatio": 95, "wmarkScalePermill": 20, "wmarkMinAdj": -25},
    "resctrlQOS": {},
}
_BATCH: Document = {
    "cpuQOS": {"groupIdentity": -1},
    "memoryQOS": {"wmarkRatio": 95, "wmarkScalePermill": 20, "wmarkMinAdj": 50},
    "resctrlQOS": {"catRangeEndPercent": 30},
}
CLASS_DEFAULTS: Document = {"lsrClass": _SERVICE, "lsClass": _SERVICE, "beClass": _BATCH}


class Settings(Struct, frozen=True):
    spec: NodeSloSpec
    asked: Document  # the layers without the defaults: what somebody really wrote
    colocation: Colocation
    reservation: NodeReservation
    system_cpus: SystemCpus
    third_party: Mapping[str, int]  # batch resources that another scheduler has taken
    normalization_ratio: float  # at least 1
    paused: bool
    aggregate_durations_s: tuple[int, ...] = ()  # of the NodeMetric; none without one
    layers: Mapping[str, Document] = {}  # what `asked` is made of, lowest first
    colocation_layers: Mapping[str, Document] = {}
    rules_lost: bool = False  # annotationRules are misspelt in some layer, so no namespace is trusted
    agent_namespace: str = names.NAMESPACE

    @property
    def system_namespaces(self) -> tuple[str, ...]:
        """The namespaces that are trusted unless a rule names them."""
        return "kube-system", self.agent_namespace

    @property
    def own(self) -> OwnSettings:
        return self.spec.extensions.koordlet

    @property
    def history_s(self) -> int:
        """The time for which the node's samples are kept."""
        evicting_s = min(self.spec.thresholds.cpu_evict_time_window_seconds or 0, MAX_WINDOW_S)
        return max(self.colocation.window_s, evicting_s, *self.aggregate_durations_s)

    @property
    def withheld_cpus(self) -> int:
        """The CPUs that the Node's annotations keep from pods."""
        system = parse_cpu_list(self.system_cpus.cpuset) if self.system_cpus.cpuset_exclusive else 0
        return parse_cpu_list(self.reservation.reserved_cpus) | system

    def reserved(self, node: Node, resource: str) -> int:
        """Return what the kubelet or the Node's annotation sets aside for the system."""
        return max(kubelet_reserved(node, resource), self.reservation.amount(resource))

    def of_class(self, qos: Qos) -> ClassQos:
        classes = self.spec.qos
        by_class = {Qos.LS: classes.ls_class, Qos.BE: classes.be_class, Qos.SYSTEM: classes.system_class}
        return by_class.get(qos, classes.lsr_class)

    def asked_of_class(self, qos: Qos, block: str) -> Document:
        asked: Document = self.asked.get("resourceQOSStrategy", {}).get(qos.settings_key, {}).get(block, {})
        return asked


def read_settings(
    node: Node,
    nodeslo: NodeSLO | None,
    config_map: ConfigMap | None,
    reader: LayerReader,
    *,
    complete: bool = True,
    node_metric: NodeMetric | None = None,
    installation: Installation = STANDARD,
) -> Settings:
    """Read every layer. Unless the inputs are `complete`, an absent object may be unreadable, so its layers stay."""
    file = read_defaults_file(installation.defaults, node.metadata, reader) if installation.defaults else NodeConfig()
    config = read_config_map(config_map, node.metadata.labels, reader, complete=complete)
    lost = [(Subject.of("Node", node.metadata), f"the {DEFAULTS_FILE}'s {quoted(key)}") for key in file.lost_rules]
    if config_map:
        lost += ((Subject.of("ConfigMap", config_map.metadata), quoted(key)) for key in config.lost_rules)
    if nodeslo:
        subject = Subject.of("NodeSLO", nodeslo.metadata)
        own = reader.read(subject, "spec", NodeSloSpec, lambda: nodeslo.spec, ("spec",), any_case=False)
        lost += [(subject, "spec")] * rules_are_lost(nodeslo.spec, own)
    else:
        own = {} if complete else reader.keep("NodeSLO", "spec", NodeSloSpec)
    asked = overlay(file.spec, config.spec, own)
    for subject, place in lost:
        message = f"the {KEY} in {place} are misspelt, misplaced or in a broken layer, so every namespace is capped"
        reader.notices.append(Notice(Reason.INVALID_SETTING, message, subject, field=(KEY,)))

    subject = Subject.of("Node", node.metadata)
    annotation = partial(read_annotation, reader, subject, node.metadata)
    third_party = node_metadata.read_third_party(node, reader)
    ratio = node_metadata.read_normalization_ratio(node, reader)
    colocation_layers = {
        DEFAULTS_FILE: file.colocation,
        f"{DEFAULTS_FILE}, nodeConfigs": file.colocation_entry,
        "ConfigMap": config.colocation,
        "ConfigMap, nodeConfigs": config.colocation_entry,
        "Node annotation": annotation(names.COLOCATION_STRATEGY, Colocation),
        "Node label": node_metadata.read_labelled_ratios(node, reader),
    }
    merged = overlay(*colocation_layers.values())
    # The file may turn a pool on. An entry of the ConfigMap, and the Node itself, can opt out, but never in.
    offered = overlay(file.colocation, file.colocation_entry, config.colocation).get("enable", False)
    opt_outs = (config.colocation_entry, colocation_layers["Node annotation"])
    enable = offered and all(layer.get("enable", True) for layer in opt_outs)
    colocation = convert({**merged, "enable": enable}, Colocation)
    durations_s: tuple[int, ...] = ()
    if node_metric:
        colocation = _under_policy(colocation, node_metric.spec.metric_collect_policy)
        durations_s = tuple(_durations_s(colocation, Subject.of("NodeMetric", node_metric.metadata), reader))
    return Settings(
        spec=convert(_with_class_defaults(asked), NodeSloSpec),
        asked=asked,
        colocation=colocation,
        reservation=convert(annotation(names.RESERVATION, NodeReservation), NodeReservation),
        system_cpus=convert(annotation(names.SYSTEM_CPUS, SystemCpus), SystemCpus),
        third_party=third_party,
        normalization_ratio=ratio,
        paused=read_pause(reader, subject, node.metadata),
        aggregate_durations_s=durations_s,
        layers={DEFAULTS_FILE: file.spec, "ConfigMap": config.spec, "NodeSLO": own},
        colocation_layers=colocation_layers,
        rules_lost=bool(lost),
        agent_namespace=installation.namespace,
    )


def _with_class_defaults(asked: Document) -> Document:
    """Add each class's defaults. A disabled block is dropped, which leaves the types' "none" variant."""
    classes = dict(asked.get("resourceQOSStrategy", {}))
    for key, blocks in CLASS_DEFAULTS.items():
        merged = overlay(blocks, classes.get(key, {}))
        classes[key] = {name: block for name, block in merged.items() if name not in blocks or block.get("enable")}
    return {**asked, "resourceQOSStrategy": classes}


def _under_policy(colocation: Colocation, policy: CollectPolicy) -> Colocation:
    """Apply the NodeMetric's policy. A node samples in one way, for its report and its capacity alike."""
    durations = policy.node_aggregate_policy.durations
    asked = {
        "metric_aggregate_duration_seconds": policy.aggregate_duration_seconds,
        "metric_report_interval_seconds": policy.report_interval_seconds,
        "metric_aggregate_policy": None if durations is None else AggregatePolicy(durations),
        "metric_memory_collect_policy": policy.node_memory_collect_policy,
    }
    return replace(colocation, **{name: value for name, value in asked.items() if value})


def _durations_s(colocation: Colocation, subject: Subject, reader: LayerReader) -> Iterator[int]:
    durations = colocation.metric_aggregate_policy.durations
    if len(durations) > _MAX_DURATIONS:
        reader.warn(subject, f"only the first {_MAX_DURATIONS} of its aggregate durations are reported")
    for text in durations[:_MAX_DURATIONS]:
        try:
            if not 1 <= (seconds := parse_duration_s(text)) <= _MAX_DURATION_S:
                raise InputError(f"{quoted(text)} is not from 1s to {_MAX_DURATION_S // 3600}h")
            yield int(seconds)
        except InputError as error:
            reader.warn(subject, f"an aggregate duration is left out: {error}")
