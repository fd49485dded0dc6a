"""A made-up node on which the pressure guard watches a service."""

from tests.conformance.node import put

GUARD = {"extensions": {"koordlet": {"pressureGuard": {"enable": True}}}}
WEB = {"qos": "LS", "containers": {"app": {"requests": {"cpu": 4}, "uses": {"cpu": 4}}}}
JOB = {"qos": "BE", "containers": {"main": {"requests": {"batch-cpu": 2000}, "uses": {"cpu": 8}}}}
OUTSIDE = {"qos": "BE", "containers": {"main": {"requests": {"cpu": 2}, "uses": {"cpu": 8}}}}
PROXY = {"containers": {"main": {"uses": {"cpu": 0.2}}}}


class Guarded:
    """A node of 16 CPUs, so the floor is 800m. Its service has been calm for a few seconds."""

    def __init__(self, make_rig, pods, nodeslo=GUARD, **options):
        gates = ("BatchResource", "PressureGuard", "BECPUSuppress")
        self.rig = make_rig({"web": WEB, **pods}, gates=gates, nodeslo=nodeslo, **options)
        self.stalled_us = 0
        self.rig.tick(2)

    @property
    def allowed_cores(self):
        return next(gauge.value for gauge in self.rig.status.gauges if gauge.name == "guard_allowed_cpu_cores")

    def run(self, seconds, *, own_ms=0, harm_ms=0):
        """In each second the service waits `own_ms`, and `harm_ms` more if batch work may use 8 cores."""
        allowed = []
        for _ in range(seconds):
            self.stalled_us += round((own_ms + harm_ms * min(self.allowed_cores / 8, 1)) * 1000)
            line = f"some avg10=0.00 avg60=0.00 avg300=0.00 total={self.stalled_us}\n"
            put(self.rig.node.file("web", "unified/cpu.pressure", "cpu.pressure"), line)
            self.rig.tick()
            allowed.append(self.allowed_cores)
        return allowed

    def until_a_trial(self):
        before = self.allowed_cores
        assert any(self.run(1, own_ms=300)[0] < before for _ in range(8))
