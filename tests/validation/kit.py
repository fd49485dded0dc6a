"""Manifests for `validate`, and its findings in a form that is short to compare."""

import json

from koordlet.validation.check import validate


def nodeslo(spec, name="n1"):
    return {"apiVersion": "slo.koordinator.sh/v1alpha1", "kind": "NodeSLO", "metadata": {"name": name}, "spec": spec}


def config_map(data, **metadata):
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in data.items()}
    metadata = {"name": "slo-controller-config", "namespace": "koordinator-system", **metadata}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": texts}


def entry(pool, **settings):
    return {"name": pool, "nodeSelector": {"matchLabels": {"pool": pool}}, **settings}


def findings(folder, *objects, gates=None):
    path = folder / "objects.json"
    path.write_text(json.dumps({"kind": "List", "items": objects}))
    return validate([str(path)], gates).findings


def assert_found(found, *expected):
    """Each is a severity, a field and a part of the message."""
    assert sorted((each.severity, each.field) for each in found) == sorted(each[:2] for each in expected), found
    for severity, field, words in expected:
        assert any((each.severity, each.field) == (severity, field) and words in each.message for each in found), found
