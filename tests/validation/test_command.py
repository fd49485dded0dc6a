"""The command: its inputs, its output and its exit status."""

import io
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from koordlet.cli.main import main

REPO = Path(__file__).parents[2]
HEAD = "apiVersion: slo.koordinator.sh/v1alpha1\nkind: NodeSLO\nmetadata: {name: n1}\n"
TYPO = HEAD + "spec:\n  cpuBurstStrategy:\n    polcy: auto\n"
IDLE = HEAD + "spec: {cpuBurstStrategy: {cpuBurstPercent: 5}}\n"


@pytest.fixture
def validate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, files=(), stdin=""):
        for name, content in dict(files).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        monkeypatch.setattr(sys, "argv", ["koordlet", "validate", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as exited:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=exited.value.code, lines=out.splitlines(), out=out, err=err)

    return run


def test_what_the_repository_ships_passes(validate):
    done = validate(REPO / "config", REPO / "deploy/agent", REPO / "deploy/monitoring", "-o", "json")

    report = json.loads(done.out)
    assert (done.code, report["findings"]) == (0, [])
    assert report["objects"] > len(list((REPO / "config/examples").glob("*.yaml")))


def test_an_error_exits_1_and_names_file_object_and_field(validate):
    done = validate("a.yaml", files={"a.yaml": TYPO})

    assert (done.code, done.err) == (1, "")
    assert done.lines == [
        "a.yaml: NodeSLO n1: spec.cpuBurstStrategy.polcy: error: unknown key 'polcy' is ignored; did you mean policy?",
        "1 error and 0 warnings in 1 object, from 1 file",
    ]


def test_a_warning_exits_0_and_json_has_it_all(validate):
    done = validate("-", "-ojson", stdin=IDLE)

    finding = {"file": "-", "object": "NodeSLO n1", "field": "spec.cpuBurstStrategy.cpuBurstPercent"}
    finding |= {"severity": "warning", "message": "has no effect under policy none: it needs cpuBurstOnly or auto"}
    assert done.code == 0
    assert json.loads(done.out) == {
        "files": 1,
        "objects": 1,
        "errors": 0,
        "warnings": 1,
        "findings": [finding],
        "previews": [],
    }


@pytest.mark.parametrize("columns", [80, 160])
def test_on_a_terminal_no_line_is_too_wide_and_no_escape_is_the_authors(validate, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)

    done = validate(
        "a.yaml", files={"a.yaml": TYPO.replace("polcy", '"\\e[2J' + "k" * 300 + '"').replace("n1", '"\\e[2J"')}
    )

    assert "\x1b[2J" not in done.out
    assert "unknown key" in done.out
    assert max(len(line.replace("\x1b[31m", "").replace("\x1b[0m", "")) for line in done.lines) <= columns


@pytest.mark.parametrize("arguments", [(), ("a.yaml", "-o", "xml"), ("a.yaml", "--feature-gates=Nope=true")])
def test_bad_usage_exits_2(validate, arguments):
    done = validate(*arguments, files={"a.yaml": TYPO})

    assert (done.code, done.out) == (2, "")


def test_the_gates_are_taken_as_the_agent_takes_them(validate):
    files = {"a.yaml": HEAD + "spec: {cpuBurstStrategy: {policy: auto}}"}

    assert "gate CPUBurst is closed" in validate("a.yaml", "--feature-gates=AllBeta=false", files=files).out


def test_a_folder_is_walked_and_what_is_no_manifest_is_passed_over(validate):
    files = {
        "d/x/b.YML": TYPO,
        "d/a.json": "[1]",
        "d/values.yaml": "image: x",
        "d/.git/c.yaml": "{",
        "d/notes.txt": "{",
    }
    files["d/other.yaml"] = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: x}\ndata: {a: b}"

    done = validate("d", "d/x/b.YML", files=files)

    assert [line.partition(":")[0] for line in done.lines] == [
        "d/x/b.YML",
        "1 error and 0 warnings in 1 object, from 4 files",
    ]


