"""How grave a mistake is does not depend on the words in its message."""

import json

import pytest

from tests.support.command import run_command


def misplaced_latency(name):
    block = {"type": "volumegroup", "name": name, "ioCfg": {"readLatency": 1000}}
    return {"resourceQOSStrategy": {"beClass": {"blkioQOS": {"enable": True, "blocks": [block]}}}}


@pytest.mark.parametrize(
    ("spec", "severity"),
    [
        pytest.param(misplaced_latency("data"), "error", id="a plain mistake"),
        pytest.param(misplaced_latency("minFreeKbytesFactor"), "error", id="the same under another name"),
        pytest.param({"systemStrategy": {"minFreeKbytesFactor": 0}}, "error", id="out of range on every node"),
        pytest.param({"systemStrategy": {"minFreeKbytesFactor": 1}}, "warning", id="in range on a larger node"),
    ],
)
def test_severity(tmp_path, spec, severity):
    slo = {"apiVersion": "slo.koordinator.sh/v1alpha1", "kind": "NodeSLO", "metadata": {"name": "n"}, "spec": spec}
    (tmp_path / "slo.json").write_text(json.dumps(slo))

    done = run_command("validate", tmp_path / "slo.json", "-o", "json")

    assert [each["severity"] for each in json.loads(done.out)["findings"]] == [severity]
    assert done.code == (severity == "error")
