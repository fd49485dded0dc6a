"""Notices when koord-manager undoes an edit of the NodeSLO, which it rewrites from the ConfigMap within moments."""

from collections.abc import Iterator

from koordlet.api.configmap import OWN_KEY
from koordlet.api.names import CONFIG_MAP
from koordlet.api.notices import Notice, Reason, Subject
from koordlet.api.objects import ConfigMap, NodeSLO

_Path = tuple[str, ...]

_FIELD_MANAGER = "koordinator-manager"
_OWN = ("extensions", "koordlet")
# A NodeSLO from a file has no managed fields. The manager is then known by the defaults that it always writes out.
_WRITTEN_OUT = (
    ("resourceUsedThresholdWithBE", "cpuSuppressPolicy"),
    ("resourceUsedThresholdWithBE", "memoryEvictThresholdPercent"),
    ("cpuBurstStrategy", "sharePoolThresholdPercent"),
)
_MAX_DEPTH = 4  # as in resourceQOSStrategy.lsClass.memoryQOS.enable
_MAX_NAMED = 5


class UndoneEdits:
    """Must see every version of the NodeSLO, as an edit may be gone before the next tick."""

    def __init__(self) -> None:
        self.notices: tuple[Notice, ...] = ()
        self._nodeslo: NodeSLO | None = None
        self._config_map: ConfigMap | None = None
        self._undone: dict[_Path, object] = {}

    def see(self, nodeslo: NodeSLO | None, config_map: ConfigMap | None) -> None:
        old, old_config_map = self._nodeslo, self._config_map
        if nodeslo is old and config_map is old_config_map:
            return
        self._nodeslo, self._config_map = nodeslo, config_map
        if not (old and nodeslo and old.metadata.uid == nodeslo.metadata.uid):
            self._undone, self.notices = {}, ()
            return
        # An edit of the ConfigMap is the remedy. What it says is the operator's choice, so it is not compared.
        if (config_map and config_map.data) != (old_config_map and old_config_map.data):
            self._undone = {}
        if _is_managed(nodeslo):
            self._undone |= {path: _at(old.spec, path) for path in _edited(old) - _edited(nodeslo)}
        self._undone = {path: value for path, value in self._undone.items() if value != _at(nodeslo.spec, path)}
        self.notices = (_notice(nodeslo, list(self._undone)),) if self._undone else ()


def _is_managed(nodeslo: NodeSLO) -> bool:
    if any(entry.manager == _FIELD_MANAGER for entry in nodeslo.metadata.managed_fields):
        return True
    return all(_at(nodeslo.spec, path) is not None for path in _WRITTEN_OUT)


def _edited(nodeslo: NodeSLO) -> set[_Path]:
    """Return the fields of the spec that somebody other than the manager has set."""
    own = _at(nodeslo.spec, _OWN)
    paths: set[_Path] = {(*_OWN, str(key)) for key in own} if isinstance(own, dict) else set()
    for entry in nodeslo.metadata.managed_fields:
        if entry.manager != _FIELD_MANAGER:
            leaves = _leaves(_at(entry.fields_v1, ("f:spec",)), ())
            paths.update(path for path in leaves if path and path[0] != _OWN[0])
    return paths


def _leaves(fields: object, path: _Path) -> Iterator[_Path]:
    """Yield the paths in a set of managed fields, where each key has the prefix `f:`."""
    below = {key: each for key, each in fields.items() if str(key).startswith("f:")} if isinstance(fields, dict) else {}
    if not below or len(path) == _MAX_DEPTH:
        yield path
        return
    for key, each in below.items():
        yield from _leaves(each, (*path, key.removeprefix("f:")))


def _at(value: object, path: _Path) -> object:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _notice(nodeslo: NodeSLO, paths: list[_Path]) -> Notice:
    paths.sort(key=lambda path: (path[:2] != _OWN, path))  # ours first, as the annotation rules are among them
    named = ", ".join(f"spec.{'.'.join(path):.100}" for path in paths[:_MAX_NAMED])
    more = f" and {len(paths) - _MAX_NAMED} more" if len(paths) > _MAX_NAMED else ""
    ours = paths[0][:2] == _OWN
    where = f", where extensions.koordlet has the key {OWN_KEY}" if ours else ""
    return Notice(
        Reason.UNSUPPORTED_SETTING,
        f"koord-manager has erased what was written to {named}{more}, as it undoes every edit of a NodeSLO",
        Subject.of("NodeSLO", nodeslo.metadata),
        setting=".".join(_OWN) if ours else "spec",
        severity="warning",
        remedy=f"Put it in the ConfigMap {CONFIG_MAP}{where}. An entry of nodeStrategies can select this node alone.",
    )
