"""What the commands that explain the agent may read. All of it belongs to the tick's thread."""

from collections.abc import Callable

from msgspec import Struct

from koordlet.agent.pipeline import Pipeline
from koordlet.agent.wiring import Cluster, Config
from koordlet.host.kernel import Host
from koordlet.model.evictions import Attempt
from koordlet.model.status import Status
from koordlet.model.writes import Write


class Inspection(Struct, frozen=True):
    config: Config
    host: Host
    cluster: Cluster
    pipeline: Pipeline
    status: Status  # of the last tick; it has no snapshot until the inputs have arrived
    evictions: tuple[Attempt, ...] = ()  # the latest, oldest first
    live: bool = False  # of the running agent, and not of a preview
    nri_connected: bool = False
    repairs: tuple[tuple[float, Write], ...] = ()  # the latest that were not routine, and when; monotonic


Answer = Callable[[Inspection, bytes], bytes]  # to a question
