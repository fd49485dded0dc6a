"""The ways of protecting the service that are compared."""

import json
import os
import re
from typing import Any, Literal

from msgspec import Struct

Family = Literal[
    "alone", "no-agent", "idle", "slice", "policy", "tier", "cpuset", "quota", "peer", "colocation", "target", "burst"
]

STATIC: tuple[Family, ...] = ("cpuset", "quota", "peer")
USUAL = ("alone", "no-agent", "idle", "quota-50", "quota-65", "quota-80", "quota-95", "colocation")
# For batch threads: a policy, and a slice in ns. The kernel takes no longer one.
SCHEDULING = {"slice": (os.SCHED_BATCH, 100_000_000), "policy": (os.SCHED_IDLE, 0)}
_PLAIN = ("alone", "no-agent", "idle", "slice", "policy", "tier", "colocation")
_DEFAULT_THRESHOLD_PERCENT = 65
_TRUSTING = {"annotationRules": [{"namespaces": ["default"], "default": "cap", "latencyTarget": "allow"}]}


class Setting(Struct, frozen=True):
    name: str
    family: Family
    spec: dict[str, Any] = {}  # the NodeSLO's
    latency_target: dict[str, Any] = {}  # the service's annotation, but for the port

    @property
    def ours(self) -> bool:
        return self.family in ("cpuset", "quota", "colocation", "target", "burst")

    @property
    def lends(self) -> bool:
        return self.family in ("colocation", "target")

    @property
    def learns(self) -> bool:
        """Whether it is not in force before it has samples. The guard's trials are part of what it costs."""
        return self.family in (*STATIC, "target")


BURST_SETTINGS = (
    Setting("no-agent", "no-agent"),
    Setting("burst", "burst", {"cpuBurstStrategy": {"policy": "cpuBurstOnly", "cpuBurstPercent": 100}}),
)


def parse_setting(name: str) -> Setting:
    if name in _PLAIN:
        return Setting(name, name)
    if name == "guard":
        return _guard(name, {})
    if match := re.fullmatch(r"target-p([5-9]\d)-(\d+(?:\.\d+)?)", name):
        target = {"histogram": "lookup_seconds", "quantile": int(match[1]) / 100, "target": f"{match[2]}ms"}
        return Setting(name, "target", {"extensions": {"koordlet": _TRUSTING}}, target)
    match = re.fullmatch(r"(cpuset|quota|peer)(?:-(100|[1-9]\d?))?", name)
    if not match:
        others = "target-pNN-MS, or cpuset, quota or peer[-N]"
        raise ValueError(f"unknown setting {name!r}: use {', '.join(_PLAIN)}, guard, {others}")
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
    return Setting(name, "colocation", {"extensions": {"koordlet": {"pressureGuard": {"enable": True, **tuning}}}})
