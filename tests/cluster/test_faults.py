"""Faults of a real API server, with the real source feeding the real pipeline.

An outage, a restart and compaction are in test_apiserver.py and, with the daemon, in agent/test_in_cluster.py.
"""

import ssl
import time
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPSConnection
from pathlib import Path

import pytest
import yaml
from msgspec.structs import replace

from koordlet.cluster.apiserver import ApiSource
from koordlet.kube.client import connect
from koordlet.testing import node_document
from tests.cluster import kit
from tests.kube.relay import Relay
from tests.support.apiserver import wait_for
from tests.support.rig import WEB

CRD = yaml.safe_load((Path(__file__).parents[2] / "config/crd/nodeslo.yaml").read_text())
TIMING = kit.quick(watch_s=(1, 1), grace_s=3, first_retry_s=0.2, outage_retry_s=0.4, refused_retry_s=0.4)
KINDS = [("", "nodes"), ("", "pods"), ("", "configmaps"), ("slo.koordinator.sh", "nodeslos")]


class Agent:
    """It has an account of its own, and reaches the server through a relay. The pods are the rig's."""

    def __init__(self, server, relay, rig, folder):
        self.server, self.relay, self.rig, self.name, self.clock = server, relay, rig, kit.unique("node"), kit.Clock()
        self.token_file = folder / "token"
        kubeconfig = server.token_kubeconfig("default", self.name, self.token_file)
        kubeconfig.write_text(kubeconfig.read_text().replace(server.url, f"https://127.0.0.1:{relay.port}"))
        self.client = connect(kubeconfig, 0, 0, clock=self.clock)
        self.source = ApiSource(self.client, self.name, TIMING)
        self.binding = self.grant()
        server.apply(node_document(self.name))

    def grant(self):
        return kit.grant(self.server, self.name, *((*kind, "list watch") for kind in KINDS))

    def set_burst(self, percent):
        strategy = {"policy": "cpuBurstOnly", "cpuBurstPercent": percent}
        self.server.apply(kit.nodeslo(self.name) | {"spec": {"cpuBurstStrategy": strategy}})

    def burst_us(self, inputs):
        self.rig.state = replace(inputs.state, pods=self.rig.state.pods)
        self.rig.tick()
        return self.rig["web/app", "burst"]

    def await_refusals(self, code):
        wait_for(lambda: sum(self.client.requests[verb, code] for verb in ("list", "watch")) >= 12, 90)


@contextmanager
def overload(agent):
    """The server's own flow control, with a priority level whose only seat a slow upload holds."""
    common = {"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "metadata": {"name": agent.name}}
    seats = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    everything = {key: ["*"] for key in ("verbs", "apiGroups", "resources", "namespaces")} | {"clusterScope": True}
    account = {"kind": "ServiceAccount", "serviceAccount": {"namespace": "default", "name": agent.name}}
    schema = common | {"kind": "FlowSchema"}
    spec = {
        "priorityLevelConfiguration": {"name": agent.name},
        "rules": [{"subjects": [account], "resourceRules": [everything]}],
    }
    agent.server.apply(common | {"kind": "PriorityLevelConfiguration", "spec": {"type": "Limited", "limited": seats}})
    agent.server.apply(schema | {"spec": spec})
    began_s = time.monotonic()
    with ExitStack() as uploads:

        def upload_slowly():
            """Until the schema is in force, it takes another level's seat."""
            tls = ssl.create_default_context(cafile=agent.server.ca_file)
            upload = uploads.enter_context(closing(HTTPSConnection("127.0.0.1", agent.server.port, context=tls)))
            headers = {"Authorization": f"Bearer {agent.token_file.read_text()}", "Content-Length": "2"}
            upload.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", b"{", headers)
            time.sleep(0.5)

        wait_for(lambda: upload_slowly() or agent.client.requests["watch", "429"], 90)
        agent.await_refusals("429")
        yield
    assert agent.client.requests["watch", "429"] <= len(KINDS) * (time.monotonic() - began_s + 1), "Retry-After is 1 s"
    agent.server.delete(schema)
    wait_for(lambda: not kit.reasons(agent.source), 90)
    assert agent.client.requests["list", "200"] == len(KINDS), "a busy server is spared new lists"


@contextmanager
def revoked_rights(agent):
    agent.server.delete(agent.binding)
    agent.await_refusals("403")
    yield
    agent.grant()


@contextmanager
def bad_token(agent):
    agent.token_file.write_text("expired")
    agent.clock.now_s += 60
    agent.await_refusals("401")
    yield
    agent.token_file.write_text(agent.server.token("default", agent.name))


@contextmanager
def silent_connections(agent):
    agent.relay.go_silent()
    yield


@pytest.fixture
def agent(own_apiserver, make_rig, tmp_path):
    own_apiserver.apply(kit.namespace())
    own_apiserver.apply(CRD)
    with Relay(own_apiserver.port) as relay:
        yield Agent(own_apiserver, relay, make_rig({"web": WEB}), tmp_path)


@pytest.mark.parametrize(
    ("fault", "reasons", "cause"),
    [
        (overload, ["APIUnavailable"], "answered 429"),
        (revoked_rights, ["Forbidden"] * len(KINDS), "Grant its service account"),
        (bad_token, ["APIError"], "does not accept the agent's credentials"),
        (silent_connections, None, ""),  # a warning only if it strikes between two watches
    ],
)
def test_nothing_is_undone_the_cause_is_named_once_and_it_catches_up(agent, follow, fault, reasons, cause):
    agent.set_burst(100)
    readings = follow(agent.source)
    wait_for(lambda: kit.percent(agent.source) and agent.client.requests["watch", "200"] >= len(KINDS))
    settled, asked, began_s = len(readings), agent.client.requests.total(), time.monotonic()
    assert agent.burst_us(agent.source.inputs()) == 200_000

    with fault(agent):
        assert {agent.burst_us(each) for each in (*readings[settled:], agent.source.inputs())} == {200_000}
        agent.set_burst(30)

    wait_for(lambda: (kit.percent(agent.source), kit.reasons(agent.source)) == (30, []), 90)
    assert {agent.burst_us(each) for each in readings[settled:]} <= {200_000, 60_000}
    assert agent.burst_us(agent.source.inputs()) == 60_000
    # Twice the least delay's worth: a list and a watch, or a request and its repeat with a new token.
    assert agent.client.requests.total() - asked <= len(KINDS) * 2 * ((time.monotonic() - began_s) / 0.1 + 1)
    if reasons:
        named = {notice for each in readings[settled:] for notice in each.notices}
        assert [notice.reason for notice in named] == reasons, named
        assert all(cause in notice.text for notice in named)
