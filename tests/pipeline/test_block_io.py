"""BlkIOReconcile through the pipeline, on a model of the kernel's per-disk files."""

import pytest
from msgspec.structs import replace

from cgroups.files import write_file
from tests.conformance.node import put
from tests.support.fake_disks import FakeDisks, add_device
from tests.support.rig import JOB, PAUSED, WEB

ANNOTATION = "koordinator.sh/blkioQOS"
PROXY = {"proxy": {"containers": {"main": {}}}}
TIER, WRITES = "@besteffort", "blkio.throttle.write_bps_device"


def block(name="/dev/sda", kind="device", **config):
    return {"type": kind, "name": name, "ioCfg": config}


def classes(**blocks):
    return {"resourceQOSStrategy": {key: {"blkioQOS": {"enable": True, "blocks": b}} for key, b in blocks.items()}}


def asking(*blocks, pod="job"):
    return {pod: {"annotations": {ANNOTATION: {"blocks": list(blocks)}}}}


def io_max(disk="8:0", **limits):
    return " ".join((disk, *(f"{key}={limits.get(key, 'max')}" for key in ("rbps", "wbps", "riops", "wiops"))))


@pytest.fixture
def make_node(make_rig, monkeypatch):
    def make(layout="v2-systemd", more=(), **objects):
        pods = {"job": JOB, "web": WEB, "plain": {"qos": "BE", "containers": {"main": {}}}, **dict(more)}
        rig = make_rig(pods, layout=layout, gates=["BlkIOReconcile"], **objects)
        return rig, FakeDisks(rig, monkeypatch)

    return make


def test_a_volume_groups_disks_get_limits_and_weights_under_the_cost_controller(make_node):
    limits = block("data", "volumegroup", readIOPS=1024, writeBPS=1048576, ioWeightPercent=40)
    costs = block("data", "volumegroup", readLatency=1000, readLatencyPercent=90, writeLatencyPercent=0)
    rig, disks = make_node(nodeslo=classes(beClass=[limits], cgroupRoot=[costs]))
    add_device(rig.roots.sys, "dm-0", "253:0", on=["sda/sda1", "sdb"], mapped="data-one")

    rig.tick()

    both = ("8:0", "8:16")
    assert disks[TIER, "io.max"] == "\n".join(io_max(disk, wbps=1048576, riops=1024) for disk in both)
    assert disks[TIER, "io.weight"] == "default 100\n8:0 40\n8:16 40"
    assert "8:16 enable=1 ctrl=user rpct=90.00 rlat=1000 wpct=0.00 wlat=3000 " in disks["", "io.cost.qos"]
    assert (disks["job", "io.max"], disks["", "io.cost.model"], rig.warnings, rig.tick(9)) == ("", "", "", [])
    assert rig.restore()[1]
    assert (disks[TIER, "io.max"], disks[TIER, "io.weight"]) == ("", "default 100")
    assert disks["", "io.cost.qos"].count("enable=0 ctrl=auto") == 2


def test_a_service_in_the_tier_is_spared_and_on_v2_the_batch_pods_share_the_limit(make_node):
    rig, disks = make_node(more=PROXY, nodeslo=classes(beClass=[block(writeBPS=100)]))

    rig.tick()

    assert [disks[each, "io.max"] for each in (TIER, "proxy", "job", "plain")] == ["", "", *[io_max(wbps=50)] * 2]


def test_on_v1_it_is_spared_too(make_node):
    rig, disks = make_node("v1-cgroupfs", more=PROXY, nodeslo=classes(beClass=[block(writeBPS=100)]))

    rig.tick()

    assert (disks["proxy/main", WRITES], disks["job/main", WRITES]) == ("", "8:0 100")


def test_a_weight_without_the_cost_controller_is_explained_and_the_limit_applies(make_node):
    rig, disks = make_node(nodeslo=classes(beClass=[block(ioWeightPercent=40, readBPS=9)]))

    rig.tick()

    assert "refuses io.weight of kubepods-besteffort.slice" in rig.warnings
    assert ("cgroupRoot.blkioQOS" in rig.warnings, disks[TIER, "io.max"]) == (True, io_max(rbps=9))


