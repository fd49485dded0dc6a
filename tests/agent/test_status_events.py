"""What `kubectl describe` says of a node's settings."""

import json
import re
from contextlib import suppress

import pytest

from koordlet.agent.status_events import StatusEvents
from koordlet.api.notices import Notice, Subject
from koordlet.api.objects import ConfigMap, Node, NodeSLO, Pod, convert
from koordlet.kube.client import connect
from koordlet.kube.events import EventRecorder
from koordlet.model.cluster import ClusterState
from tests.cluster import kit
from tests.support.apiserver import RequestError, wait_for
from tests.support.daemon import Daemon
from tests.support.live_node import NODESLO, live_node, refusing
from tests.support.rig import BURST, PROTECT, WEB

NO_BURST = Notice("UnsupportedSetting", "no such file; it needs Linux 5.14", setting="cpu.max.burst")
SLO, NODE = Subject("NodeSLO", "", "n1", "slo-1"), Subject("Node", "", "n1", "node-1")


def state(generation=1, *, uid="slo-1", config_map=False):
    nodeslo = convert({"metadata": {"name": "n1", "uid": uid, "generation": generation}}, NodeSLO)
    return ClusterState(
        convert(kit.node(uid="node-1"), Node),
        nodeslo=nodeslo if generation else None,
        config_map=convert(kit.config_map(), ConfigMap) if config_map else None,
    )


def of_pod(reason, name="web"):
    return Notice(reason, "it is refused", Subject("Pod", "shop", name, name))


class Announcer:
    """The real recorder and a scripted server, on a clock that the test moves."""

    def __init__(self, server):
        self.server, self.clock = server, kit.Clock()
        self.recorder = EventRecorder(connect(server.kubeconfig, 0, 0), "n1", self.clock)
        self.events = StatusEvents("n1", self.clock())

    def run(self, seconds, state, *notices, step_s=1):
        """The Events that were sent meanwhile."""
        self.server.seen.clear()
        for _ in range(0, seconds, step_s):
            self.events.announce(self.recorder, state, notices, self.clock())
            self.recorder.flush()
            self.clock.now_s += step_s
        bodies = [request["body"] for request in self.server.seen]
        return [f"{b['involvedObject']['kind']} {b['type']} {b['reason']}: {b['message']}" for b in bodies]


@pytest.fixture
def announcer(tmp_path):
    server = kit.MockServer(tmp_path)
    yield Announcer(server)
    server.close()


def test_each_generation_is_announced_at_once(announcer):
    assert announcer.run(1, state(1)) == ["NodeSLO Normal InForce: generation 1 is in force"]
    assert announcer.run(1, state(2)) == ["NodeSLO Normal InForce: generation 2 is in force"]


def test_a_fault_is_announced_with_its_cause_and_so_is_its_end(announcer):
    announcer.run(1, state())

    assert announcer.run(60, state(), NO_BURST) == [
        "NodeSLO Warning UnsupportedSetting: no such file; it needs Linux 5.14",
        "NodeSLO Warning PartlyInForce: generation 1 is in force, except for: cpu.max.burst",
    ]
    assert announcer.run(60, state()) == [
        "NodeSLO Normal Resolved: no longer so: no such file; it needs Linux 5.14",
        "NodeSLO Normal InForce: generation 1 is in force",
    ]


def test_a_write_that_is_accepted_at_its_retry_is_not_announced(announcer):
    announcer.run(1, state())

    assert announcer.run(4, state(), of_pod("WriteRefused")) + announcer.run(60, state()) == []


