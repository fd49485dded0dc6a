"""From devices, volume groups and pods' volumes to whole disks, on a made-up /sys and /proc."""

import pytest
from msgspec.structs import replace

from cgroups.errors import UnreadableError
from koordlet.host.collectors.disks import find_disks
from koordlet.host.kernel import Host
from koordlet.testing import container, pod
from tests.conformance.node import put
from tests.support.builders import snapshot, view
from tests.support.fake_disks import add_device
from tests.support.rig import JOB

ASKS = {"koordinator.sh/blkioQOS": {"blocks": [{"type": "podvolume", "name": "data"}]}}


@pytest.fixture
def rig(make_rig):
    rig = make_rig({"job": JOB})
    for path, number in (("sda", "8:0"), ("sda/sda1", "8:1"), ("sdb", "8:16"), ("sdc", "8:32")):
        add_device(rig.roots.sys, path, number)
    add_device(rig.roots.sys, "md0", "9:0", on=["sda/sda1", "sdb"])
    add_device(rig.roots.sys, "dm-0", "253:0", on=["md0"], mapped="my--vg-my--lv")
    add_device(rig.roots.sys, "dm-1", "253:1", on=["sdc"], mapped="my--vg-other")
    add_device(rig.roots.sys, "dm-2", "253:2", on=["sdc"], mapped="crypt")
    return rig


def test_stacked_devices_resolve_to_the_disks_at_the_bottom(rig):
    (rig.roots.sys / "class/block/nvme0c0n1").mkdir()  # a hidden path to a disk has no number

    disks = find_disks(Host(rig.roots), snapshot())

    assert disks.devices["/dev/sda1"] == disks.devices["/dev/sda"] == ("8:0",)
    assert set(disks.devices["/dev/mapper/my--vg-my--lv"]) == set(disks.devices["/dev/md0"]) == {"8:0", "8:16"}
    assert {name: set(found) for name, found in disks.volume_groups.items()} == {"my-vg": {"8:0", "8:16", "8:32"}}
    assert "/dev/nvme0c0n1" not in disks.devices


@pytest.mark.parametrize(
    ("mount_path", "mounts", "found"),
    [
        pytest.param("/data", ["8:1 / /data"], ("8:0",), id="a partition"),
        pytest.param("data//x/../", ["253:1 /sub /data"], ("8:32",), id="an untidy path"),
        pytest.param("/my data", [r"8:16 / /my\040data"], ("8:16",), id="a space"),
        pytest.param("/data", ["8:1 / /data", "8:16 / /data"], ("8:16",), id="the mount on top"),
        pytest.param("/data", ["0:52 / /data"], None, id="tmpfs or NFS"),
        pytest.param("/data", ["8:1 / /data/x"], None, id="not mounted"),
        pytest.param("/data", None, None, id="the process has ended"),
    ],
)
def test_a_volume_is_where_its_container_has_it_mounted(rig, mount_path, mounts, found):
    job = view(
        pod("job", container() | {"volumeMounts": [{"name": "data", "mountPath": mount_path}]}, annotations=ASKS)
    )
    job = replace(job, containers=(replace(job.containers[0], cgroups=(rig.node.dirs["job/main"],)),))
    put(rig.node.file("job/main", None, "cgroup.procs"), "0\n11")
    if mounts:
        put(rig.roots.proc / "11/mountinfo", "\n".join(f"90 80 {each} rw - ext4 /dev/x rw" for each in mounts))

    assert find_disks(Host(rig.roots), snapshot(job)).volumes.get((job.cgroup, "data")) == found


def test_what_is_no_device_number_never_reaches_a_file(rig):
    put(rig.roots.sys / "devices/block/sdb/dev", "8 :16\0")

    with pytest.raises(UnreadableError, match="sdb/dev holds no device number"):
        find_disks(Host(rig.roots), snapshot())