@pytest.mark.parametrize("ticks", [0, 5], ids=["just before the undo", "while we run"])
def test_somebody_elses_keys_and_disks_stay_and_ours_go(make_node, ticks):
    rig, disks = make_node(nodeslo=classes(beClass=[block(writeBPS=100, readBPS=200)]))
    path = str(disks.path(TIER, "io.max"))
    write_file(path, "8:0 wiops=30 wbps=900")
    write_file(path, "8:16 rbps=5")
    rig.tick()
    write_file(path, "8:0 riops=50")

    assert rig.tick(ticks) == []
    rig.restore()

    assert disks[TIER, "io.max"].splitlines() == [io_max(wbps=900, riops=50, wiops=30), io_max("8:16", rbps=5)]


def test_a_key_that_is_no_longer_asked_for_goes_back(make_node):
    rig, disks = make_node(nodeslo=classes(beClass=[block(writeBPS=100, readBPS=200)]))
    rig.tick()

    rig.edit(nodeslo=classes(beClass=[block(readBPS=300)])).tick()

    assert disks[TIER, "io.max"] == io_max(rbps=300)


@pytest.mark.parametrize(
    ("blocks", "line"),
    [
        pytest.param([block("/dev/sda1", writeBPS=9)], io_max(wbps=9), id="a partition stands for its disk"),
        pytest.param([block(writeIOPS=1)], io_max(wiops=2), id="the least that the kernel takes"),
        pytest.param([block(writeIOPS=2**32, readIOPS=0)], "", id="no limit"),
        pytest.param([block(writeBPS=5), block(writeBPS=9, readBPS=7)], io_max(wbps=5, rbps=7), id="the lowest wins"),
    ],
)
def test_a_pods_annotation_limits_its_cgroup(make_node, blocks, line):
    rig, disks = make_node()

    rig.edit(pods=asking(*blocks, pod="web")).tick()

    assert (disks["web", "io.max"], disks["web/app", "io.max"], rig.warnings, rig.tick(5)) == (line, "", "", [])


def test_a_volume_is_found_through_its_container_and_the_limit_waits_for_one(make_node):
    rig, disks = make_node()
    rig.edit(pods=asking(block("data", "podvolume", writeBPS=9), block(readBPS=7)))
    manifest = rig.node.root / "manifests/node.yaml"
    mounted = manifest.read_text().replace("image: example", "volumeMounts: [{name: data, mountPath: /data}]")
    put(rig.node.file("job/main", None, "cgroup.procs"), 11)
    put(rig.roots.proc / "11/mountinfo", "90 80 8:16 / /data rw - ext4 /dev/sdb rw")
    for text, lines in (
        (mounted.replace("containerID", "former"), [io_max(rbps=7)]),
        (mounted, [io_max(rbps=7), io_max("8:16", wbps=9)]),
    ):
        manifest.write_text(text)
        rig.load(manifest.parent)
        rig.tick()
        assert disks["job", "io.max"].splitlines() == lines
        assert "blkioQOS" not in rig.warnings


@pytest.mark.parametrize(("own", "in_force"), [(10**9, 100), (50, 50)])
@pytest.mark.parametrize("paused", [False, True])
def test_on_v1_no_annotation_lifts_the_tiers_limit_from_a_container(make_node, own, in_force, paused):
    rig, disks = make_node("v1-cgroupfs", nodeslo=classes(beClass=[block(writeBPS=100)]))

    rig.edit(pods=asking(block(writeBPS=own))).edit(pods={"job": PAUSED if paused else {}}).tick()

    assert disks["job/main", WRITES] == f"8:0 {in_force}"
    assert (disks[TIER, WRITES], disks["plain/main", WRITES], disks["web/app", WRITES]) == ("8:0 100", "8:0 100", "")


def test_a_paused_pod_keeps_its_limit_and_an_edit(make_node):
    rig, disks = make_node()
    rig.edit(pods=asking(block(writeBPS=9, readBPS=9))).tick()
    rig.edit(pods={"job": PAUSED})
    write_file(str(disks.path("job", "io.max")), "8:0 wbps=500")

    assert rig.tick(5) + rig.edit(pods=asking()).tick() == []
    assert (rig.restore()[1], disks["job", "io.max"]) == (True, io_max(wbps=500))


def test_a_limit_stays_while_its_pod_may_be_unreadable(make_node):
    rig, disks = make_node()
    rig.edit(pods=asking(block(writeBPS=9))).tick()
    manifest = rig.node.root / "manifests/node.yaml"
    manifest.write_text(manifest.read_text().replace("batch-cpu: '500'", "batch-cpu: many"))
    rig.load(manifest.parent)

    rig.start().tick(5)

    assert (rig.status.snapshot.complete, disks["job", "io.max"]) == (False, io_max(wbps=9))


