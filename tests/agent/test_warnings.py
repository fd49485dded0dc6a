"""What cannot be honoured is named, and for as long as it holds."""

from unittest.mock import Mock

import pytest

from koordlet.agent import daemon, oneshot, publisher
from koordlet.agent.gates import Gates, resolve_gates
from koordlet.agent.wiring import Config, open_cluster
from koordlet.api.errors import InputError
from tests.conformance.node import NODE_NAME
from tests.support.rig import JOB, PAUSED, WEB


def test_a_standing_warning_is_offered_as_an_event_again_but_not_at_every_tick(make_rig, monkeypatch):
    rig = make_rig({"web": WEB | PAUSED})
    agent = daemon.Daemon(Config(rig.roots, rig.state_dir, NODE_NAME, rig.node.root / "manifests"), Mock())
    rig.pipeline = agent._pipeline  # so that it is closed
    agent._cluster.source.load()
    agent._cluster.recorder = recorder = Mock(announcing=False)

    for again_s in (3600, 3600, 3600, 0):
        monkeypatch.setattr(publisher, "_RECORD_AGAIN_S", again_s)
        agent._tick()

    assert [call.args[0].reason for call in recorder.record.call_args_list] == ["Paused", "Paused"]


@pytest.mark.parametrize("failed", [False, True])
def test_a_single_pass_reports_whether_it_could_publish(make_rig, monkeypatch, failed):
    rig = make_rig({})
    config = Config(rig.roots, rig.state_dir, NODE_NAME, rig.node.root / "manifests", gates=Gates(frozenset()))
    cluster = open_cluster(config)
    cluster.publisher = Mock(failed=failed, sync=Mock(return_value=()))
    monkeypatch.setattr(oneshot, "open_cluster", lambda _: cluster)

    _, published = oneshot.single_pass(config)

    assert published != failed


def test_a_file_that_only_one_cgroup_lacks_is_not_blamed_on_the_kernel(make_rig):
    rig = make_rig({"job": JOB})
    rig.node.file("job/main", None, "memory.max").unlink()

    rig.tick()

    [notice] = rig.status.notices
    assert f"Pod default/job: memory.max is asked for, but the cgroup {rig.node.dirs['job/main']} lacks" in str(notice)
    assert notice.setting == ""


@pytest.mark.parametrize(
    ("key", "value"),
    [("metricAggregateDurationSeconds", 3601), ("midReclaimMode", "x")],
)
def test_a_colocation_setting_that_is_not_honoured_is_named(make_rig, key, value):
    rig = make_rig({"web": WEB}, config={"colocation-config": {"enable": True, key: value}})

    rig.tick(2)

    assert [notice.setting for notice in rig.status.notices] == [key]


@pytest.mark.parametrize("typed", ["CPUBurts", "cpuburst"])
def test_a_mistyped_gate_gets_the_nearest(typed):
    with pytest.raises(InputError, match=r"did you mean CPUBurst\?"):
        resolve_gates([(typed, True)])
