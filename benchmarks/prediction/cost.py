"""python -m benchmarks.prediction.cost: what the predictor takes on a node of 250 services, over a made-up day."""

import random
import time
import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from benchmarks.machine import describe_machine
from koordlet.agent.checkpoints import LATEST
from koordlet.agent.forecaster import Forecaster
from koordlet.model.forecast import PredictionConfig
from koordlet.model.snapshot import Snapshot
from koordlet.testing import container, pod, snapshot

_PODS = 250
_TIMED_S = 1200


def main() -> None:
    made = (pod(f"web-{number}", container(cpu=4, memory="8Gi")) for number in range(_PODS))
    node = snapshot(
        *(replace(each, metadata=replace(each.metadata, uid=each.metadata.name)) for each in made),
        spec={"extensions": {"koordlet": {"capacityPredictor": "daily"}}},
        config={"colocation-config": {"enable": True}},
    )
    with TemporaryDirectory() as folder:
        learner = Forecaster(PredictionConfig(training_s=600, checkpoint_s=86400), Path(folder), writable=True)
        for second in range(0, 90000, 600):
            learner.update(_sampled(node, second))
        learner.close()

        forecaster = Forecaster(PredictionConfig(), Path(folder), writable=True)
        at = _sampled(node, 90000)
        tracemalloc.start()
        forecaster.update(at)
        held_bytes, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()

        ticks_s, others_before_s = [], time.process_time() - time.thread_time()
        for second in range(90001, 90001 + _TIMED_S):
            at, began_s = _sampled(node, second), time.thread_time()
            forecaster.update(at)
            ticks_s.append(time.thread_time() - began_s)
        forecaster.close()
        writer_s = time.process_time() - time.thread_time() - others_before_s
        print(describe_machine())
        print(f"memory held: {held_bytes / 2**20:.2f} MiB")
        print(f"checkpoint: {Path(folder, LATEST).stat().st_size / 2**10:.0f} KiB")
        print(f"CPU: {(sum(ticks_s) + writer_s) / _TIMED_S * 1000:.2f} millicores")
        print(f"most in one tick: {max(ticks_s) * 1000:.0f} ms")


def _sampled(node: Snapshot, second: int) -> Snapshot:
    now_s, draw = node.now_s + second, random.Random(second).uniform
    for history in (node.usage.node, *node.usage.pods.values()):
        history.cpu_milli.add(now_s, draw(0, 4000), keep_s=300)
        history.memory_bytes.add(now_s, draw(2**30, 2**33), keep_s=300)
    return replace(node, now_s=now_s, wall_s=node.wall_s + second)


if __name__ == "__main__":
    main()