@pytest.mark.parametrize(
    ("notice", "reason"),
    [
        pytest.param(Notice("InvalidSetting", "spec is broken", SLO), "NotInForce", id="a broken spec"),
        pytest.param(Notice("Paused", "paused"), "NotInForce", id="a paused Node"),
        pytest.param(Notice("HostUnusable", "no kubepods"), "NotInForce", id="a missing mount"),
        pytest.param(Notice("JournalUnwritable", "disk full"), "NotInForce", id="no journal"),
        pytest.param(Notice("UnknownSetting", "unknown key", SLO), "PartlyInForce", id="a typo"),
        pytest.param(Notice("InvalidSetting", "crossed"), "PartlyInForce", id="crossed thresholds"),
        pytest.param(Notice("InvalidSetting", "broken", NODE), "PartlyInForce", id="a broken Node annotation"),
        pytest.param(of_pod("WriteRefused"), "PartlyInForce", id="a refused write"),
        pytest.param(of_pod("Paused"), "InForce", id="a paused pod"),
        pytest.param(of_pod("InvalidSetting"), "InForce", id="a pod's own mistake"),
        pytest.param(Notice("APIUnavailable", "no answer"), "InForce", id="an outage"),
    ],
)
def test_the_verdict(announcer, notice, reason):
    *_, verdict = told = announcer.run(1, state(), notice)

    assert verdict.split()[2] == f"{reason}:"
    assert (notice.message in "".join(told)) == (reason != "InForce")


def test_an_idle_node_repeats_everything_within_the_hour_and_no_more_often(announcer):
    first = announcer.run(10, state(), NO_BURST)

    assert announcer.run(2900, state(), NO_BURST, step_s=10) == []
    assert announcer.run(600, state(), NO_BURST, step_s=10) == first
    assert len(announcer.run(86400, state(), NO_BURST, step_s=60)) == 2 * 28


def test_without_a_nodeslo_the_node_is_announced_until_one_comes(announcer):
    assert announcer.run(10, state(0)) == [
        "Node Normal InForce: there is no NodeSLO n1; the default configuration is in force"
    ]
    assert announcer.run(10, state(0, config_map=True)) == [
        "Node Normal InForce: there is no NodeSLO n1; the ConfigMap slo-controller-config is in force"
    ]
    assert [line.partition(":")[0] for line in announcer.run(10, state())] == [
        "Node Normal NodeSLOFound",
        "NodeSLO Normal InForce",
    ]


def test_a_nodeslo_that_is_made_anew_is_announced_everything(announcer):
    first = announcer.run(10, state(), NO_BURST)

    assert announcer.run(10, state(uid="slo-2"), NO_BURST) == first


def test_before_the_first_list_only_a_refusal_is_announced(announcer):
    assert announcer.run(10, None) + announcer.run(10, None, Notice("APIUnavailable", "no answer")) == []
    assert announcer.run(10, None, Notice("Forbidden", "the agent may not list pods")) == [
        "Node Warning NotInForce: no settings are in force: the agent may not list pods"
    ]


def test_a_fault_that_is_out_of_sight_is_not_called_resolved(announcer):
    announcer.run(10, state(), NO_BURST)

    assert announcer.run(10, state(), Notice("HostUnusable", "no kubepods")) == [
        "NodeSLO Warning NotInForce: generation 1 is not in force: no kubepods"
    ]


def test_a_storm_of_edits_is_paced_and_ends_on_the_last(announcer):
    told = [line for generation in range(1, 601) for line in announcer.run(1, state(generation))]
    told += announcer.run(61, state(600))

    assert len(told) <= 10 + 11
    assert told[-1].endswith("generation 600 is in force")


def test_pods_that_come_and_go_with_refused_writes_are_one_fault(announcer):
    told = [line for n in range(50) for line in announcer.run(10, state(), of_pod("WriteRefused", f"job-{n}"))]

    assert told == [
        "NodeSLO Warning WriteRefused: Pod shop/job-0: it is refused",
        "NodeSLO Warning PartlyInForce: generation 1 is in force, except for: WriteRefused",
    ]


def test_of_very_many_faults_the_first_are_announced_and_the_rest_counted(announcer):
    faults = [Notice("UnsupportedSetting", f"no {n}", setting=f"s{n:02}") for n in range(100)]

    *details, verdict = announcer.run(60, state(), *faults)

    assert len(details) == 20
    assert verdict.endswith("s00, s01, s02, s03, s04, s05, s06, s07 and 92 more")


