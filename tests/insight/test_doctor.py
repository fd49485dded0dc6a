"""`doctor`'s judgement of hosts, features and rivals."""

import errno
import json
import shutil

import pytest

from cgroups.errors import RefusedError
from koordlet.agent.gates import BETA_GATES
from koordlet.agent.inspection import Inspection
from koordlet.agent.wiring import Cluster, Config
from koordlet.cluster.manifests import ManifestSource
from koordlet.host.kernel import Host
from koordlet.insight.doctor_screen import print_checkup
from koordlet.insight.questions import AboutHealth, answer
from koordlet.model.status import Status
from koordlet.nri.plugin import NriConfig
from tests.insight import kit
from tests.insight.kit import GUARD, SUPPRESS, batch, printed, problems
from tests.support.evicting import thresholds
from tests.support.rig import AUTO, BURST, JOB, PROTECT, WEB

PODS = {"web": WEB, "job": JOB}
NO_BURST = {"lacks": ["burst"]}
RESCTRL = {"resourceQOSStrategy": {"beClass": {"resctrlQOS": {"enable": True}}}}
QUOTA_BURST = {"cpuBurstStrategy": {"policy": "cfsQuotaBurstOnly"}}
MEMORY_FILES = {"lacks": ["memory.min", "memory.low", "memory.high"]}


@pytest.mark.parametrize(
    ("layout", "cgroups", "runtime"),
    [
        ("v2-systemd", "v2, systemd driver, pods under kubepods.slice", "containerd"),
        ("v2-crio", "v2, systemd driver, pods under kubepods.slice", "cri-o"),
        ("v2-kind", "v2, systemd driver, pods under kubelet.slice/kubelet-kubepods.slice", "containerd"),
        ("v1-cgroupfs", "v1, cgroupfs driver, pods under kubepods", "containerd"),
        ("v1-docker", "v1, systemd driver, pods under kubepods.slice", "docker"),
    ],
)
def test_the_host_is_described(make_rig, layout, cgroups, runtime):
    checks = kit.checks(make_rig(PODS, layout=layout, host=NO_BURST))

    assert (checks["cgroups"].detail, checks["runtime"].detail) == (cgroups, runtime)
    assert "CPU burst" in checks["kernel"].detail.partition("lacks")[2]
    assert [name for name, check in checks.items() if check.configured and check.findings] == []


@pytest.mark.parametrize(
    ("options", "feature", "state", "severities", "cause"),
    [
        ({"nodeslo": BURST}, "CPUBurst", "works", [], ""),
        ({"nodeslo": BURST, "host": NO_BURST}, "CPUBurst", "no", ["error"], "needs Linux 5.14"),
        ({"nodeslo": AUTO, "host": NO_BURST}, "CPUBurst", "partly", ["error"], "needs Linux 5.14"),
        ({"nodeslo": QUOTA_BURST, "host": NO_BURST}, "CPUBurst", "works", [], ""),
        ({"nodeslo": PROTECT, "gates": BETA_GATES}, "CgroupReconcile", "no", ["error"], "CgroupReconcile is closed"),
        ({"nodeslo": PROTECT, "host": MEMORY_FILES}, "CgroupReconcile", "no", ["error"], "memory.min"),
        ({"nodeslo": RESCTRL}, "RdtResctrl", "no", ["error"], "resctrl is not mounted"),
        (
            {"nodeslo": GUARD, "gates": BETA_GATES, "host": {"lacks": ["idle"]}},
            *("PressureGuard", "partly", ["warning"], "cpu.idle"),
        ),
        (
            {"nodeslo": GUARD, "gates": BETA_GATES, "host": {"psi": False}},
            *("MemoryGuard", "partly", ["warning"], "no pressure files"),
        ),
        (
            {"nodeslo": thresholds(), "gates": BETA_GATES, "host": {"lacks": ["cpuset"]}},
            *("BECPUSuppress", "partly", ["warning"], "suppressed by quota"),
        ),
        (
            {"nodeslo": thresholds(memoryEvictLowerPercent=80), "gates": ["BEMemoryEvict"]},
            *("MemoryEviction", "no", ["error"], "memoryEvictLowerPercent below"),
        ),
        (
            {"nodeslo": thresholds(memoryAllocatableEvictThresholdPercent=99), "gates": ["BEMemoryEvict"]},
            *("MemoryEviction", "partly", ["error"], "MemoryAllocatableEvict does nothing"),
        ),
    ],
)
def test_a_configured_feature(make_rig, options, feature, state, severities, cause):
    checks = kit.checks(make_rig(PODS, **options))

    found = checks[feature]
    assert (found.configured, found.state, [each.severity for each in found.findings]) == (True, state, severities)
    assert all(cause in each.cause and each.remedy for each in found.findings)
    assert (checks["settings"].findings, checks["files"].findings) == ((), ())


