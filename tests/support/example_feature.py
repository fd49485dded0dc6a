"""A whole feature in one file, with its own collector, metric and capacity. Run it in place of `python -m koordlet`.

While the node's load average is low, it has batch pods killed whole, and offers the idle cores as mid-cpu.
"""

import koordlet.features
import koordlet.host.collectors
from cgroups.knobs import MEMORY_OOM_GROUP
from koordlet.features.common import origins, requirements
from koordlet.host.collector import Collector
from koordlet.model.cluster import ExtendedResources
from koordlet.model.feature import Feature, Gate, NodeActivity, PodInaction, Request
from koordlet.model.outcome import GaugeSample, Outcome, Target
from koordlet.model.samples import SampleKey

GATE = "Example"
LOAD = SampleKey[float]("load average", needs_baseline=False)


class LoadCollector(Collector[float]):
    key = LOAD

    def collect(self, snapshot):
        return float((self.host.proc / "loadavg").read_text().split()[0])


def decide(snapshot, _state):
    batch = (pod for pod in snapshot.pods if pod.account.batch and pod.cgroup)
    targets = tuple(Target(pod.cgroup, MEMORY_OOM_GROUP, 1, "a batch pod is killed whole") for pod in batch)
    if (load := snapshot.usage.get(LOAD)) is None:
        return Outcome(targets, waiting=True)
    idle_milli = snapshot.node.status.capacity["cpu"] - int(load * 1000)
    offer = ExtendedResources({"kubernetes.io/mid-cpu": idle_milli})
    return Outcome(targets, offer=offer, gauges=(GaugeSample("example_load", "The load average", load),))


def lint_pod(_snapshot, pod):
    if pod.account.batch and len(pod.containers) > 1:
        yield origins.ineffective("its containers will be killed together", ("spec", "containers"))


FEATURE = Feature(
    name=GATE,
    purpose="kills batch pods whole",
    gates=(Gate(GATE),),
    decide=decide,
    samples=lambda _: {LOAD},
    offers_capacity=True,
    requests=lambda _: [Request(GATE)],
    requires=(requirements.cgroup_file(MEMORY_OOM_GROUP, "Boot the node with cgroup v2."),),
    explain_pod=lambda _snapshot, _pod: PodInaction((), "it is no batch pod"),
    explain_node=NodeActivity(lambda _: (), lambda snapshot, _: [f"the load is {snapshot.usage.get(LOAD)}"]),
    lint_pod=lint_pod,
)


def register():
    """What a line in each of the two lists does for a feature in the source tree."""
    koordlet.features.FEATURES += (FEATURE,)
    koordlet.host.collectors.COLLECTORS += (LoadCollector,)


if __name__ == "__main__":
    register()
    from koordlet.cli.main import main

    main()
