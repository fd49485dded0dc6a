"""SystemConfig: settings of the whole kernel. One that is out of range is skipped, never clamped."""

from cgroups.dials import Dial
from koordlet.api.names import MEMORY
from koordlet.api.notices import Notice
from koordlet.model.snapshot import Snapshot
from koordlet.model.wishes import DialWish, Outcome

_MIN_FREE = "minFreeKbytesFactor"
# By the setting: its dial, its place, and the least and the most that it may be given.
_DIALS = {
    _MIN_FREE: (Dial.SYSCTL, "vm/min_free_kbytes", 10 * 1024, 10 * 1024 * 1024),
    "watermarkScaleFactor": (Dial.SYSCTL, "vm/watermark_scale_factor", 10, 400),
    "memcgReapBackGround": (Dial.SYSFS, "kernel/mm/memcg_reaper/reap_background", 0, 1),
    "pageCacheLimitEnabled": (Dial.SYSFS, "kernel/mm/pagecache_limit/enabled", 0, 1),
    "schedGroupIdentityEnabled": (Dial.SYSCTL, "kernel/sched_group_identity_enabled", 0, 1),
    "schedIdleSaverWmark": (Dial.SYSCTL, "kernel/sched_idle_saver_wmark", -(2**63), 2**63),
}


def decide(snapshot: Snapshot, _state: None) -> Outcome:
    asked = snapshot.settings.asked.get("systemStrategy", {})
    dials, notices = [], []
    for setting, (dial, place, least, most) in _DIALS.items():
        if (value := asked.get(setting)) is None:
            continue
        reason = f"{setting} {value}"
        if setting == _MIN_FREE:
            kibibytes = snapshot.node.status.capacity.get(MEMORY, 0) // 1024
            value, reason = kibibytes * value // 10_000, f"{reason}, per 10000 of the node's {kibibytes} KiB"
        if least <= value <= most:
            dials.append(DialWish(dial, place, str(value), reason, setting))
        else:
            message = f"systemStrategy: {reason} is skipped, as {place} would be {value}, outside {least} to {most}"
            notices.append(Notice("InvalidSetting", message))
    for name, enabled in snapshot.settings.spec.system.sched_features.items():
        dials.append(DialWish(Dial.SCHEDULER_FEATURE, name, str(int(enabled)), "schedFeatures", "schedFeatures"))
    return Outcome(dials=tuple(dials), notices=tuple(notices))
