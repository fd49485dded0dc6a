"""The NodeSLO CustomResourceDefinition, from the types in `nodeslo.py`. `make generate` writes it out."""

from typing import Any

from msgspec import inspect

from koordlet.api.nodeslo import Extensions, NodeSloSpec

Schema = dict[str, Any]


def nodeslo_crd() -> Schema:
    root = {
        "type": "object",
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": _schema(inspect.type_info(NodeSloSpec)),
            "status": {"type": "object"},
        },
    }
    version = {"name": "v1alpha1", "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "nodeslos.slo.koordinator.sh"},
        "spec": {
            "group": "slo.koordinator.sh",
            "names": {
                "kind": "NodeSLO",
                "listKind": "NodeSLOList",
                "plural": "nodeslos",
                "singular": "nodeslo",
            },
            "scope": "Cluster",
            "versions": [version | {"schema": {"openAPIV3Schema": root}}],
        },
    }


def _schema(shape: inspect.Type) -> Schema:
    """A structural schema. It has no defaults: the API server would fill them in, over the ConfigMap's values."""
    match shape:
        case inspect.StructType(cls=cls, fields=fields):
            return {
                "type": "object",
                **({"description": cls.__doc__} if cls.__doc__ else {}),
                **({"x-kubernetes-preserve-unknown-fields": True} if cls is Extensions else {}),
                **({"properties": {f.encode_name: _schema(f.type) for f in fields}} if fields else {}),
            }
        case inspect.UnionType(types=(optional, inspect.NoneType())):
            return _schema(optional)
        case inspect.UnionType(types=(inspect.IntType(), inspect.StrType())):
            return {"x-kubernetes-int-or-string": True}
        case inspect.VarTupleType(item_type=item):
            return {"type": "array", "items": _schema(item)}
        case inspect.DictType(value_type=value):
            return {"type": "object", "additionalProperties": _schema(value)}
        case inspect.LiteralType(values=values):
            return {"type": "string", "enum": sorted(map(str, values))}
        case inspect.IntType(ge=least, le=most):
            bounds = {"minimum": least, "maximum": most}
            stated = {name: bound for name, bound in bounds.items() if bound is not None and abs(bound) < 2**62}
            return {"type": "integer", "format": "int64", **stated}
        case inspect.BoolType():
            return {"type": "boolean"}
        case inspect.StrType():
            return {"type": "string"}
    raise TypeError(f"no CRD schema for {shape}")
