"""docs/compatibility.md names each of upstream's gates, flags and metrics once, and says of it what the code does."""

import dataclasses
import re
from pathlib import Path

from koordlet.agent.gates import ALPHA_GATES, BETA_GATES, IMPLEMENTED
from koordlet.cli.options import Options
from koordlet.cli.upstream_flags import IDLE_FLAGS
from tests.cli.upstream import DEFAULTS, GATES
from tests.support.every_metric import every_metric

PAGE = (Path(__file__).parents[2] / "docs/compatibility.md").read_text()
FLAGS = dict(word.split("=") for word in DEFAULTS)
OPTIONS = {field.name.replace("_", "-"): field.default for field in dataclasses.fields(Options)}


def table(heading):
    """Each name's status, with `no effect` for a difference that starts so."""
    section = PAGE.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    rows = re.findall(r"(?m)^\| (`[^|]+) \| ([^|]+) \|(.*)\|$", section)
    found = {}
    for names, status, how in rows:
        assert how.strip() or status != "different", f"{names}: how?"
        for name in re.findall("`(.+?)`", names):
            assert name not in found, f"{name} is listed twice"
            found[name] = "no effect" if status == "different" and how.startswith(" No effect") else status
    return found


def coarse(statuses):
    return {name: "works" if status in ("same", "different") else status for name, status in statuses.items()}


def test_gates():
    upstreams, ours = set(GATES.split()), {*ALPHA_GATES, *BETA_GATES}

    assert upstreams <= ours
    assert coarse(table("Gates")) == {
        gate: "only here" if gate not in upstreams else "works" if gate in IMPLEMENTED else "not implemented"
        for gate in ours
    }


def test_flags():
    idle = {name: "no effect" if flag.needless else "not implemented" for name, flag in IDLE_FLAGS.items()}
    acting = {name: "works" if name in FLAGS else "only here" for name in OPTIONS}

    assert FLAGS.keys() <= idle.keys() ^ acting.keys()
    assert idle.keys() <= FLAGS.keys()
    assert coarse(table("Flags")) == idle | acting


def test_a_flag_that_is_the_same_has_the_same_default():
    same = [name for name, status in table("Flags").items() if status == "same"]

    assert {name: str(OPTIONS[name] or "") for name in same} == {name: FLAGS[name].rstrip("/") for name in same}


def test_metrics_and_their_endpoints_and_labels(make_rig):
    text = Path(__file__).with_name("upstream-metrics.txt").read_text()
    text = text.replace("POD", "pod_namespace pod_name pod_uid").replace("CONTAINER", "container_id container_name")
    upstreams = {name: (where, set(labels)) for where, name, *labels in map(str.split, text.splitlines()[1:])}
    metrics = every_metric(make_rig)

    served = {
        name: (where, {label for sample in family.samples for label in sample.labels} - {"le"})
        for where in ("internal", "external")
        for family in getattr(metrics, where).collect()
        if (name := family.name.removeprefix("koordlet_")) in upstreams
    }

    assert served == {name: upstreams[name] for name in served}
    assert coarse(table("Metrics")) == {name: "works" if name in served else "not implemented" for name in upstreams}
