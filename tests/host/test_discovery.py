import os
import shutil

import pytest

from koordlet.api.nodeslo import CgroupPath, HostApplication
from koordlet.host.kernel import HostError
from koordlet.model.applications import cgroup_of
from koordlet.model.snapshot import Tiers
from tests.conformance.node import uid_of
from tests.support.rig import BURST, JOB, WEB


def mirror_of(digest):
    return {"annotations": {f"kubernetes.io/config.{key}": digest for key in ("hash", "mirror")}}


@pytest.mark.parametrize("cgroup", ["v1", "v2"])
@pytest.mark.parametrize("driver", ["systemd", "cgroupfs"])
@pytest.mark.parametrize("runtime", ["containerd", "cri-o", "docker"])
@pytest.mark.parametrize("cgroup_root", [[], ["kubelet"], ["a", "b"]], ids=["plain", "under a root", "under two"])
def test_every_kind_of_node_is_discovered(make_rig, cgroup, driver, runtime, cgroup_root):
    guaranteed = {"containers": {"app": {"limits": {"cpu": 1, "memory": "1Gi"}}}}
    pods = {"job": JOB, "web": WEB, "db": guaranteed, "etcd": WEB | {"static": True}}
    rig = make_rig(pods, host={"cgroup": cgroup, "driver": driver, "runtime": runtime, "cgroup_root": cgroup_root})

    rig.tick()

    for view in rig.status.snapshot.pods:
        name, [container] = view.pod.metadata.name, view.containers
        assert view.cgroup == rig.node.dirs[name]
        assert container.cgroups == (rig.node.dirs[f"{name}/{container.name}"],)
        assert view.sandboxes == (rig.node.dirs[f"{name}/@sandbox"],)
    assert len(rig.status.snapshot.pods) == 4


def test_the_leftover_root_of_another_driver_is_passed_over(make_rig):
    rig = make_rig({"job": JOB})
    (rig.roots.cgroup / "kubepods/besteffort/pod-long-gone").mkdir(parents=True)

    rig.tick()

    assert rig["job", "quota"] == 50_000


def test_a_tree_without_pods_says_what_to_check(make_rig):
    rig = make_rig({})
    shutil.rmtree(rig.roots.cgroup / "kubepods.slice")

    with pytest.raises(HostError, match="no kubepods cgroup"):
        rig.tick()


@pytest.mark.parametrize("digest", [uid_of("web"), "../..", "", "/"], ids=["a neighbour's UID", "up", "empty", "root"])
def test_a_mirror_annotation_leads_into_no_other_cgroup(make_rig, digest):
    rig = make_rig({"web": WEB})

    assert rig.edit(pods={"thief": JOB | mirror_of(digest)}).tick() == []


def test_containers_outside_their_pod_are_named_once_and_not_counted_as_idle(make_rig):
    rig = make_rig({"web": WEB, "api": WEB}, config={"colocation-config": {"enable": True}}, host={"cpus": 10})
    for target in ("web/app", "api/app"):
        shutil.rmtree(rig.roots.cgroup / rig.node.dirs[target])

    rig.tick(2)

    assert [notice.reason for notice in rig.status.notices] == ["ContainersNotFound"]
    assert rig.status.offer.amounts["kubernetes.io/batch-cpu"] == 6000 - 2 * 2000


def test_a_container_that_has_just_exited_earns_no_warning(make_rig):
    rig = make_rig({"job": JOB})
    rig.tick()
    shutil.rmtree(rig.roots.cgroup / rig.node.dirs["job/main"])

    rig.edit().tick(5)

    assert rig.warnings == ""


def test_a_cgroup_that_appears_after_its_pod_is_found_without_a_change_of_the_pod(make_rig):
    rig = make_rig({"job": JOB})
    folder, aside = rig.roots.cgroup / rig.node.dirs["job"], rig.roots.cgroup.parent / "aside"
    folder.rename(aside)
    assert rig.tick(2) == []

    aside.rename(folder)
    rig.tick()

    assert (rig["job", "quota"], rig["job/main", "quota"]) == (50_000, 50_000)


def test_a_departed_pod_leaves_no_descriptor_history_or_journal_entry(make_rig):
    def kept_open():
        links = (os.path.realpath(entry.path) for entry in os.scandir("/proc/self/fd"))
        return [link for link in links if rig.node.dirs["web"] in link]

    rig = make_rig({"web": WEB, "job": JOB}, nodeslo=BURST, config={"colocation-config": {"enable": True}})
    rig.tick(3)
    assert kept_open()
    shutil.rmtree(rig.roots.cgroup / rig.node.dirs["web"])

    rig.edit(pods={"web": {"phase": "Succeeded"}}).tick()

    assert kept_open() == []
    assert rig.status.snapshot.usage.pods.keys() == {rig.node.dirs["job"]}
    assert {entry.scope for entry in rig.pipeline._journal} == {rig.node.dirs["job"]}


@pytest.mark.parametrize(
    ("application", "cgroup"),
    [
        (HostApplication("nginx", qos="LS"), "host-latency-sensitive/nginx"),
        (HostApplication("yarn", qos="BE"), "host-best-effort/yarn"),
        (HostApplication("plain"), "plain"),
        (HostApplication("a", cgroup_path=CgroupPath("KubepodsBesteffort", "x/", "y/")), "k/be/x/y"),
        (HostApplication("a", cgroup_path=CgroupPath("Kubepods", "../..", "../etc")), "k/etc"),
    ],
)
def test_a_host_applications_cgroup(application, cgroup):
    assert cgroup_of(application, Tiers("k", "k/bu", "k/be")) == cgroup


@pytest.mark.parametrize(
    ("text", "release"),
    [(b"5.15.0-1051-aws\n", (5, 15)), (b"unknown", ()), (b"1" * 5000, (111_111_111,) * 2), (b"6.1-\x87", (6, 1))],
    ids=["plain", "no number", "more digits than Python converts", "not UTF-8"],
)
def test_any_kernel_release_is_read(make_rig, text, release):
    rig = make_rig({})
    (rig.roots.proc / "sys/kernel/osrelease").write_bytes(text)

    rig.tick()

    assert rig.status.snapshot.kernel.release == release