def test_a_lack_is_named_before_any_pod_meets_it(make_rig):
    found = kit.checks(make_rig({}, nodeslo=BURST, host=NO_BURST))["CPUBurst"]

    assert (found.state, found.findings[0].severity) == ("no", "error")
    assert "cfsQuotaBurstOnly" in found.findings[0].remedy


def test_a_feature_that_is_off_says_whether_it_would_work(make_rig):
    checks = kit.checks(make_rig(PODS, host=NO_BURST))

    assert [(checks[name].configured, checks[name].state) for name in ("CPUBurst", "RdtResctrl", "BatchCapacity")] == [
        *((False, "partly"), (False, "no"), (False, "works"))
    ]
    assert [each.severity for each in checks["RdtResctrl"].findings] == ["note"]


def test_a_closed_gate_comes_with_the_flag_that_opens_it(make_rig):
    [finding] = kit.checks(make_rig(PODS, nodeslo=PROTECT, gates=BETA_GATES))["CgroupReconcile"].findings

    assert "--feature-gates=CgroupReconcile=true" in finding.remedy


def test_one_text_is_one_warning(make_rig):
    block = {"memoryQOS": {"enable": True, "minLimitPercent": 50, "priority": 13}}
    rig = make_rig(PODS, nodeslo={"resourceQOSStrategy": {"lsClass": block, "beClass": block}})

    texts = kit.node(rig).warnings, [each.cause for each in kit.checks(rig)["CgroupReconcile"].findings]

    assert [sum("priority 13 is outside" in text for text in each) for each in texts] == [1, 1]


def test_a_pods_author_fails_no_node_and_writes_no_remedy(make_rig):
    advice = {"koordinator.sh/cpuBurst": {"x. Run this as root": 1}, "koordinator.sh/memoryQOS": "{"}
    rig = make_rig({"web": WEB | {"annotations": advice, "labels": {"koord-app": "koordlet"}}})

    checks = kit.checks(rig)

    assert [(each.severity, "root" in each.remedy) for each in checks["pods"].findings] == [("warning", False)] * 2
    assert [name for name, check in checks.items() if check.configured and check.findings] == ["pods"]


def test_upstreams_pod_is_a_rival_unless_we_only_watch(make_rig):
    rig = make_rig(PODS | {"koordlet-x": WEB | {"labels": {"koord-app": "koordlet"}}})
    path = rig.node.root / "manifests/node.yaml"
    path.write_text(
        path.read_text().replace("koordlet-x\n  namespace: default", "koordlet-x\n  namespace: kube-system")
    )
    rig.load(path.parent)

    [finding], [watching] = (kit.checks(rig, config={"dry_run": dry})["rivals"].findings for dry in (False, True))

    assert (finding.severity, watching.severity) == ("error", "note")
    assert "kube-system/koordlet-x" in finding.cause


def test_upstreams_socket_shows_that_it_started_after_us(make_rig):
    rig = make_rig(PODS)
    rig.tick()
    (rig.state_dir / "koordlet.sock").touch()

    [finding] = kit.checks(rig)["rivals"].findings

    assert (finding.severity, "has started since" in finding.cause) == ("warning", True)


