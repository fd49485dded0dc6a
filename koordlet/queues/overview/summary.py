"""All that `koordlet queues` shows."""

from datetime import datetime

from koordlet.api.objects import Wire
from koordlet.kube.client import Client
from koordlet.kube.listing import Lister
from koordlet.queues.overview.kueue import KueueOverview, kueue_overview
from koordlet.queues.overview.yunikorn import YuniKornOverview, yunikorn_overview
from koordlet.queues.yunikorn.client import YuniKorn


class Overview(Wire, frozen=True):
    kueue: KueueOverview | None  # None if it was not asked for
    yunikorn: YuniKornOverview | None
    warnings: tuple[str, ...]


def read_overview(cluster: Client | None, scheduler: YuniKorn | None, now: datetime) -> Overview:
    """Read Kueue, YuniKorn or both. Raise ClusterError if one cannot be read."""
    kueue, kueue_warnings = kueue_overview(Lister(cluster), now) if cluster else (None, [])
    yunikorn, yunikorn_warnings = yunikorn_overview(scheduler.read()) if scheduler else (None, [])
    return Overview(kueue, yunikorn, (*kueue_warnings, *yunikorn_warnings))
