"""Reading a folder once."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from koordlet.api.names import PAUSE, SUB_PRIORITY
from koordlet.cluster.manifests import ManifestSource
from koordlet.kube.errors import ClusterError
from tests.cluster.kit import config_map, node, nodeslo, pod

OBJECTS = [node(), pod(annotations={"koordinator.sh/cpuBurst": "é😀"}), nodeslo(), config_map()]
CLEAN = yaml.safe_dump_all(OBJECTS, allow_unicode=True)
AS_LIST = {"apiVersion": "v1", "kind": "List", "items": OBJECTS, "metadata": {"resourceVersion": ""}}
NODE = yaml.safe_dump(node())
POD = "kind: Pod\nspec: {containers: [{name: main}]}\nmetadata:\n  name: web\n"
STRANGERS = [
    {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": 3},
    {"apiVersion": "longhorn.io/v1beta2", "kind": "Node", "metadata": {"name": "n1"}},
    {"apiVersion": "v1", "kind": "ServiceList", "items": [{"metadata": {"name": "s"}}]},
    {"apiVersion": "v1", "kind": "Config", "clusters": []},
    {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "web"}},
    {"apiVersion": "slo.koordinator.sh/v1alpha1", "kind": "NodeMetric", "metadata": {"name": "n1"}},
    node("n2"),
    pod("far", on="n2", cpu="broken"),
    nodeslo("n2"),
    config_map(name="other"),
    config_map(namespace="other"),
]


def load(folder, files, node_name="n1"):
    for name, data in files.items():
        (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    source = ManifestSource(folder, node_name)
    source.load()
    return source.inputs()


@pytest.mark.parametrize(
    "files",
    [
        pytest.param({"a.yaml": CLEAN}, id="clean"),
        pytest.param({"A.YML": CLEAN}, id="upper-case suffix"),
        pytest.param({"a.yaml": CLEAN.replace("\n", "\r\n")}, id="CRLF"),
        pytest.param({"a.yaml": CLEAN.encode("utf-8-sig")}, id="BOM"),
        pytest.param({"a.yaml": CLEAN.replace("\n", "\r\n").encode("utf-16")}, id="PowerShell YAML"),
        pytest.param({"a.json": json.dumps(AS_LIST).encode("utf-16")}, id="PowerShell JSON"),
        pytest.param({"a.json": json.dumps(AS_LIST).encode("utf-8-sig")}, id="JSON with a BOM"),
        pytest.param({"a.json": json.dumps(AS_LIST, indent="\t")}, id="tabs and an escaped emoji"),
        pytest.param({"a.yaml": yaml.safe_dump(AS_LIST)}, id="List"),
        pytest.param({"a.yaml": f"# hi\n---\n---\n{CLEAN}---\n# bye\n", "b.yaml": "# none\n"}, id="empty documents"),
        pytest.param(
            {"a.yaml": CLEAN.replace("metadata:\n", "metadata:\n  labels:\n  creationTimestamp: null\n")},
            id="nulls",
        ),
        pytest.param({"a.yaml": CLEAN, "b.yaml": yaml.safe_dump_all(STRANGERS)}, id="others' objects"),
        pytest.param({"a.yaml": CLEAN.replace("  namespace: koordinator-system\n", "")}, id="no namespace"),
        pytest.param(
            {"a.yaml": CLEAN, **dict.fromkeys([".a.yaml", "a.yaml~", "#a.yaml#", "a.yaml.bak", "a.md"], "{")},
            id="hidden files and backups",
        ),
    ],
)
def test_reads_as_a_clean_file_would(tmp_path, files):
    inputs = load(tmp_path, files)

    [web] = inputs.state.pods
    assert (inputs.notices, inputs.state.complete, inputs.state.node.metadata.name) == ((), True, "n1")
    assert (web.key, web.metadata.annotations) == ("default/web", {"koordinator.sh/cpuBurst": "é😀"})
    assert web.spec.containers[0].resources.limits == {"cpu": 1000}
    assert inputs.state.nodeslo.spec == {"cpuBurstStrategy": {"cpuBurstPercent": 100}}
    assert inputs.state.config_map.data == {"cpu-burst-config": "{}"}


def test_items_of_a_pod_list_need_no_kind_and_no_node_name(tmp_path):
    items = [{"metadata": {"name": "web"}, "spec": {"containers": []}}]

    inputs = load(tmp_path, {"n.yaml": NODE, "p.json": json.dumps({"kind": "PodList", "items": items})})

    assert [each.key for each in inputs.state.pods] == ["default/web"]


@pytest.mark.parametrize("text", ["true", "1.2", "1.10", "010", "no", "8:16", "2026-01-01", "1e3"])
def test_unquoted_labels_and_annotations_keep_their_spelling(tmp_path, text):
    metadata = f"  labels: {{{SUB_PRIORITY}: {text}}}\n  annotations:\n    {PAUSE}: {text}\n"

    [web] = load(tmp_path, {"n.yaml": NODE, "p.yaml": POD + metadata}).state.pods

    assert (web.metadata.labels, web.metadata.annotations) == ({SUB_PRIORITY: text}, {PAUSE: text})


def test_unquoted_json_labels_keep_their_spelling(tmp_path):
    text = '{"kind": "Node", "metadata": {"name": "n1", "labels": {"a": true, "b": 1.10, "c": 2}}}'

    assert load(tmp_path, {"n.json": text}).state.node.metadata.labels == {
        "a": "true",
        "b": "1.10",
        "c": "2",
    }


def test_other_scalars_get_the_types_that_kubectl_gives_them(tmp_path):
    spec = "{a: yes, b: False, c: -1, d: 0.5, e: 0x7ff, f: 8:16, g: '7', h: 0-3, i: 010, j: 1e3}"
    text = f"{NODE}---\nkind: NodeSLO\nmetadata: {{name: n1}}\nspec: {spec}"

    values = list(load(tmp_path, {"a.yaml": text}).state.nodeslo.spec.values())

    assert repr(values) == "[True, False, -1, 0.5, 2047, '8:16', '7', '0-3', 8, 1000.0]"


def test_anchors_and_merge_keys_work(tmp_path):
    text = """
