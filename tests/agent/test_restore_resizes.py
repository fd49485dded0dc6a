"""`restore` after a crash, when the kubelet has since resized a pod to the very value that the agent held."""

import pytest

from koordlet.agent import oneshot
from koordlet.agent.wiring import Config
from tests.conformance.node import NODE_NAME
from tests.support.resizing import NORMALIZED, rewritten
from tests.support.rig import AUTO, GIB, HOT, PROTECT, WEB, resized

MIXED = {"containers": {"app": {"limits": {"cpu": 2, "memory": "4Gi", "batch-cpu": 500, "batch-memory": "2Gi"}}}}


def restore(rig, manifests):
    rig.kill()
    return oneshot.restore(Config(rig.roots, rig.state_dir, NODE_NAME, manifests))


@pytest.mark.parametrize("layout", ["v2-systemd", "v1-cgroupfs"])
@pytest.mark.parametrize(
    ("pod", "options", "knob", "held", "size"),
    [
        (WEB, NORMALIZED, "quota", 100_000, {"limits": {"cpu": 1}}),
        (HOT, {"nodeslo": AUTO}, "quota", 600_000, {"limits": {"cpu": 6}}),
        (MIXED, {}, "memory.max", 2 * GIB, {"limits": {"memory": "2Gi"}}),
        (MIXED, {}, "quota", 50_000, {"limits": {"cpu": "500m"}}),
    ],
    ids=["normalized", "raised", "batch memory", "batch CPU"],
)
def test_the_new_size_stays(make_rig, layout, pod, options, knob, held, size):
    rig = make_rig({"web": pod}, layout=layout, **options)
    rig.tick(12)
    assert rig["web/app", knob] == held

    rig["web/app", knob] = rig["web", knob] = held  # the kubelet's writes
    rig.edit(pods={"web": {"containers": {"app": size}}})
    _, complete = restore(rig, rig.node.root / "manifests")

    assert (complete, rig["web", knob], rig["web/app", knob]) == (True, held, held)


def test_so_does_the_kubelets_new_memory_min(make_rig):
    rig = make_rig({"web": WEB}, nodeslo=PROTECT)
    rig["web", "memory.min"] = rig["web/app", "memory.min"] = GIB
    rig.tick()

    rig.edit(pods={"web": {"containers": {"app": {"requests": {"memory": "512Mi"}}}}})
    restore(rig, rig.node.root / "manifests")

    assert (rig["web", "memory.min"], rig["web/app", "memory.min"]) == (GIB // 2, GIB // 2)


@pytest.mark.parametrize(("condition", "quota_us"), [("PodResizeInProgress", 100_000), ("PodResizePending", 200_000)])
def test_a_resize_that_the_status_is_yet_to_show_counts_if_it_is_accepted(make_rig, condition, quota_us):
    rig = make_rig({"web": WEB}, **NORMALIZED)
    rig.tick()

    rig.edit(pods=resized(1, actuated=2))
    restore(rig, rewritten(rig, lambda pod: pod["status"].update(conditions=[{"type": condition}])))

    assert (rig["web", "quota"], rig["web/app", "quota"]) == (quota_us, quota_us)


def test_where_the_pods_cannot_be_read_the_journal_is_undone_all_the_same(make_rig):
    rig = make_rig({"web": WEB}, **NORMALIZED)
    rig.tick()

    status, complete = restore(rig, rig.node.root / "nowhere")

    assert (complete, rig.changed()) == (True, {})
    assert "the pods cannot be read" in status.notices[0].message
