"""Whatever a pod's author writes, the agent goes on, stays in that pod's cgroups, and says nothing in their words."""

import io
import json
import mmap
import os
import random

import pytest
from msgspec.structs import replace
from rich.console import Console

from cgroups.cpulist import parse_cpu_list
from koordlet.api import names
from koordlet.api.errors import InputError
from koordlet.api.objects import Pod, decode_json
from koordlet.telemetry.report import report
from koordlet.telemetry.tables import print_status
from tests.conformance.objects import cgroup_uid, uid_of
from tests.fuzz import odd_pod, samples
from tests.fuzz.busy_node import PODS
from tests.fuzz.witness import Telemetry, parse_metrics, recording_writes

VERSIONS = int(os.environ.get("KOORDLET_FUZZ_PODS", "40"))
_LIMITED = {"requests": {"memory": "1Gi"}, "limits": {"cpu": 1, "memory": "2Gi"}}
ODD = {"containers": dict.fromkeys(odd_pod.CONTAINERS, _LIMITED)}
STATIC = {"static": True, "containers": {"main": _LIMITED}}
# With no counter moving, suppression and the guard would only write for want of samples.
QUIET = {"resourceQOSStrategy": samples.NODESLO["resourceQOSStrategy"], "cpuBurstStrategy": {"policy": "auto"}}
LOG_KEYS = {"time", "level", "msg", "reason", "owner", "from", "to", "policy", "path", "resource", "amount"}


@pytest.fixture
def crowded(make_node):
    def make(layout="v2-systemd"):
        colocation = {"colocation-config": samples.CONFIG["colocation-config"]}
        rig = make_node(PODS | {"etcd": STATIC, odd_pod.NAME: ODD}, layout=layout, nodeslo=QUIET, config=colocation)
        others = tuple(pod for pod in rig.state.pods if pod.metadata.name != odd_pod.NAME)
        rig.state = replace(rig.state, pods=others)
        for _ in range(3):
            rig.step()
        return rig, others

    return make


def check_paths(rig, paths):
    """Beyond its own, a pod moves only sums on the tiers, and the others' CPUs. `check_neighbours` bounds those."""
    root, own = str(rig.node.root), rig.node.dirs[odd_pod.NAME]
    tiers = tuple(f"/{rig.node.dirs[tier]}" for tier in ("@root", "@burstable"))
    for path in paths:
        assert path.startswith(f"{root}/")
        folder, name = os.path.split(path)
        its_own = f"/{own}/" in path or f"{path}/".startswith(f"{root}/sys/fs/resctrl/koordlet-{uid_of(odd_pod.NAME)}/")
        joins_a_class = name == "tasks" and os.path.dirname(folder) == f"{root}/sys/fs/resctrl"
        shared = name == "cpuset.cpus" or (name in ("memory.min", "memory.low") and folder.endswith(tiers))
        assert its_own or joins_a_class or shared or path.startswith(str(rig.state_dir)), path


def check_neighbours(rig, before, version):
    for (target, knob), text in rig.node.read().items():
        if target.startswith((odd_pod.NAME, "resctrl/koordlet-")):
            assert not text.isdigit() or int(text) < 2**63
        elif knob == "cpuset" and target.startswith("job/"):  # batch work also keeps off the kubelet's CPUs, 0 and 1
            assert not parse_cpu_list(text) & 0b11, target
            assert parse_cpu_list(text).bit_count() >= rig.node.cpus - 2 - version.granted_cpus, target
        elif knob == "cpuset" and text:
            assert parse_cpu_list(text).bit_count() >= rig.node.cpus - version.granted_cpus, target
        elif target.startswith("@") and knob in ("memory.min", "memory.low"):
            risen = int(text) - int(before[target, knob])
            assert 0 <= risen < version.granted_bytes + mmap.PAGESIZE, (target, knob)  # the kernel counts whole pages
        else:
            assert text == before[target, knob], (target, knob)


def check_words(telemetry, status, lines):
    assert len(lines) <= len(status.writes) + len(status.notices) + 4
    for line in lines:
        assert line.keys() <= LOG_KEYS
        assert line["level"] in ("info", "warning")
        assert line["msg"] != "forged"
    assert not any("forged" in labels for labels in parse_metrics(telemetry.scrape()).values())
    assert len(json.loads(json.dumps(report(status), allow_nan=False))["pods"]) == len(status.snapshot.pods)


@pytest.mark.parametrize("layout", ["v2-systemd", "v1-cgroupfs"])
def test_any_version_of_a_pod_concerns_only_itself(crowded, read_log, layout):
    rig, others = crowded(layout)
    before, telemetry, rng = rig.node.read(), Telemetry(rig), random.Random(layout)
    hashes = [uid_of("web"), cgroup_uid("etcd", STATIC), "../pod" + uid_of("web")]
    screen = Console(file=io.StringIO(), force_terminal=True, color_system=None)
    read_log()
    telemetry.take(rig.status, rig.now_s)
    read_log()
    taken, every_path = 0, set()

    for number in range(VERSIONS):
        version, paths = odd_pod.random_version(rng, hashes), set()
        try:
            pod = decode_json(version.json, Pod)
        except InputError:
            assert b"\\ud800" in version.json  # the API server never sends half a character
            continue
        rig.state, taken = replace(rig.state, pods=(pod, *others)), taken + 1
        with recording_writes(paths):
            telemetry.take(rig.step(rng.choice((1, 10))), rig.now_s)

        check_paths(rig, paths)
        if not rig.status.snapshot.pods[0].annotations.paused:  # which keeps what an earlier version was granted
            check_neighbours(rig, before, version)
        check_words(telemetry, rig.status, read_log())
        every_path |= paths
        if number % 20 == 0:
            print_status(screen, rig.status)

    assert taken > VERSIONS * 0.8
    assert {"cpuset.cpus", "journal.jsonl", "audit.log"} <= set(map(os.path.basename, every_path))
    assert screen.file.getvalue().replace("\n", "").isprintable()
    audited = (rig.state_dir / "audit/audit.log").read_bytes().splitlines()
    assert all("forged" not in json.loads(line) for line in audited)


@pytest.mark.parametrize("victim", ["web", "etcd", "etcd without its mirror"])
@pytest.mark.parametrize("true_mirror", [False, True], ids=["false mirror", "another static pod's mirror"])
def test_no_hash_gives_a_pod_anothers_folder(make_node, victim, true_mirror):
    """A mirror is made anew when it is deleted, so being older than it proves nothing."""
    pods = PODS | {"etcd": STATIC, "proxy": STATIC}
    rig = make_node(pods)
    name = victim.split()[0]
    digest = cgroup_uid(name, pods[name])
    marks = {names.STATIC_POD_HASH: digest}
    marks[names.STATIC_POD_MIRROR] = cgroup_uid("proxy", STATIC) if true_mirror else digest  # it cannot be edited
    thief = {
        "metadata": {"name": "thief", "uid": "1", "creationTimestamp": "2020-01-01T00:00:00Z", "annotations": marks},
        "spec": {"containers": [{"name": "main", "resources": {"limits": {names.BATCH_MEMORY: "4096"}}}]},
        "status": {"containerStatuses": [{"name": "main"}]} if true_mirror else {},  # only the kubelet writes it
    }
    gone = ("proxy", "etcd") if victim.endswith("mirror") else ("proxy",)
    others = tuple(pod for pod in rig.state.pods if pod.metadata.name not in gone)
    rig.state = replace(rig.state, pods=(decode_json(json.dumps(thief).encode(), Pod), *others))

    rig.step()

    assert rig[name, "memory.max"] == 2**31
