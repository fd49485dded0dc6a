"""The ways of protecting the service that are compared."""

import json
import re
from typing import Any, Literal

from msgspec import Struct

Family = Literal["alone", "no-agent", "idle", "slice", "cpuset", "quota", "peer", "colocation", "guard", "burst"]

STATIC: tuple[Family, ...] = ("cpuset", "quota", "peer")
USUAL = ("alone", "no-agent", "idle", "quota-50", "quota-65", "quota-80", "quota-95", "colocation", "guard")
LONG_SLICE_NS = 100_000_000  # the longest that the kernel takes
_PLAIN = ("alone", "no-agent", "idle", "slice", "colocation")
_DEFAULT_THRESHOLD_PERCENT = 65


class Setting(Struct, frozen=True):
    name: str
    family: Family
    spec: dict[str, Any] = {}  # the NodeSLO's

    @property
    def ours(self) -> bool:
        return self.family in ("cpuset", "quota", "colocation", "guard", "burst")

    @property
    def lends(self) -> bool:
        return self.family in ("colocation", "guard")

    @property
    def learns(self) -> bool:
        """Whether it acts on samples, and so needs a longer warm-up."""
        return self.family in (*STATIC, "guard")


BURST_SETTINGS = (
    Setting("no-agent", "no-agent"),
    Setting("burst", "burst", {"cpuBurstStrategy": {"policy": "cpuBurstOnly", "cpuBurstPercent": 100}}),
)


def parse_setting(name: str) -> Setting:
    if name in _PLAIN:
        return Setting(name, name)
    if name == "guard":
        return _guard(name, {})
    match = re.fullmatch(r"(cpuset|quota|peer)(?:-(100|[1-9]\d?))?", name)
    if not match:
        raise ValueError(f"unknown setting {name!r}: use {', '.join(_PLAIN)}, guard, or cpuset, quota or peer[-N]")
    thresholds = {
        "enable": True,
        "cpuSuppressPolicy": "cpuset" if match[1] == "cpuset" else "cfsQuota",
        "cpuSuppressThresholdPercent": int(match[2] or _DEFAULT_THRESHOLD_PERCENT),
    }
    return Setting(name, match[1], {"resourceUsedThresholdWithBE": thresholds})


def parse_guard(text: str) -> Setting:
    """`NAME=JSON`: the guard with some of its fields set."""
    name, _, fields = text.partition("=")
    try:
        tuning = json.loads(fields)
    except ValueError:
        tuning = None
    if not name or not isinstance(tuning, dict):
        raise ValueError(f"--guard {text!r}: expected a name, '=' and a JSON object")
    return _guard(f"guard-{name}", tuning)


def _guard(name: str, tuning: dict[str, Any]) -> Setting:
    return Setting(name, "guard", {"extensions": {"koordlet": {"pressureGuard": {"enable": True, **tuning}}}})
