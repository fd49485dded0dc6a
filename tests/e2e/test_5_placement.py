"""CPU sets, normalization, block I/O, OOM scores and sysctls, as the kernel sees them."""

import re

import pytest

from tests.e2e import workloads
from tests.e2e.agent import set_slo
from tests.e2e.node import NAME
from tests.e2e.shell import eventually, kubectl
from tests.e2e.workloads import MIB, allowed_cpus, batch, both, container, labelled, pod, service, teller, told

INSTALL = ("nri",)
RATIO = "node.koordinator.sh/cpu-normalization-ratio"
BLKIO = "koordinator.sh/blkioQOS"
DISK = "/dev/nvme0n1"
WRITTEN_MIB, LIMIT_MIB = 12, 2


def until(what, wanted):
    def holds():
        assert what() == wanted

    eventually(holds, 60)


def test_a_pinned_pod_starts_on_its_cpus_and_the_others_leave_them(node, agent, request):
    request.addfinalizer(lambda: workloads.delete("pinned"))
    agent.await_nri()
    allotted = {"scheduling.koordinator.sh/resource-status": {"cpuset": "1"}}
    workloads.start(labelled(teller("pinned", node, {"limits": {"cpu": "1", "memory": "64Mi"}}), "LSR", allotted))

    assert told("pinned")[2] == "1"
    node.expect(both("pinned", quota=None))
    until(lambda: allowed_cpus("web"), "0")
    assert allowed_cpus("job") == "0-1"
    assert "WriteRefused" not in agent.log()

    workloads.delete("pinned")
    until(lambda: allowed_cpus("web"), "0-1")


def test_normalization_lowers_a_quota_and_lets_the_container_restart(node, agent, request):
    request.addfinalizer(lambda: kubectl("annotate", "node", NAME, f"{RATIO}-"))
    request.addfinalizer(lambda: workloads.delete("normal"))
    workloads.start(pod("normal", container("main", service(600), "until [ -e /end ]; do sleep 1; done")))
    lowered = {"normal": {"quota": 40_000 if node.cgroup == "v2" else 60_000}, "normal/main": {"quota": 40_000}}

    kubectl("annotate", "node", NAME, f"{RATIO}=1.5")
    node.expect(lowered)
    kubectl("exec", "normal", "--", "touch", "/end")
    until(
        lambda: (workloads.main_status("normal")["restartCount"], workloads.main_status("normal")["ready"]), (1, True)
    )
    node.expect(lowered)

    kubectl("annotate", "node", NAME, f"{RATIO}-")
    node.expect(both("normal", quota=60_000))


def test_a_block_io_limit_slows_a_real_write(node, agent, request, report):
    def write_s():
        dd = f"time dd if=/dev/zero of=/data/file bs=1M count={WRITTEN_MIB} oflag=direct"
        minutes, seconds = re.search(
            r"real\s+(\d+)m ([\d.]+)s", kubectl("exec", "writer", "--", "sh", "-c", f"{dd} 2>&1")
        ).groups()
        return int(minutes) * 60 + float(seconds)

    def limits():
        return node.sh("find /sys/fs/cgroup/ -name io.max -o -name blkio.throttle.write_bps_device | xargs cat")

    request.addfinalizer(lambda: workloads.delete("writer"))
    main = container("main", batch(1500, 64), volumeMounts=[{"name": "data", "mountPath": "/data"}])
    workloads.start(pod("writer", main, volumes=[{"name": "data", "emptyDir": {}}]))
    free_s = write_s()
    # Finding a pod's volume takes hostPID.
    where = '"type": "podvolume", "name": "data"' if agent.by_helm else f'"type": "device", "name": "{DISK}"'

    kubectl(
        "annotate", "pod", "writer", f'{BLKIO}={{"blocks": [{{{where}, "ioCfg": {{"writeBPS": {LIMIT_MIB * MIB}}}}}]}}'
    )
    until(lambda: str(LIMIT_MIB * MIB) in limits(), True)
    limited_s = write_s()
    kubectl("annotate", "pod", "writer", f"{BLKIO}-")
    until(limits, "")

    report(f"block I/O: {WRITTEN_MIB} MiB took {free_s:.1f} s, and {limited_s:.1f} s under {LIMIT_MIB} MiB/s")
    assert limited_s > WRITTEN_MIB / LIMIT_MIB * 0.8 > free_s


def test_disk_weights_and_the_cost_controller(node, agent):
    if node.cgroup == "v1":
        pytest.skip("only Anolis has these on v1")

    def lines():
        tier = "$(ls -d kubepods*/*besteffort*/)"
        return node.sh(f"cd /sys/fs/cgroup; cat io.cost.qos {tier}io.weight {tier}io.max")

    def qos(**config):
        return {"blkioQOS": {"enable": True, "blocks": [{"type": "device", "name": DISK, "ioCfg": config}]}}

    root = qos(readLatency=100_000, writeLatency=200_000, readLatencyPercent=90)
    set_slo({"resourceQOSStrategy": {"cgroupRoot": root, "beClass": qos(ioWeightPercent=40, readIOPS=1024)}})
    wanted = (
        r"(\S+) enable=1 ctrl=user rpct=90.00 rlat=100000 wpct=95.00 wlat=200000 .*\n"
        r"default \d+\n\1 40\n\1 rbps=max wbps=max riops=1024 wiops=max\n"
    )
    until(lambda: bool(re.fullmatch(wanted, lines())), True)

    set_slo({})
    until(lambda: bool(re.fullmatch(r"\S+ enable=0 ctrl=auto .*\ndefault \d+\n", lines())), True)
    assert not re.search("repaired.*BlkIOReconcile", agent.log())


def test_oom_scores_and_sysctls_are_set_and_undone(node, agent):
    if not agent.by_helm:
        pytest.skip("only the chart grants what these gates need")

    def values():
        score = kubectl("exec", "web", "--", "cat", "/proc/1/oom_score_adj")
        return score.strip(), node.sh("cat /proc/sys/vm/watermark_scale_factor").strip()

    before = values()
    kubectl("annotate", "pod", "web", "koordinator.sh/oom-score-adj=-500")
    set_slo({"systemStrategy": {"watermarkScaleFactor": 99}})
    until(values, ("-500", "99"))

    kubectl("annotate", "pod", "web", "koordinator.sh/oom-score-adj-")
    set_slo({})
    until(values, before)
