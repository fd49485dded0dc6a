"""The gauges that only the dashboard needs."""

from koordlet.features import class_use
from koordlet.testing import container, pod, snapshot

PODS = (pod("a", container(cpu=2)), pod("b", container(batch_cpu=1000)), pod("c", container(batch_cpu=1000)))
USE = {"a": {"cpu": 1, "memory": "1Ki"}, "b": {"cpu": "250m", "memory": 10}, "c": {"cpu": "500m", "memory": 20}}


def test_use_is_summed_by_class_beside_the_nodes_size():
    outcome = class_use.decide(snapshot(*PODS, use=USE, config={"colocation-config": {"enable": True}}), None)

    assert {(gauge.name, *gauge.labels.values()): gauge.value for gauge in outcome.gauges} == {
        ("class_used_cpu_cores", "LS"): 1,
        ("class_used_cpu_cores", "BE"): 0.75,
        ("class_used_memory_bytes", "LS"): 1024,
        ("class_used_memory_bytes", "BE"): 30,
        ("node_capacity", "cpu"): 16_000,
        ("node_capacity", "memory"): 64 * 2**30,
    }


def test_a_node_without_colocation_stays_out_of_the_shares():
    assert class_use.decide(snapshot(*PODS, use=USE), None).gauges == ()
