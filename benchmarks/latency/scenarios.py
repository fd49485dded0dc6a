"""The loads. Sizes are shares of the node or counts per CPU, so that they mean the same on any machine."""

from typing import Literal

from msgspec import Struct

Kind = Literal["easy", "hard", "burst"]  # which targets apply
Shape = Literal["steady", "stepped", "bursty", "spiky"]

# A cycle of phases: seconds, and the rate relative to the other phases. The short cycles are no multiple of the
# CFS period, so that they meet it at every phase.
SHAPES: dict[Shape, tuple[tuple[float, float], ...]] = {
    "steady": ((1, 1),),
    "stepped": ((1, 1), (2, 3), (1, 1)),
    "bursty": ((0.34, 1), (0.09, 4)),
    "spiky": ((0.38, 0), (0.05, 1)),
}


class Scenario(Struct, frozen=True):
    name: str
    kind: Kind
    load: float = 0.3  # the service's mean use, as a share of the node
    shape: Shape = "steady"
    request_ms: float = 1  # the work of one request, all parts together, on an undisturbed CPU
    workers_per_cpu: int = 1
    fan_out: bool = False  # a request has one part for each worker, and ends with the last
    table_kib: int = 0  # a request chases pointers through this much memory; 0 for arithmetic
    request: float = 0.5  # the service's CPU request, as a share of the node
    limit: float | None = None  # likewise
    batch: Literal["spin", "thrash", "wake"] | None = "spin"
    batch_request: float = 0  # a native request, shared by the batch pods: it puts them in the burstable tier

    def describe(self) -> str:
        requests = f"{self.request_ms:g} ms requests" + " fanned out" * self.fan_out
        table = f" over {self.table_kib} KiB" * bool(self.table_kib)
        workers = f", {self.workers_per_cpu} threads per CPU" * (self.workers_per_cpu > 1)
        limit = f", limited to {self.limit:.0%}" if self.limit else ""
        batch = f"{self.batch or 'no'} batch" + " in the burstable tier" * bool(self.batch_request)
        return f"{self.shape} {self.load:.0%} load, {requests}{table}{workers}{limit}; {batch}"


SCENARIOS = (
    Scenario("spin", "easy"),
    Scenario("thrash", "easy", batch="thrash"),
    Scenario("wake", "easy", batch="wake"),
    Scenario("stepped", "easy", shape="stepped"),
    Scenario("bursty", "easy", shape="bursty"),
    Scenario("fan-out", "easy", request_ms=2, fan_out=True),
    Scenario("saturated", "easy", load=0.8, request=0.8),
    Scenario("cache", "easy", load=0.15, table_kib=8192, batch="thrash"),
    Scenario("threads", "hard", load=0.5, workers_per_cpu=4),
    Scenario("burstable", "hard", batch_request=0.5),
    Scenario("burstable-stepped", "hard", shape="stepped", batch_request=0.25),
    Scenario("burstable-fan-out", "hard", request_ms=2, fan_out=True, batch="thrash", batch_request=0.25),
    # A spike is one and a half periods' quota; the mean use is a third of the limit.
    Scenario("throttled", "burst", load=0.087, shape="spiky", request=0.25, limit=0.25, batch=None),
)
