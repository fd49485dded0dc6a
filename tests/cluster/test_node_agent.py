"""When the agent writes its NodeAgent."""

import json

from msgspec.structs import replace

from koordlet.api.documents import overlay
from koordlet.api.node_agents import EvictedPod, Figures, NodeAgentStatus, SettingsStatus
from koordlet.cluster.node_agent import NodeAgentWriter
from koordlet.kube.client import Client
from koordlet.testing import node
from tests.cluster.kit import Clock

IDLE = NodeAgentStatus(cpu=Figures(used=1000))


class Server(Client):
    def __init__(self):
        self.clock, self.writes_s, self.stored = Clock(), [], {}
        self.clock.now_s = 0

    def send(self, verb, path, query=None, body=None, turn=None):
        self.writes_s.append(self.clock())
        self.stored = overlay(self.stored, body)
        return json.dumps(self.stored).encode()


def writes_s(status_at, end_s):
    server = Server()
    writer = NodeAgentWriter(server, server.clock)
    for server.clock.now_s in range(0, end_s, 5):
        writer.sync(node(cpu=16), status_at(server.clock()))
    return server.writes_s


def test_noise_waits_for_the_refresh():
    first, second = writes_s(lambda now_s: replace(IDLE, cpu=Figures(used=1000 + now_s), updated=str(now_s)), 1000)

    assert (first, 600 <= second <= 725) == (0, True)


def test_a_tenth_of_the_node_is_written_at_once():
    assert writes_s(lambda now_s: replace(IDLE, cpu=Figures(used=2601 if now_s >= 20 else 1000)), 100) == [0, 20]


def test_churn_is_written_once_a_minute_but_an_edit_at_once():
    def status_at(now_s):
        return replace(IDLE, batch_pods=now_s, settings=SettingsStatus(nodeslo="a/2" if now_s >= 100 else "a/1"))

    found = writes_s(status_at, 600)

    assert 100 in found
    assert len([at_s for at_s in found if at_s >= 300]) == 5


def test_a_new_agent_keeps_the_last_ones_evictions():
    server = Server()
    earlier = tuple(EvictedPod(f"2030-01-0{day}", f"jobs/p{day}") for day in range(1, 6))
    NodeAgentWriter(server, server.clock).sync(node(), replace(IDLE, evictions=earlier))
    writer = NodeAgentWriter(server, server.clock)

    for evictions in ((), (EvictedPod("2030-01-09", "jobs/p9"),)):
        writer.sync(node(), replace(IDLE, evictions=evictions))

    assert [each["pod"][-1] for each in server.stored["status"]["evictions"]] == list("23459")
