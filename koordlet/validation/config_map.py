"""Checks the ConfigMap: each key for the cluster, and each of its entries for nodes, whichever nodes there are."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from koordlet.api.configmap import COLOCATION_KEY, CONFIG_KEYS, read_config_map
from koordlet.api.documents import Document
from koordlet.api.objects import ConfigMap, convert
from koordlet.api.selectors import LabelSelector
from koordlet.validation.findings import Field, Issue, error, warning
from koordlet.validation.meaning import check_layer, settings_of, written_in
from koordlet.validation.reader import CheckingReader
from koordlet.validation.stand_in import OpenGates

_CLUSTER, _STRATEGIES, _CONFIGS = "clusterStrategy", "nodeStrategies", "nodeConfigs"
_SELECTOR = "nodeSelector"
_MAX_EARLIER_COMPARED = 256


def read_data(config_map: ConfigMap, reader: CheckingReader) -> dict[str, Document]:
    """Return each of our keys, with its invalid parts removed."""
    read_config_map(config_map, {}, reader, complete=True)
    # The agent checks selectors only up to the first that matches. `check_data` checks them all.
    reader.notices = [notice for notice in reader.notices if notice.field[-1:] != (_SELECTOR,)]
    data = {key: reader.layers["data", key] for key in sorted(CONFIG_KEYS) if ("data", key) in reader.layers}
    if entries := data.get(COLOCATION_KEY, {}).get(_CONFIGS):  # these are layers of their own
        valid = [reader.layers.get(("data", COLOCATION_KEY, _CONFIGS, i), {}) for i in range(len(entries))]
        data[COLOCATION_KEY] = {**data[COLOCATION_KEY], _CONFIGS: valid}
    return data


def check_data(data: Mapping[str, Document], gates: OpenGates) -> Iterator[Issue]:
    for_cluster = {key: _without(document, _STRATEGIES, _CONFIGS) for key, document in data.items()}
    everywhere = settings_of(for_cluster)
    for key, document in data.items():
        listed = _STRATEGIES if _STRATEGIES in document else _CONFIGS
        entries = document.get(listed, [])
        # Each entry is tried as the only one, and for every node.
        alone = [{listed: [{**entry, _SELECTOR: {}}]} for entry in entries]
        uses = [settings_of({**for_cluster, key: {**for_cluster[key], **each}}) for each in alone]

        own = written_in(settings_of({key: for_cluster[key]}))
        field, part = ((_CLUSTER,), document[_CLUSTER]) if _CLUSTER in document else ((), for_cluster[key])
        for issue in check_layer(own, [everywhere, *uses], settings_of(_without(for_cluster, key)), gates):
            yield _placed(issue, ("data", key, *field), part)
        for i, (entry, each, settings) in enumerate(zip(entries, alone, uses, strict=True)):
            for issue in check_layer(written_in(settings_of({key: each})), [settings], everywhere, gates):
                yield _placed(issue, ("data", key, listed, i), entry)
        yield from (issue.under(("data", key, listed)) for issue in _check_selectors(entries))


def _without(document: Document, *keys: str) -> Document:
    return {key: value for key, value in document.items() if key not in keys}


def _placed(issue: Issue, parent: Field, part: Document) -> Issue:
    """Translate a field of a NodeSLO's spec to the ConfigMap, whose keys stand for blocks within the spec."""
    field = issue.field
    while field and field[0] not in part:
        field = field[1:]
    return replace(issue, field=(*parent, *field))


def _check_selectors(entries: list[Document]) -> Iterator[Issue]:
    earlier: dict[int, frozenset[object]] = {}
    for i, entry in enumerate(entries):
        if _SELECTOR not in entry:
            yield error((i,), f"it has no {_SELECTOR}, and matches no node; {{}} would match all")
            continue
        selector = convert(entry[_SELECTOR], LabelSelector)
        for j, requirement in enumerate(selector.match_expressions):
            if not requirement.valid:
                advice = "it needs a key, and either In or NotIn with values, or Exists or DoesNotExist without"
                yield error((i, _SELECTOR, "matchExpressions", j), f"the entry matches no node: {advice}")
        if selector.valid:
            terms = frozenset((*selector.match_labels.items(), *selector.match_expressions))
            if (first := next((j for j, wider in earlier.items() if wider <= terms), None)) is not None:
                yield warning((i, _SELECTOR), f"the entry is never used: entry {first} takes all its nodes first")
            elif len(earlier) < _MAX_EARLIER_COMPARED:
                earlier[i] = terms