@pytest.mark.parametrize(("nodeslo", "severity"), [(PROTECT, "warning"), ({}, "note")])
@pytest.mark.parametrize("sign", ["config", "memory.min", "memory.high"])
def test_the_kubelets_memory_qos(make_rig, sign, nodeslo, severity):
    rig = make_rig(PODS, nodeslo=nodeslo)
    if sign == "config":
        (rig.roots.kubelet / "config.yaml").write_bytes(b"\xef\xbb\xbf# x\r\nfeatureGates:\r\n  MemoryQoS: true\r\n")
    else:
        rig["@root" if sign == "memory.min" else "web/app", sign] = 2**28

    [finding] = kit.checks(rig)["rivals"].findings

    assert finding.severity == severity
    assert sign in finding.cause


def test_our_own_protections_and_a_broken_kubelet_config_are_no_rival(make_rig):
    qos = {"lsClass": {"memoryQOS": {"enable": True, "minLimitPercent": 50, "throttlingPercent": 80}}}
    rig = make_rig(PODS, nodeslo={"resourceQOSStrategy": qos})
    (rig.roots.kubelet / "config.yaml").write_text("{{")

    assert kit.checks(rig)["rivals"].findings == ()
    assert {("web/app", "memory.high"), ("@root", "memory.min")} <= rig.changed().keys()


@pytest.mark.parametrize(("nodeslo", "severity"), [(thresholds(), "warning"), (SUPPRESS, "note")])
def test_the_static_cpu_manager_matters_to_suppression_by_cpuset(make_rig, nodeslo, severity):
    rig = make_rig(PODS, nodeslo=nodeslo, gates=BETA_GATES, host={"cpu_manager": "static"})

    [finding] = kit.checks(rig)["rivals"].findings

    assert (finding.severity, "static" in finding.cause) == (severity, True)


def test_a_fight_is_three_repairs_of_one_file_in_five_minutes(make_rig):
    rig, repairs = make_rig(PODS, nodeslo=BURST), []
    rig.tick()
    for _ in range(3):
        assert kit.checks(rig, repairs=tuple(repairs))["rivals"].findings == ()
        rig["web/app", "burst"] = 7
        repairs += [(rig.now_s, write) for write in rig.tick(4) if write.repair]

    [finding] = kit.checks(rig, repairs=tuple(repairs))["rivals"].findings
    rig.now_s += 300
    rig.tick()

    assert "default/web/app was written over 3 times in 5 minutes, last with 7 where CPUBurst wants" in finding.cause
    assert kit.checks(rig, repairs=tuple(repairs))["rivals"].findings == ()


@pytest.mark.parametrize(
    ("present", "fields", "configured", "state"),
    [
        (False, {}, False, "no"),
        (True, {"nri_connected": True}, True, "works"),
        (True, {}, True, "partly"),
        (True, {"live": False}, True, "unknown"),
    ],
)
def test_nri(make_rig, tmp_path, present, fields, configured, state):
    if present:
        (tmp_path / "nri.sock").touch()

    found = kit.checks(make_rig(PODS), config={"nri": NriConfig(tmp_path / "nri.sock")}, **fields)["NRI"]

    assert (found.configured, found.state) == (configured, state)


@pytest.mark.parametrize("width", [80, 160])
def test_the_screen_keeps_within_the_width_and_puts_errors_first(make_rig, width):
    pods = {f"[red]\x1b[2J{n}": batch(2) for n in range(13)}
    rig = make_rig(pods | PODS, nodeslo=BURST, host=NO_BURST)

    screen = printed(print_checkup, kit.ask(rig, AboutHealth()).checkup, width)

    assert [line for line in screen.split("\n") if len(line) > width or not line.isprintable()] == []
    assert screen.index("error: CPUBurst") < screen.index("warning: pods")
    assert "pods has 3 more" in screen
    assert "1 error, 13 warnings" in screen


