"""What one pod can cost the agent. Work is counted in calls, and memory in bytes held: neither depends on load."""

import cProfile

import pytest
from msgspec.structs import replace

from koordlet.api import names
from koordlet.api.objects import Pod, convert
from tests.conformance.objects import objects_of
from tests.fuzz import samples
from tests.fuzz.busy_node import PODS
from tests.fuzz.witness import Telemetry, parse_metrics
from tests.support.sizes import bytes_held


def pod_of(name, description):
    return convert(objects_of({"pods": {name: description}}, 1, 1, "containerd")[-1], Pod)


def restless(number):
    """Each version has new text in its warnings and its layers, and new values for its files."""
    burst = {"policy": "auto", "cpuBurstPercent": 10 + number % 90, f"key{number}": 1}
    annotations = {names.CPU_BURST: burst, names.EVICTION_PRIORITY: f"x{number}", names.OOM_SCORES: {f"c{number}": 1}}
    return PODS["web"] | {"annotations": annotations}


def test_nothing_grows_under_a_pod_that_changes_for_ever_and_pods_that_come_and_go(make_node, read_log):
    rig = make_node(PODS)
    telemetry, [_, job] = Telemetry(rig), rig.state.pods

    def run(numbers):
        read_log()
        for number in numbers:
            passing = restless(number) | {"containers": {f"c{number}": {"limits": {f"a.b/r{number}": 1}}}}
            pods = (pod_of("web", restless(number)), job, pod_of(f"passing-{number}", passing))
            rig.state = replace(rig.state, pods=pods)
            telemetry.take(rig.step(10), rig.now_s)
        warnings = [line for line in read_log() if line["level"] == "warning" and "default/web" in line["msg"]]
        held = bytes_held((rig.pipeline, telemetry.news, telemetry.metrics, telemetry.audit))
        layers = (rig.state_dir / "layers.json").stat().st_size
        return held, layers, len(parse_metrics(telemetry.scrape())), len(warnings)

    held, layers, series, _ = run(range(1000, 1090))
    held_later, layers_later, series_later, warnings = run(range(1090, 1180))

    assert held_later - held < 90 * 40  # less than one small object a version
    assert (layers_later, series_later) == (layers, series)
    assert warnings <= 3 * 11  # in 15 minutes, of the 270 that it raised


def big_pod(containers):
    def container(number):
        limits = {"cpu": 1, "memory": "1Mi", "batch-cpu": 1, "batch-memory": "1Mi", f"a.b/r{number}": 1}
        return {"limits": limits} | ({"kind": "sidecar"} if number % 2 else {})

    return {"containers": {f"c{number}": container(number) for number in range(containers)}}


@pytest.mark.parametrize("batch", [True, False], ids=["batch", "service"])
def test_the_work_for_a_pod_is_in_proportion_to_its_containers(make_node, batch):
    def calls(containers):
        pod = big_pod(containers) | {"annotations": samples.POD_ANNOTATIONS}
        for each in () if batch else pod["containers"].values():
            del each["limits"]["batch-cpu"], each["limits"]["batch-memory"]
        rig = make_node({"big": pod})
        telemetry = Telemetry(rig)
        with cProfile.Profile() as profile:
            for _ in range(2):
                telemetry.take(rig.step(), rig.now_s)
            telemetry.scrape()
        return sum(entry.callcount for entry in profile.getstats())

    calls(2)  # fills the caches
    few, more, many = calls(2), calls(22), calls(82)

    assert (many - few) / 80 < 1.1 * (more - few) / 20
