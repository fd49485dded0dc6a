"""Questions to a rig's pipeline, as the daemon puts them."""

import json

import msgspec
from rich.console import Console

from koordlet.agent.gates import Gates
from koordlet.agent.inspection import Inspection
from koordlet.agent.wiring import Cluster, Config
from koordlet.cluster.manifests import ManifestSource
from koordlet.host.kernel import Host
from koordlet.insight.questions import AboutHealth, AboutNode, AboutPod, Answer, answer_bytes
from tests.conformance.node import NODE_NAME

CAPACITY = {"colocation-config": {"enable": True}}
GUARD = {"extensions": {"koordlet": {"pressureGuard": {"enable": True}}}}
SUPPRESS = {"resourceUsedThresholdWithBE": {"enable": True, "cpuSuppressPolicy": "cfsQuota"}}


def service(cores, request="1Gi", **uses):
    app = {"limits": {"cpu": cores}, "requests": {"memory": request}, "uses": uses}
    return {"qos": "LS", "containers": {"app": app}}


def batch(millicores=1000, **uses):
    return {"qos": "BE", "containers": {"main": {"limits": {"batch-cpu": millicores}, "uses": uses}}}


def ask(rig, question, config=None, **fields):
    if rig.status is None:
        rig.tick(3)
    source = ManifestSource(rig.node.root / "manifests", NODE_NAME)
    source.load()
    options = {"manifests": rig.node.root / "manifests", "gates": Gates(frozenset(rig.gates))} | (config or {})
    parts = Config(rig.roots, rig.state_dir, **options), Host(rig.roots, 0), Cluster(source), rig.pipeline, rig.status
    reply = answer_bytes(Inspection(*parts, **{"live": True} | fields), msgspec.json.encode(question))
    return msgspec.json.decode(reply, type=Answer)


def pod(rig, name, **fields):
    return ask(rig, AboutPod(f"default/{name}"), **fields).pod


def node(rig, **fields):
    return ask(rig, AboutNode(), **fields).node


def checks(rig, **fields):
    checkup = ask(rig, AboutHealth(), **fields).checkup
    return named((*checkup.checks, *checkup.features))


def named(items):
    return {each.name: each for each in items}


def printed(draw, document, width=80):
    console = Console(width=width, highlight=False, markup=False, emoji=False, color_system=None)
    with console.capture() as capture:
        draw(console, document)
    return capture.get()


def problems(output):
    """Of `doctor -o json`: the errors and warnings, as (check, severity, cause and remedy)."""
    checkup = json.loads(output)
    return [
        (check["name"], finding["severity"], f"{finding['cause']} -> {finding['remedy']}")
        for check in (*checkup["checks"], *checkup["features"])
        for finding in check["findings"]
        if finding["severity"] != "note"
    ]
