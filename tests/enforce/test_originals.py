"""The original of a file, through births, resizes and journals that are not as we left them."""

import json

import pytest
import yaml

from tests.support.rig import AUTO, BURST, GIB, HOT, JOB, PROTECT, WEB, resized


@pytest.mark.parametrize("reported", [True, False], ids=["its status has resources", "its status has none"])
@pytest.mark.parametrize("wanted", [1, 100])
def test_a_crash_in_a_resize_that_is_never_granted_leaves_the_original(make_rig, wanted, reported):
    rig = make_rig({"web": HOT}, nodeslo=AUTO, layout="v1-cgroupfs")
    rig.tick(3)
    rig.edit(pods=resized(wanted, actuated=2)).tick()
    del rig.node.use["web/app"]
    rig.node.file("web/app", "cpu/x", None).parent.rename(rig.node.root / "gone")
    rig.edit()
    if not reported:
        rig.load(without_reported_resources(rig))

    rig.tick(2)

    assert rig["web", "quota"] == 200_000
    assert rig.status.snapshot.pods[0].resizing == reported
    rig.restore()
    assert rig["web", "quota"] == 200_000


def without_reported_resources(rig):
    manifest = rig.node.root / "manifests/node.yaml"
    *others, pod = yaml.safe_load_all(manifest.read_text())
    del pod["status"]["containerStatuses"][0]["resources"]
    manifest.write_text(yaml.safe_dump_all([*others, pod]))
    return manifest.parent


def test_memory_qos_waits_for_a_resize_to_be_granted(make_rig):
    qos = {"enable": True, "minLimitPercent": 50, "throttlingPercent": 80}
    rig = make_rig({"web": WEB}, nodeslo={"resourceQOSStrategy": {"lsClass": {"memoryQOS": qos}}})
    assert rig.tick()

    for request, limit in (("64Mi", "128Mi"), ("20Gi", "30Gi")):
        wanted = {"requests": {"memory": request}, "limits": {"memory": limit}, "enacted": WEB["containers"]["app"]}
        assert rig.edit(pods={"web": {"containers": {"app": wanted}}}).tick() == []


@pytest.mark.parametrize(("before", "after"), [(GIB, GIB // 2), (0, 0)], ids=["the kubelet sets it", "it does not"])
def test_a_resize_moves_the_original_of_memory_min(make_rig, before, after):
    rig = make_rig({"web": WEB}, nodeslo=PROTECT)
    rig["web", "memory.min"] = rig["web/app", "memory.min"] = before
    rig.tick()

    # The new request is the very value that we hold.
    rig.edit(pods={"web": {"containers": {"app": {"requests": {"memory": "512Mi"}}}}}).tick()
    rig.restore()

    assert (rig["web", "memory.min"], rig["web/app", "memory.min"]) == (after, after)


def test_a_limit_that_we_wrote_just_before_the_kubelet_did_is_the_kubelets(make_rig):
    rig = make_rig({"job": {"containers": {"main": {"limits": {"memory": "2Gi", "batch-memory": "2Gi"}}}}})
    rig["job", "memory.max"] = "max"
    rig.tick()

    _, complete = rig.restore()

    assert (complete, rig["job", "memory.max"]) == (True, 2 * GIB)


def test_an_earlier_burst_goes_back_as_far_as_it_fits(make_rig):
    rig = make_rig({"web": WEB}, nodeslo=BURST)
    rig["web/app", "burst"] = 150_000
    rig.tick()
    rig.edit(pods=resized(1, actuated=2)).tick()
    rig["web/app", "quota"] = rig["web", "quota"] = 100_000
    rig.edit(pods=resized(1, actuated=1)).tick()

    _, complete = rig.restore()

    assert (complete, rig["web/app", "burst"]) == (True, 100_000)


def test_a_pod_that_has_just_changed_is_compared_at_every_tick(make_rig):
    rig = make_rig({"job": JOB})
    rig.tick(2)
    repairs = []
    for _ in range(8):
        rig["job/main", "quota"] = "max"
        repairs.append(len(rig.tick()))
        rig.tick()

    assert repairs[:4] == [1, 1, 1, 1]
    assert 0 in repairs[4:], "later, only the sweep looks"


def test_an_unknown_knob_is_named_and_kept_and_holds_up_no_other(make_rig):
    rig = make_rig({"job": JOB})
    rig.tick()
    journal = rig.state_dir / "journal.jsonl"
    text = journal.read_text()
    journal.write_text(text + json.dumps(json.loads(text.splitlines()[-1]) | {"knob": "io.later"}) + "\n")
    rig["job", "quota"] = "max"

    rig.start().tick()
    assert rig["job", "quota"] == 50_000
    assert "io.later" in rig.warnings

    _, complete = rig.restore()
    assert (complete, rig.changed()) == (False, {})
    assert "io.later" in journal.read_text()


def test_restore_with_a_mistyped_folder_says_so_and_creates_nothing(make_rig):
    rig = make_rig({"job": JOB})
    rig.state_dir /= "typo"

    status, complete = rig.restore()

    assert (complete, rig.state_dir.exists()) == (True, False)
    assert f"no journal at {rig.state_dir}" in status.notices[0].message
