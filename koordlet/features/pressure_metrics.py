"""PSICollector: exports pods' pressure, and how many containers meet their CPU limit."""

from koordlet.features.common import requirements
from koordlet.model import samples
from koordlet.model.feature import Feature, Gate, Loss, Request
from koordlet.model.outcome import GaugeSample, Outcome
from koordlet.model.snapshot import Snapshot

GATE = "PSICollector"


def decide(snapshot: Snapshot, _state: None) -> Outcome:
    # The pressure series are many, so they are built from the sample only when the agent is scraped.
    if not snapshot.usage.tried(samples.THROTTLING):
        return Outcome()
    meaning = "Containers that met their CPU limit in the latest sample"
    return Outcome(gauges=(GaugeSample("throttled_containers", meaning, len(snapshot.usage.throttled)),))


FEATURE = Feature[None](
    name=GATE,
    purpose="exports pressure",
    gates=(Gate(GATE),),
    decide=decide,
    interval_s=lambda every: every.pressure_s,
    samples=lambda _: {samples.PRESSURE, samples.THROTTLING},
    requests=lambda _: [Request(GATE)],
    requires=(requirements.psi("", lambda _: Loss.ALL, samples.PRESSURE.name),),
)