kind: Pod
metadata: {name: web, creationTimestamp: 2026-01-02T03:04:05Z}
spec:
  containers:
  - &first {name: a, resources: {limits: {cpu: 0.5}}}
  - {<<: *first, name: b}
"""
    [web] = load(tmp_path, {"n.yaml": NODE, "p.yaml": text}).state.pods

    assert [(c.name, c.resources.limits["cpu"]) for c in web.spec.containers] == [("a", 500), ("b", 500)]
    assert web.metadata.creation_timestamp.isoformat() == "2026-01-02T03:04:05+00:00"


def test_what_kubectl_writes(tmp_path, apiserver):
    apiserver.apply(node("dumped"))
    apiserver.apply(pod("dumped", on="dumped", cpu="1500m"))

    for form in ("yaml", "json"):
        dump = apiserver.kubectl("get", "node/dumped", "pod/dumped", "-o", form, "--show-managed-fields")
        inputs = load(tmp_path, {"all.yaml": dump}, "")

        assert inputs.notices == ()
        assert inputs.state.pods[0].spec.containers[0].resources.requests == {"cpu": 1500}


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50))
DEEP_ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(100))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (yaml.safe_dump(pod(cpu="lots")), ["Pod default/web", "spec.containers[0].resources.limits", "'lots'"]),
        (POD + "  labels: [a]", ["Pod default/web", "metadata.labels"]),
        (POD + "  annotations:\n    x/y: {policy: auto}", ["metadata.annotations.x/y", "quotes"]),
        (POD + "  labels: {a: b, a: c}", ["Pod default/web", "metadata.labels: duplicate key 'a'"]),
        (POD + "kind: Service", ["duplicate key 'kind'", "---"]),
        ('{"kind": "Pod", "metadata": {"name": "web", "name": "web"}}', ["duplicate key 'name'"]),
        ('{"kind": "Pod", "metadata": {"name": "\\ud800"}}', ["not valid Unicode"]),
        ("kind: Pod\nmetadata: {generateName: a}", ["document 1", "metadata.name is missing"]),
        ("apiVersion: v1\nitems: []", ["kind is missing"]),
        ("kind: NodeSlo", ["did you mean NodeSLO"]),
        ("kind: Pods", ["did you mean Pod"]),
        ("apiVersion: slo.koordinator.sh/v1alpha1\nkind: NodeSOL", ["did you mean NodeSLO"]),
        ('kind: " Pod"', ["not the name of a kind"]),
        (POD + "apiVersion: apps/v1", ["'apps/v1', but that of a Pod is v1"]),
        ("kind: NodeSLO\nmetadata: {name: n1}\nspec:\ncpuBurstStrategy: {}", ["no spec", "'cpuBurstStrategy'"]),
        ("kind: ConfigMap\nmetadata: {name: slo-controller-config}\nData: {}", ["no data", "'Data'"]),
        ("kind: List\nitems: 3", ["items: expected a list"]),
        ("kind: List\nitems: [3]", ["items[0]: expected an object"]),
        ("kind: Pod\n\tmetadata: x", ["line 2", "tab"]),
        ("metadata:\n\tname: x", ["line 2", "Indent with spaces"]),
        ("kind: {{ .Values.kind }}", ["line 1", "template"]),
        (b"kind: caf\xe9\n", ["not UTF-8"]),
        ("a: &a [*a]", ["alias 'a'"]),
        (LAUGHS, ["aliases expand to more than 2 MiB"]),
        (POD + DEEP_ALIASES, ["nested more than 64 deep"]),
        ("[" * 200_000, ["nested more than 64 deep"]),
        ("- " * 200_000, ["nested more than 64 deep"]),
        ("[" + "1," * 500_001 + "1]", ["more than 500000 values"]),
        ("kind: !%ed%a0%80 Pod", ["UTF-8"]),
        ("#" * (16 * 1024 * 1024 + 1), ["larger than 16 MiB"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_bad_file_gets_one_message_and_spoils_nothing_else(tmp_path, text, words):
    inputs = load(tmp_path, {"a.yaml": yaml.safe_dump_all([node(), pod("fine")]), "bad.yaml": text})

    [notice] = inputs.notices
    assert [word for word in [f"{tmp_path}/bad.yaml: ", *words] if word not in notice.message] == []
    assert [each.key for each in inputs.state.pods] == ["default/fine"]
    assert not inputs.state.complete


def test_a_bad_object_spoils_no_other_in_its_list(tmp_path):
    text = json.dumps({"kind": "List", "items": [pod("bad", cpu="-1"), pod("fine"), node()]})

    inputs = load(tmp_path, {"a.json": text})

    assert ([each.key for each in inputs.state.pods], len(inputs.notices)) == (["default/fine"], 1)


def test_of_two_alike_the_first_is_used(tmp_path):
    inputs = load(tmp_path, {"a.yaml": CLEAN, "b.yaml": yaml.safe_dump(nodeslo(percent=7))})

    assert inputs.state.nodeslo.spec["cpuBurstStrategy"]["cpuBurstPercent"] == 100
    assert "NodeSLO n1 is defined more than once, in a.yaml and b.yaml" in inputs.notices[0].message


def test_a_nodeslo_for_another_name_only_is_pointed_out(tmp_path):
    inputs = load(tmp_path, {"a.yaml": yaml.safe_dump_all([node(), nodeslo("default")])})

    assert inputs.state.nodeslo is None
    assert "NodeSLO default is ignored, as this node is named n1" in inputs.notices[0].message


@pytest.mark.parametrize(
    ("misnamed", "shown"),
    [
        (config_map(name="slo-config"), "koordinator-system/slo-config"),
        (config_map(namespace="default"), "default/slo-controller-config"),
    ],
)
def test_a_config_map_under_another_name_only_is_pointed_out(tmp_path, misnamed, shown):
    unrelated = config_map(name="coredns") | {"data": {"Corefile": "."}}

    inputs = load(tmp_path, {"a.yaml": yaml.safe_dump_all([node(), unrelated, misnamed])})

    [notice] = inputs.notices
    assert (inputs.state.config_map, inputs.state.complete) == (None, True)
    assert f"ConfigMap {shown} is ignored, as only koordinator-system/slo-controller-config is read" in notice.message


def test_folders_and_pipes_are_passed_over_but_a_dangling_link_is_not(tmp_path):
    (tmp_path / "folder.yaml").mkdir()
    os.mkfifo(tmp_path / "pipe.yaml")
    (tmp_path / "link.yaml").symlink_to("nowhere")

    [notice] = load(tmp_path, {"a.yaml": CLEAN}).notices

    assert "link.yaml: No such file" in notice.message


@pytest.mark.parametrize(
    ("text", "node_name", "pattern"),
    [
        ("", "n1", "has no Node. Add one"),
        (NODE, "n9", "no Node named n9. Set NODE_NAME to one of: n1"),
        (yaml.safe_dump_all([node(), node("n2")]), "", "several Nodes. Set NODE_NAME to one of: n1, n2"),
        (NODE + "  labels: [", "n1", r"a\.yaml: line \d"),
        (NODE + "status: {capacity: {cpu: x}}", "", "Node n1: status.capacity"),
    ],
)
def test_load_needs_the_node(tmp_path, text, node_name, pattern):
    with pytest.raises(ClusterError, match=pattern):
        load(tmp_path, {"a.yaml": text}, node_name)


def test_load_needs_the_folder(tmp_path):
    with pytest.raises(ClusterError, match="missing: No such file or directory"):
        load(tmp_path / "missing", {})


def test_the_kubernetes_library_is_not_imported():
    code = "import sys, koordlet.cluster.manifests; sys.exit('kubernetes' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
