"""What a policy returns."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any

from msgspec import Struct

from cgroups.knobs import CPU_BURST_US, CPU_QUOTA_US, Knob
from cgroups.schemata import Schemata
from koordlet.api.notices import Notice
from koordlet.model.cluster import Offer


class How(IntEnum):
    """How a wish bears on the file's original value. Wishes for one file apply in this order."""

    SET = 1
    AT_MOST = 2
    AT_LEAST = 3


class Wish(Struct, frozen=True, gc=False):
    """A value for one file.

    Quotas and bursts are in µs per 100 ms, and weights in v1's shares: the enforcer converts them to the
    cgroup's own period and unit.
    """

    cgroup: str
    knob: Knob
    value: int
    reason: str
    how: How = How.SET
    binds_paused_pod: bool = False  # applied once even there, so that pausing is no way round a limit

    @property
    def loosens(self) -> bool:
        return self.knob is CPU_BURST_US or (self.knob is CPU_QUOTA_US and self.how is How.AT_LEAST)


class GroupWish(Struct, frozen=True):
    """A resctrl group, and the cgroups whose threads belong in it."""

    name: str
    schemata: Schemata
    members: tuple[str, ...]
    reason: str


class Outcome(Struct, frozen=True):
    """Everything that a policy wants now. Whatever it wanted before and leaves out is undone."""

    wishes: tuple[Wish, ...] = ()
    groups: tuple[GroupWish, ...] = ()
    offer: Offer | None = None  # None leaves the Node as it is
    notices: tuple[Notice, ...] = ()
    state: Any = None  # handed back at the policy's next run
    waiting: bool = False  # for samples: run again at the next tick, whatever the interval


class Demand(Struct, frozen=True):
    """The latest outcomes of all policies, by name."""

    outcomes: Mapping[str, Outcome] = {}
    failed: frozenset[str] = frozenset()  # a failure is not "off": what these have written stays
