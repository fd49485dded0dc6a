"""Warns on a node of what `validate` finds in files: settings that are accepted, and then do nothing."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

from msgspec.structs import replace

from koordlet.api.colocation import Colocation
from koordlet.api.configmap import COLOCATION_KEY
from koordlet.api.documents import Document, overlay
from koordlet.api.labels import invalid_labels
from koordlet.api.nodeslo import NodeSloSpec
from koordlet.api.notices import Notice
from koordlet.api.settings import Settings
from koordlet.features.common.origins import values_of
from koordlet.features.common.per_pod import PerPod, for_each_pod
from koordlet.features.common.switches import not_enabled
from koordlet.isolation import Isolation
from koordlet.model.feature import Feature
from koordlet.model.snapshot import PodView, Snapshot

_MAX_FOR_NODE, _MAX_FOR_POD = 20, 5
_SWITCHES = frozenset(("enable", "policy"))


class IdleSettings:
    def __init__(self, features: Sequence[Feature[Any]]) -> None:
        self._features, self._isolation = features, Isolation()
        self._settings: Settings | None = None
        self._of_node: tuple[Notice, ...] = ()
        self._of_pods: PerPod[tuple[Notice, ...]] | None = None

    def find(self, snapshot: Snapshot) -> tuple[Notice, ...]:
        """Return the warnings, and work out only those of the settings and pods that have changed."""
        with self._isolation.isolate("the check for settings without effect", "they still apply"):
            if snapshot.settings is not self._settings:
                self._of_node = tuple(islice(dict.fromkeys(self._lint_node(snapshot.settings)), _MAX_FOR_NODE))
                self._settings = snapshot.settings
            self._of_pods = for_each_pod(snapshot, self._of_pods, partial(self._lint_pod, snapshot), snapshot.settings)
        of_pods = (notice for own in self._of_pods or () for notice in own)
        return (*self._of_node, *of_pods, *self._isolation.failures.values())

    def _lint_node(self, settings: Settings) -> Iterator[Notice]:
        colocation = {k: v for k, v in overlay(*settings.colocation_layers.values()).items() if k != "nodeConfigs"}
        defaults = values_of(NodeSloSpec()) | {COLOCATION_KEY: values_of(Colocation())}
        # koord-manager turns off in the NodeSLO whatever the ConfigMap has not turned on, which is nobody's choice.
        beneath = overlay(*(layer for name, layer in settings.layers.items() if name != "NodeSLO"))
        for written in (beneath, {**settings.asked, COLOCATION_KEY: colocation}):
            layer = _without_defaults(written, defaults)
            lints = (notice for feature in self._features for notice in feature.lint(layer, settings))
            for notice in (*not_enabled(layer, settings), *lints):
                if notice.severity != "note":
                    setting = ".".join(key for key in notice.field if isinstance(key, str))
                    yield replace(notice, message=f"{setting}: {notice.message}", setting=setting, field=(), related=())

    def _lint_pod(self, snapshot: Snapshot, pod: PodView) -> tuple[Notice, ...]:
        found = list(invalid_labels(pod.pod.metadata))
        if pod.pod.metadata.annotations:
            # Until all its containers run, it is not known what they have.
            running = {container.name for container in pod.containers}
            snapshot = replace(snapshot, complete=all(each.name in running for each in pod.pod.spec.containers))
            restricted = {each.name for each in pod.annotations.restrictions}  # these have their own warning
            lints = (notice for feature in self._features for notice in feature.lint_pod(snapshot, pod))
            found += islice((notice for notice in lints if restricted.isdisjoint(notice.field)), _MAX_FOR_POD)
        return tuple(_about(pod, notice) for notice in found)


def _about(pod: PodView, notice: Notice) -> Notice:
    _, place, *keys = map(str, notice.field)
    message = f"{place.removesuffix('s')} {', '.join(keys)}: {notice.message}"
    return replace(notice, message=message, subject=pod.subject, severity="warning")


def _without_defaults(written: Document, defaults: Document) -> Document:
    """Drop the defaults that stand beside a switch, as koord-manager and its examples write them all out."""
    switched = not _SWITCHES.isdisjoint(written)
    return {
        key: _without_defaults(value, defaults.get(key) or {}) if isinstance(value, dict) else value
        for key, value in written.items()
        if key in _SWITCHES or not (switched and value == defaults.get(key))
    }