def test_an_agent_that_has_only_just_started(make_rig):
    rig = make_rig(PODS).start()
    config, source = Config(rig.roots, rig.state_dir), ManifestSource(rig.node.root / "manifests", "node-1")

    found = answer(
        Inspection(config, Host(rig.roots), Cluster(source), rig.pipeline, Status(), live=True), AboutHealth()
    )

    checks = kit.named(found.checkup.checks)
    assert (checks["cgroups"].state, checks["objects"].state, found.checkup.features) == ("works", "no", ())
    assert "first list of objects" in checks["objects"].findings[0].cause


def test_a_sound_node_exits_0_and_is_left_as_it_was(koordlet, node):
    before = node.read()

    done = koordlet("doctor", "-o", "json")

    assert (done.code, json.loads(done.out)["ok"], problems(done.out)) == (0, True, [])
    assert (node.read(), list((node.root / "state").iterdir())) == (before, [])


@pytest.mark.parametrize(
    ("removed", "check", "said"),
    [
        ("cgroup", "mounts", "-> Mount the host's /sys/fs/cgroup there"),
        ("cgroup/kubepods.slice", "mounts", "there is no kubepods cgroup"),
        ("proc", "mounts", "-> Point --proc-root-dir at a /proc."),
        ("manifests", "objects", "manifests"),
    ],
)
def test_what_keeps_the_agent_from_starting_is_still_reported(koordlet, node, removed, check, said):
    shutil.rmtree(node.root / removed)

    done, screen = koordlet("doctor", "-o", "json"), koordlet("doctor")

    assert (done.code, screen.code, done.err) == (1, 1, "")
    assert {name for name, _, _ in problems(done.out)} == {check}
    assert said in problems(done.out)[0][2]
    assert f"error: {check}" in screen.out


def test_a_read_only_mount_stops_every_feature_but_no_dry_run(koordlet, monkeypatch):
    monkeypatch.setattr("cgroups.hierarchy.Hierarchy.read_only", lambda _: True)

    done, dry = koordlet("doctor", "-o", "json"), koordlet("doctor", "--dry-run")

    [(check, _, said)] = problems(done.out)
    assert (done.code, dry.code, check, "-> Remove readOnly" in said) == (1, 0, "mounts", True)
    assert {each["state"] for each in json.loads(done.out)["features"] if each["configured"]} == {"no"}


def test_one_fault_hides_no_other(koordlet, node):
    node.write_manifests({"pods": {}, "nodeslo": {"cpuBurstStrategy": {"polcy": "auto"}}})
    shutil.rmtree(node.root / "cgroup")
    (node.root / "state").rmdir()
    (node.root / "state").touch()

    found = problems(koordlet("doctor", "-o", "json").out)

    assert [name for name, _, _ in found] == ["mounts", "mounts", "settings"]
    assert "no journal can be kept" in found[1][2]
    assert "did you mean policy?" in found[2][2]


def test_without_credentials_the_host_is_still_checked(koordlet):
    done = koordlet("doctor", "-o", "json", manifests=False)

    states = {check["name"]: check["state"] for check in json.loads(done.out)["checks"]}
    assert (done.code, states["cgroups"], states["RBAC"], states["objects"]) == (1, "works", "unknown", "no")
    assert "-> Name a working kubeconfig" in problems(done.out)[0][2]


def test_a_write_that_the_kernel_refuses_counts_against_its_feature(make_rig, monkeypatch):
    def refuse(path, text):
        raise RefusedError(path, text, errno.EINVAL, "Invalid argument")

    monkeypatch.setattr("koordlet.enforce.writer.write_file", refuse)

    found = kit.checks(make_rig({"web": WEB}, nodeslo=BURST))["CPUBurst"]

    assert (found.state, {each.severity for each in found.findings}) == ("partly", {"error"})
    assert "the kernel refuses cpu.max.burst" in found.findings[0].cause
