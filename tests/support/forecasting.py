"""A forecaster on a node whose pods use what the test says."""

from datetime import UTC, datetime

from msgspec.structs import replace

from koordlet.agent.forecaster import Forecaster
from koordlet.model.forecast import PredictionConfig
from koordlet.testing import container, pod
from tests.support.builders import GI, NOW_S, WALL_S, cgroup_of, history, snapshot, usage

DAY_S = 86400
ON = {"colocation-config": {"enable": True}}


def service(name, cpu=4, memory="8Gi", *, age_s=2 * DAY_S, leaving=False, **fields):
    made = pod(name, container(requests={"cpu": cpu, "memory": memory}), **fields)
    created = datetime.fromtimestamp(WALL_S - age_s, UTC)
    metadata = replace(
        made.metadata, uid=f"uid-{name}", creation_timestamp=created, deletion_timestamp=created if leaving else None
    )
    return replace(made, metadata=metadata)


def predictor(name):
    return {"extensions": {"koordlet": {"capacityPredictor": name}}}


class Bench:
    def __init__(self, folder, *pods, writable=True, flags=None, **fields):
        self.folder, self.config = folder, PredictionConfig(**flags or {})
        self.elapsed_s, self.snapshot = 0, None
        self.change(*pods, **fields)
        self.restart(writable=writable)

    def change(self, *pods, **fields):
        revision = self.snapshot.revision + 1 if self.snapshot else 0
        self.snapshot = snapshot(*pods, revision=revision, **{"config": ON, "gates": {"BatchCapacity"}} | fields)

    def restart(self, *, writable=True):
        """Without a goodbye to the last one."""
        self.forecaster = Forecaster(self.config, self.folder, writable=writable)
        return self.tick(0)

    def tick(self, after_s, samples=None):
        self.elapsed_s += after_s
        clocks = {"now_s": NOW_S + self.elapsed_s, "wall_s": WALL_S + self.elapsed_s}
        self.forecast = self.forecaster.update(replace(self.snapshot, usage=samples or usage(), **clocks))
        return self.forecast

    def train(self, rounds=1, cores=1, memory=GI, *, system=(0, 0), without=()):
        """Each pod uses the same."""
        pods = [each.pod for each in self.snapshot.pods if each.pod.metadata.name not in without]
        for _ in range(rounds):
            now_s = NOW_S + self.elapsed_s + self.config.training_s
            times = {"since_s": now_s - 30, "now_s": now_s}
            node = history(cores * len(pods) + system[0], memory * len(pods) + system[1], **times)
            used = {cgroup_of(each): history(cores, memory, **times) for each in pods}
            self.tick(self.config.training_s, usage(node=node, pods=used))
        return self.forecast

    @property
    def warnings(self):
        return [notice.message for notice in self.forecaster.notices]

    def figure(self, name, **labels):
        [value] = [f.value for f in self.forecaster.gauges if f.name == name and labels.items() <= f.labels.items()]
        return value