@pytest.mark.parametrize(
    ("nodeslo", "said"),
    [
        (classes(beClass=[block("/dev/sdz", readBPS=9)]), "'/dev/sdz': the node has no such device"),
        (classes(beClass=[block("vg", "volumegroup", readBPS=9)]), "no active volume of such a group"),
        (classes(beClass=[block("data", "podvolume", readBPS=9)]), "in a pod's annotation, podvolume"),
        (classes(beClass=[block(readLatency=9)]), "only in cgroupRoot"),
        (classes(cgroupRoot=[block(readLatency=2**32)]), "a latency is outside"),
        (classes(cgroupRoot=[block(writeLatency=-1)]), "a latency is outside"),
        (classes(lsClass=[block(readBPS=9)]), "lsClass.blkioQOS has no effect"),
    ],
)
def test_a_block_that_cannot_be_honoured_is_named_and_spoils_only_itself(make_node, nodeslo, said):
    rig, _ = make_node(nodeslo=nodeslo)

    [write] = rig.edit(pods=asking(block(writeBPS=9))).tick()

    assert (str(write.owner), [said in notice.message for notice in rig.status.notices]) == ("default/job", [True])


def test_a_limit_on_the_root_is_named(make_node):
    rig, _ = make_node(nodeslo=classes(cgroupRoot=[block(readBPS=9)]))

    assert [write.file for write in rig.tick()] == ["io.cost.qos"]
    assert "limits and weights have no effect in cgroupRoot" in rig.warnings


def test_v1_without_the_controller_or_the_cost_files_says_so(make_rig):
    rig = make_rig({}, layout="v1-cgroupfs", gates=["BlkIOReconcile"])
    add_device(rig.roots.sys, "sda", "8:0")

    rig.edit(nodeslo=classes(beClass=[block(readBPS=9, ioWeightPercent=9)], cgroupRoot=[block()])).tick()

    lacking = {notice.message.rpartition("/")[2] for notice in rig.status.notices}
    assert lacking == {"blkio.cost.qos", "blkio.cost.weight", "blkio.throttle.read_bps_device"}


@pytest.mark.parametrize(
    ("pods", "said"),
    [
        (asking(block("../../sda", readBPS=9)), "no such device"),
        (asking(block("8:0 rbps=2\n\x1b[2J" + "x" * 9000, "\x1b\n", readBPS=9)), "the type must be"),
        (asking(block("\0", "podvolume", readBPS=9)), "no running container mounts"),
        (asking(*[block(readBPS=9)] * 17), "is broken"),
        (asking(block(readBPS=-1)), "is broken"),
        (asking(block(readBPS=2**64)), "is broken"),
        (asking(block(readBPS="9 wbps=2")), "is broken"),
        (asking(block(ioWeightPercent=10000)), "is broken"),
        (asking(block(readBPS=9), pod="proxy"), "no QoS label"),
        ({"job": {"annotations": {ANNOTATION: "[" * 9000}}}, "is broken"),
    ],
)
def test_a_bad_annotation_gets_one_short_warning_and_no_write(make_node, pods, said):
    rig, _ = make_node(more=PROXY)

    assert rig.edit(pods=pods).tick() == []

    [notice] = rig.status.notices
    assert (said in notice.message, notice.message.isprintable(), notice.subject.kind) == (True, True, "Pod")
    assert len(notice.message) < 300


def test_a_restore_in_another_cgroup_tree_fails_and_keeps_the_originals(make_node):
    rig, disks = make_node(nodeslo=classes(beClass=[block(readBPS=9)], cgroupRoot=[block()]))
    rig.tick()
    right = rig.roots
    rig.roots = replace(right, cgroup=rig.node.file("web/app", None, "x").parent)  # as a container sees its own

    status, complete = rig.restore()

    assert (complete, ["--cgroup-root-dir" in notice.message for notice in status.notices]) == (False, [True, True])
    rig.roots = right
    assert (rig.restore()[1], disks[TIER, "io.max"], "enable=0" in disks["", "io.cost.qos"]) == (True, "", True)


def test_a_review_shows_a_disks_line_once(make_node):
    rig, _ = make_node(nodeslo=classes(beClass=[block(readBPS=9, writeBPS=7)]))
    rig.tick()

    [review] = rig.pipeline.review(None)

    assert (f"8:0 {review.original}", f"8:0 {review.wanted}") == (io_max(), io_max(rbps=9, wbps=7))
    assert (review.file, review.present) == ("io.max 8:0", review.wanted)
