"""SystemConfig: settings of the whole kernel. One that is out of range is skipped, never clamped."""

from collections.abc import Iterator

from cgroups.tunables import Tunable
from koordlet.api.names import MEMORY
from koordlet.api.notices import Notice, Reason
from koordlet.features.common import origins
from koordlet.model.feature import Feature, Gate, Request
from koordlet.model.outcome import Outcome, TunableTarget
from koordlet.model.snapshot import Snapshot

GATE = "SystemConfig"
_BLOCK, _MIN_FREE, _FEATURES = "systemStrategy", "minFreeKbytesFactor", "schedFeatures"
# Early releases of koord-manager write these into every NodeSLO.
_MANAGERS_DEFAULTS = {_MIN_FREE: 100, "watermarkScaleFactor": 150, "memcgReapBackGround": 0}
# By the setting: its tunable, its path, and its minimum and maximum.
_TUNABLES = {
    _MIN_FREE: (Tunable.SYSCTL, "vm/min_free_kbytes", 10 * 1024, 10 * 1024 * 1024),
    "watermarkScaleFactor": (Tunable.SYSCTL, "vm/watermark_scale_factor", 10, 400),
    "memcgReapBackGround": (Tunable.SYSFS, "kernel/mm/memcg_reaper/reap_background", 0, 1),
    "pageCacheLimitEnabled": (Tunable.SYSFS, "kernel/mm/pagecache_limit/enabled", 0, 1),
    "schedGroupIdentityEnabled": (Tunable.SYSCTL, "kernel/sched_group_identity_enabled", 0, 1),
    "schedIdleSaverWmark": (Tunable.SYSCTL, "kernel/sched_idle_saver_wmark", -(2**63), 2**63),
}


def decide(snapshot: Snapshot, _state: None) -> Outcome:
    asked = snapshot.settings.asked.get(_BLOCK, {})
    tunables, notices = [], []
    for setting, (tunable, place, least, most) in _TUNABLES.items():
        if (value := asked.get(setting)) is None:
            continue
        reason = f"{setting} {value}"
        if setting == _MIN_FREE:
            kibibytes = snapshot.node.status.capacity.get(MEMORY, 0) // 1024
            value, reason = kibibytes * value // 10_000, f"{reason}, per 10000 of the node's {kibibytes} KiB"
        if least <= value <= most:
            tunables.append(TunableTarget(tunable, place, str(value), reason, setting))
        else:
            message = f"systemStrategy: {reason} is skipped, as {place} would be {value}, outside {least} to {most}"
            # Such a factor is in range on a node of another size.
            only_here = setting if setting == _MIN_FREE and 0 < asked[setting] < 10_000 else ""
            notices.append(Notice(Reason.INVALID_SETTING, message, setting=only_here, field=(_BLOCK, setting)))
    for name, enabled in snapshot.settings.spec.system.sched_features.items():
        tunables.append(TunableTarget(Tunable.SCHEDULER_FEATURE, name, str(int(enabled)), _FEATURES, _FEATURES))
    return Outcome(tunables=tuple(tunables), notices=tuple(notices))


def _requests(snapshot: Snapshot) -> Iterator[Request]:
    if origins.operator_keys(snapshot.settings, _BLOCK, _MANAGERS_DEFAULTS) - {"totalNetworkBandwidth"}:
        yield Request(GATE, _BLOCK, (_BLOCK,))


FEATURE = Feature[None](
    name=GATE,
    purpose="sets kernel parameters",
    gates=(Gate(GATE),),
    decide=decide,
    requests=_requests,
    foreseeable=False,
)