def test_after_an_outage_only_the_present_state_follows(announcer):
    announcer.server.refuse("create", "events", 503, times=1000)
    for generation in range(1, 6):
        announcer.run(100, state(generation))
    announcer.server.answers.clear()

    assert [line[-24:] for line in announcer.run(200, state(5))] == [f"generation {n} is in force" for n in (1, 5)]


def test_a_refused_verdict_is_announced_again_in_minutes(announcer):
    announcer.server.refuse("create", "events", 403)
    refused = announcer.run(290, state())

    assert announcer.run(20, state()) == refused == ["NodeSLO Normal InForce: generation 1 is in force"]


def test_only_a_nodeslos_generation_counts_as_a_change():
    pods = [convert(kit.pod(generation=n), Pod) for n in (1, 2)]

    assert pods[0] == pods[1]
    assert state(1).nodeslo != state(2).nodeslo


def test_kubectl_describe_follows_the_real_daemon(tmp_path):
    def last_lines(kind, verdict):
        """The Events, without their age and source, once the last is this one."""

        def read():
            table = server.kubectl("describe", kind, "node-1").partition("\nEvents:")[2].splitlines()[3:]
            lines = [re.sub(r"\s+(\w+)\s+(\w+)\s+\w+\s+koordlet\s+", r"\1 \2 ", line) for line in table]
            return lines if lines and re.match(verdict, lines[-1]) else None

        return wait_for(read, 90)

    def accepts(spec):
        with suppress(RequestError):
            return server.request("PATCH", server.path_of(NODESLO), {"spec": spec})

    with (
        live_node(tmp_path, {"web": WEB}, lacks=["burst"]) as (server, node),
        refusing(node, "web/app", "memory.min"),
        Daemon(node, "node-1", f"--kubeconfig={server.kubeconfig}", "--feature-gates=CgroupReconcile=true") as agent,
    ):
        last_lines("node", "Normal InForce there is no NodeSLO node-1; the default configuration is in force")

        server.apply(NODESLO | {"spec": BURST})
        lines = last_lines("nodeslo", "Warning PartlyInForce generation 1 is in force, except for: cpu.max.burst$")
        assert re.match("Warning UnsupportedSetting cpu.max.burst .* it needs Linux 5.14", lines[-2])

        server.apply(NODESLO | {"spec": PROTECT})
        lines = last_lines("nodeslo", "Warning PartlyInForce generation 2 is in force, except for: WriteRefused$")
        assert lines[-3].startswith("Normal Resolved no longer so: cpu.max.burst")
        assert re.match(
            "Warning WriteRefused Pod default/web: the kernel refuses memory.min .* not permitted", lines[-2]
        )

        server.apply(NODESLO | {"spec": {"cpuBurstStrategy": {"policy": "none"}}})
        last_lines("nodeslo", "Normal InForce generation 3 is in force$")

        # As under Koordinator's CRD, where extensions are free-form.
        schema = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/extensions"
        loosen = [
            {"op": "replace", "path": schema, "value": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        ]
        server.kubectl("patch", "crd", "nodeslos.slo.koordinator.sh", "--type=json", "-p", json.dumps(loosen))
        wait_for(lambda: accepts({"extensions": {"koordlet": {"amdPeakBandwidth": 0}}}))
        last_lines("nodeslo", "Warning NotInForce generation 4 is not in force: spec is broken, .*amdPeakBandwidth")

        assert "NodeSLOFound" in server.kubectl("get", "events", "--field-selector=reportingComponent=koordlet")

        # Without the right to list it, the agent does not know its Node's UID.
        kit.grant(server, "blind", ("", "events", "create"))
        agent.stop()
        with Daemon(node, "node-1", f"--kubeconfig={server.token_kubeconfig('default', 'blind')}"):
            last_lines("node", "Warning NotInForce no settings are in force: the agent may not list")
