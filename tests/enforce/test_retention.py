"""What stays as it is: a paused pod's files, and those of a pod that is only partly known."""

import errno
import os
import re

import pytest
import yaml

from tests.conformance.node import put
from tests.support.rig import AUTO, HOT, JOB, PAUSED, WEB, resized


def paused_while_raised(make_rig):
    rig = make_rig({"web": HOT}, nodeslo=AUTO)
    rig.tick(3)
    rig.edit(pods={"web": PAUSED}).tick()
    return rig


def without_container_ids(rig):
    manifest = rig.node.root / "manifests/node.yaml"
    manifest.write_text(re.sub(r"containerID: \S+", "containerID: ''", manifest.read_text()))
    rig.load(manifest.parent)
    return rig


def forbid(monkeypatch, folder):
    """As if its mode were 0700 and it were somebody else's, which root would not notice."""
    stat = os.stat

    def guarded(path, **options):
        if str(path).startswith(f"{folder}/"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return stat(path, **options)

    monkeypatch.setattr(os, "stat", guarded)


def test_a_paused_pod_is_named_and_keeps_its_raises_until_the_agent_stops(make_rig):
    rig = paused_while_raised(make_rig)
    assert rig.edit(nodeslo=None).tick(5) == []
    assert "Pod default/web: it has the annotation koordlet.koordinator.sh/pause" in rig.warnings
    rig["web/app", "burst"] = 12_345

    rig.pipeline.withdraw()

    assert rig.changed() == {("web/app", "burst"): "12345"}


def test_a_paused_pods_raises_step_aside_for_a_resize(make_rig):
    rig = paused_while_raised(make_rig)

    rig.edit(pods=resized(1, actuated=2)).tick()

    assert (rig["web", "quota"], rig["web/app", "quota"], rig["web/app", "burst"]) == (200_000, 200_000, 100_000)


@pytest.mark.parametrize("layout", ["v2-systemd", "v1-real"])
def test_on_a_paused_node_only_the_pod_that_is_resized_steps_aside(make_rig, layout):
    rig = make_rig({"web": HOT, "other": HOT}, layout=layout, nodeslo=AUTO)
    rig.tick(3)
    rig.edit(node=PAUSED).tick()

    writes = rig.edit(pods=resized(1, actuated=2)).tick()

    assert {str(write.owner) for write in writes} == {"default/web", "default/web/app"}
    assert [(rig[each, "quota"], rig[each, "burst"]) for each in ("web", "web/app")] == [(200_000, 100_000)] * 2
    rig["web/app", "quota"] = rig["web", "quota"] = 100_000  # the kubelet's writes, which a real kernel must accept
    done = {"web": {"containers": {"app": {"enacted": {"limits": {"cpu": 1, "memory": "2Gi"}}}}}}
    assert rig.edit(pods=done, nodeslo=None).tick(5) + rig.pipeline.withdraw() == []
    rig.restore()
    assert rig.changed() == {("web", "quota"): "100000", ("web/app", "quota"): "100000"}


def test_a_paused_pods_burst_is_not_raised_for_a_resize(make_rig):
    rig = paused_while_raised(make_rig)
    rig["web/app", "quota"] = 400_000

    rig.edit(pods=resized(4, actuated=2)).tick()

    assert (rig["web/app", "quota"], rig["web/app", "burst"]) == (400_000, 200_000)


def test_an_edit_on_a_paused_pod_stays_where_its_limit_needed_no_write(make_rig):
    rig = make_rig({"job": {"containers": {"main": {"limits": {"cpu": "500m", "batch-cpu": 500}}}}})
    rig.tick()
    rig.edit(pods={"job": PAUSED}).tick()
    rig["job/main", "quota"] = 400_000

    assert rig.tick(5) + rig.start().tick() == []


def test_a_gap_in_the_status_keeps_limits_and_withdraws_what_loosens(make_rig):
    rig = make_rig({"job": JOB, "web": HOT}, nodeslo=AUTO)
    rig.tick(3)
    limits = {key: value for key, value in rig.changed().items() if key[0].startswith("job")}

    without_container_ids(rig).tick(5)

    assert rig.changed() == limits
    assert rig["job/main", "quota"] == 50_000


@pytest.mark.parametrize("gone", [None, {"phase": "Failed"}], ids=["deleted", "ended"])
def test_on_v1_a_pod_keeps_its_limits_while_processes_run_that_the_agent_cannot_see(make_rig, gone):
    rig = make_rig({"job": JOB}, layout="v1-cgroupfs")
    rig.tick()
    count = rig.node.file("job", "pids/pids.current", None)
    put(count, 2)

    assert rig.edit(pods={"job": gone}).tick(5) == []

    put(count, 0)
    rig.tick(4)
    assert rig.changed() == {}


@pytest.mark.parametrize("restart", [False, True], ids=["running", "after a restart"])
def test_an_unreadable_container_cgroup_spoils_only_its_pod(make_rig, monkeypatch, restart):
    rig = make_rig({"job": JOB, "other": JOB, "web": WEB})
    rig.tick()
    rig["other/main", "quota"] = "max"

    with monkeypatch.context() as patch:
        forbid(patch, rig.node.file("job/main", None, "x").parent)
        [write] = (rig.start() if restart else rig).edit().tick(12)

    assert str(write.owner) == "default/other/main"
    [notice] = rig.status.notices
    assert "Pod default/job: its containers cannot be listed" in str(notice)
    assert (rig.tick(30), rig.warnings) == ([], "")


def test_a_paused_pods_upsize_to_an_earlier_size_is_not_taken_for_a_raise_of_ours(make_rig):
    def sized(cpu, actuated):
        limits = {"batch-cpu": 1000}
        main = {"limits": limits | {"cpu": cpu}, "enacted": {"limits": limits | {"cpu": actuated}}}
        return {"job": {"containers": {"main": main}, **PAUSED}}

    rig = make_rig(sized(2, actuated=2), layout="v1-cgroupfs")
    rig.tick(2)
    rig["job/main", "quota"] = rig["job", "quota"] = 50_000
    rig.edit(pods=sized(0.5, actuated=0.5)).tick()
    rig["job", "quota"] = 200_000

    assert rig.edit(pods=sized(2, actuated=0.5)).tick() == []


@pytest.mark.parametrize("cut", [lambda text: text.partition("    resources:")[0], lambda _: "\n", lambda _: ""])
def test_a_manifest_that_is_cut_short_frees_no_batch_pod_after_a_restart(make_rig, cut):
    rig = make_rig({"job": JOB})
    rig.tick()
    limited, folder = rig.changed(), rig.node.root / "manifests"
    *others, pod = yaml.safe_load_all((folder / "node.yaml").read_text())
    (folder / "node.yaml").write_text(yaml.safe_dump_all(others))
    (folder / "pod.yaml").write_text(cut(yaml.safe_dump(pod)))

    rig.load(folder)
    rig.start().tick(5)

    assert rig.changed() == limited != {}
