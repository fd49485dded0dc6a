"""A made-up node on which the pressure guard watches a service."""

GUARD = {"extensions": {"koordlet": {"pressureGuard": {"enable": True}}}}
WEB = {"qos": "LS", "containers": {"app": {"requests": {"cpu": 4}, "uses": {"cpu": 4}}}}
JOB = {"qos": "BE", "containers": {"main": {"requests": {"batch-cpu": 2000}, "uses": {"cpu": 8}}}}
OUTSIDE = {"qos": "BE", "containers": {"main": {"requests": {"cpu": 2}, "uses": {"cpu": 8}}}}
PROXY = {"containers": {"main": {"uses": {"cpu": 0.2}}}}


class Guarded:
    """A node of 16 CPUs, so the floor is 800m."""

    def __init__(self, make_rig, pods, nodeslo=GUARD, **options):
        gates = ("BatchResource", "PressureGuard", "BECPUSuppress")
        self.rig = make_rig({"web": WEB, **pods}, gates=gates, nodeslo=nodeslo, **options)
        self.stalled_us = 0
        self.rig.tick(2)
        self.fast_polls(3)

    def fast_polls(self, count, *, waited_ms=0):
        rig = self.rig
        for _ in range(count):
            self.stalled_us += waited_ms * 1000
            line = f"some avg10=0.00 avg60=0.00 avg300=0.00 total={self.stalled_us}\n"
            rig.node.file("web", None, "cpu.pressure").write_text(line)
            rig.now_s += 0.1
            rig.node._tick(rig.now_s)
            if rig.pipeline.fast_poll() or rig.now_s - rig.status.snapshot.usage.sampled_s >= 1:
                rig.status = rig.pipeline.tick(rig.state, {})
