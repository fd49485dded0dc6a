"""A node of 100 CPUs and 120G whose system uses 7 and 12G. Results are in cores and G."""

from koordlet.api import names
from koordlet.features.capacity.batch_capacity import decide
from koordlet.testing import container, node, pod
from tests.support.builders import NOW_S, G, cgroup_of, history, snapshot, usage


def service(name, cpu, memory, **fields):
    return pod(name, container(requests={"cpu": cpu, "memory": memory}), **fields)


PODS = [
    (service("web", 20, "20G", qos="LS"), history(11, 11 * G)),
    (service("api", 20, "40G"), history(22, 22 * G)),
    (pod("job", qos="BE"), history(10, 10 * G)),
]


def moment(pods=PODS, *, reclaim=(65, 65), by=("usage", "usage"), more=None, spec=None, sampled_for_s=100, **of_node):
    keys = "cpuReclaimThresholdPercent", "memoryReclaimThresholdPercent", "cpuCalculatePolicy", "memoryCalculatePolicy"
    config = {"enable": True, **dict(zip(keys, (*reclaim, *by), strict=True)), **(more or {})}
    used = usage(
        system=history(7, 12 * G, since_s=NOW_S - sampled_for_s),
        pods={cgroup_of(each): samples for each, samples in pods},
        host_applications={"daemon": history(3, 2 * G)},
    )
    on = node(**{"cpu": 100, "memory": "120G"} | of_node)
    return snapshot(*(each for each, _ in pods), spec=spec, config={"colocation-config": config}, on=on, usage=used)


def offered(at):
    offer = decide(at, None).offer
    amounts = {name: sum(term.amount for term in terms) for name, terms in offer.terms.items()}
    assert amounts == offer.amounts
    return amounts[names.BATCH_CPU] / 1000, amounts[names.BATCH_MEMORY] / G


def hosting(priority):
    return {"hostApplications": [{"name": "daemon", "priority": priority}]}


KUBELET_RESERVES = {"cpu": 90, "memory": "100G"}