def test_a_nodeslo_takes_the_config_map_that_is_nearest_to_it(validate):
    base = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: slo-controller-config}\n"
    auto = base + """data: {cpu-burst-config: '{"clusterStrategy": {"policy": "auto"}}'}"""

    done = validate(
        ".", files={"prod/c.yaml": auto, "prod/nodes/n.yaml": IDLE, "test/c.yaml": base, "test/n.yaml": IDLE}
    )

    assert [line.partition(":")[0] for line in done.lines[:-1]] == ["./test/n.yaml"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        pytest.param("a: [", "line 2, column 1", id="broken YAML"),
        pytest.param("a: {{ .Values.x }}", "not been rendered", id="a template"),
        pytest.param(b"\xff\x00\xfe\x01", "not UTF-8", id="binary"),
        pytest.param("image: x", "document 1: error: kind is missing", id="no object"),
        pytest.param(TYPO.replace("NodeSLO", "NodeSlo"), "did you mean NodeSLO?", id="a misspelt kind"),
        pytest.param(TYPO + TYPO, "Is a `---` line missing", id="two objects run together"),
        pytest.param(TYPO.replace("spec:", "Spec:"), "it has no spec", id="a misspelt spec"),
        pytest.param(HEAD + "spec: 5", "Expected `object`", id="a spec that is a number"),
        pytest.param("kind: List\nitems: 5", "items: expected a list", id="a broken List"),
        pytest.param("[" * 100_000, "nested more than", id="too deep"),
        pytest.param(b" " * (16 * 2**20 + 1), "larger than 16 MiB", id="too large"),
    ],
)
def test_a_file_that_cannot_be_read_is_an_error_and_the_next_is_still_checked(validate, content, words):
    done = validate("a.yaml", "b.yaml", files={"a.yaml": content, "b.yaml": TYPO})

    assert (done.code, done.err, len(done.lines)) == (1, "", 3)
    assert words in done.lines[0]
    assert done.lines[1].startswith("b.yaml")


def test_nothing_to_read_does_not_pass(validate):
    done = validate("missing.yaml", "empty", "-", files={"empty/notes.txt": ""}, stdin="# nothing\n")

    assert done.code == 1
    assert done.lines[:3] == [
        "missing.yaml: error: cannot read it: No such file or directory",
        "empty: error: the folder holds no file that ends in .yaml, .yml, .json and is a manifest",
        "standard input: error: it is empty; did the command before the pipe fail?",
    ]


@pytest.mark.parametrize(
    "content",
    [
        pytest.param("\ufeff" + TYPO.replace("\n", "\r\n"), id="BOM and CRLF"),
        pytest.param(TYPO.encode("utf-16"), id="UTF-16"),
        pytest.param(f"# a\n---\n---\n{TYPO}---\n# b\n", id="empty documents"),
        pytest.param(
            "kind: NodeSLOList\nitems: [{metadata: {name: n1}, spec: {cpuBurstStrategy: {polcy: auto}}}]", id="a List"
        ),
    ],
)
def test_a_file_as_it_is_really_saved_gives_the_same(validate, content):
    assert validate("a.yaml", files={"a.yaml": content}).out == validate("a.yaml", files={"a.yaml": TYPO}).out


def test_a_charts_templates_are_passed_over_with_a_warning(validate):
    done = validate("c", files={"c/Chart.yaml": "apiVersion: v2\nname: c", "c/templates/a.yaml": "{{- if .x }}"})

    assert done.code == 0
    assert done.lines[0].startswith("c/templates: warning: a chart's templates are passed over")


def test_a_block_that_has_slipped_out_of_the_spec_is_an_error(validate):
    slipped = HEAD + "spec: {cpuBurstStrategy: {policy: auto}}\nresourceUsedThresholdWithBE: {enable: true}\n"

    done = validate("a.yaml", files={"a.yaml": slipped})

    assert (done.code, "'resourceUsedThresholdWithBE' at the top" in done.out) == (1, True)


def test_a_folder_with_yaml_but_no_manifest_is_an_error(validate):
    assert validate("chart", files={"chart/values.yaml": "replicas: 1\n"}).code == 1
