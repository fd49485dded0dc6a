"""The generated CRD, against the real API server and against upstream's."""

import os
from pathlib import Path

import pytest
import yaml

from koordlet.api import crd as crd_module
from koordlet.api.crd import nodeslo_crd
from koordlet.api.documents import read_layer
from koordlet.api.nodeslo import NodeSloSpec
from tests.support.apiserver import ApiServer, RequestError
from tests.support.needs import need_apiserver

CONFIG = Path(__file__).parents[2] / "config"
NODESLOS = "/apis/slo.koordinator.sh/v1alpha1/nodeslos"


def spec_schema(crd):
    return crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]


def extreme(schema, ours, *, high):
    """A document with every field of `schema`, each at one end of its range."""
    match schema.get("type"):
        case "object" if "additionalProperties" in schema:
            return {"NAME": extreme(schema["additionalProperties"], {}, high=high)}
        case "object":
            fields = schema.get("properties", {})
            return {name: extreme(field, ours["properties"][name], high=high) for name, field in fields.items()}
        case "array":
            return [extreme(schema["items"], ours["items"], high=high)]
        case "integer":
            bound = 2**31 if schema.get("format") == "int32" else 2**63
            return schema.get("maximum", bound - 1) if high else schema.get("minimum", -bound)
        case "boolean":
            return high
        case "string":  # upstream has no enums: it takes a misspelt policy, where we name the mistake
            return ours.get("enum", ["text"])[-high]
    assert schema["x-kubernetes-int-or-string"]
    return "10G" if high else 0


def test_the_files_are_current():
    files = {path.stem: yaml.safe_load(path.read_text()) for path in CONFIG.glob("crd/*")}
    crds = [make() for name, make in vars(crd_module).items() if name.endswith("_crd") and not name.startswith("_")]

    assert files == {crd["spec"]["names"]["singular"]: crd for crd in crds}, "run `make generate`"


@pytest.mark.parametrize("high", [False, True], ids=["least", "most"])
def test_our_types_take_every_field_of_upstreams_crd_over_its_whole_range(high):
    if not (folder := os.environ.get("KOORDLET_UPSTREAM_CRDS")):
        pytest.skip("KOORDLET_UPSTREAM_CRDS does not name a folder with Koordinator's CRDs")
    upstream = yaml.safe_load(Path(folder, "slo.koordinator.sh_nodeslos.yaml").read_text())
    document = extreme(spec_schema(upstream), spec_schema(nodeslo_crd()), high=high)

    layer = read_layer(document, NodeSloSpec, any_case=False)

    assert (layer.document, layer.ignored) == (document, ())


@pytest.fixture(scope="module")
def create(tmp_path_factory):
    """Tries to create a NodeSLO, and returns its spec as stored. The shared server is left alone."""
    need_apiserver()
    with ApiServer(tmp_path_factory.mktemp("crd")) as server:
        server.apply(nodeslo_crd())
        head = {"apiVersion": "slo.koordinator.sh/v1alpha1", "kind": "NodeSLO", "metadata": {"name": "n"}}
        path = f"{NODESLOS}?dryRun=All&fieldValidation=Strict"
        yield lambda spec: server.request("POST", path, head | {"spec": spec})["spec"]


def test_the_server_stores_the_examples_and_foreign_extensions_as_they_are(create):
    examples = [yaml.safe_load(path.read_text())["spec"] for path in CONFIG.glob("examples/nodeslo-*.yaml")]
    specs = [*examples, {"extensions": {"theirs": {"a": [1]}}}]

    assert examples
    assert [create(spec) for spec in specs] == specs


@pytest.mark.parametrize("fields", [{"cpuBurstPercent": 10001}, {"policy": "Auto"}, {"polcy": "auto"}], ids=str)
def test_the_server_refuses_what_the_agent_would(create, fields):
    with pytest.raises(RequestError, match=next(iter(fields))):
        create({"cpuBurstStrategy": fields})
