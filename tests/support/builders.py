"""What our own tests need beyond `koordlet.testing`: its private parts, and builders that reach into the model."""

from datetime import UTC, datetime

from cgroups import knobs
from koordlet.model import samples
from koordlet.model.snapshot import Kernel, PodView, Snapshot
from koordlet.model.usage import Usage
from koordlet.testing import node
from koordlet.testing.objects import NODE_NAME as NODE_NAME
from koordlet.testing.objects import amounts as amounts
from koordlet.testing.views import NOW_S, TIERS, V2, WALL_S, settings, view
from koordlet.testing.views import V1 as V1
from koordlet.testing.views import cgroup_of as cgroup_of
from koordlet.testing.views import history as history

MI, GI, G = 2**20, 2**30, 10**9
ANOLIS = Kernel(v2=True, knobs=frozenset(knobs.KNOBS.values()), release=(5, 10), anolis=True)


def started(seconds_ago):
    """A pod's status."""
    return {"startTime": datetime.fromtimestamp(WALL_S - seconds_ago, UTC).isoformat()}


def usage(*, now_s=NOW_S, **fields):
    """As after two rounds of every kind of sample."""
    return Usage(sampled_s=now_s, rounds=dict.fromkeys(samples.EVERY_ROUND, 2), **fields)


def snapshot(*pods, spec=None, config=None, on=None, kernel=V2, tiers=TIERS, **fields):
    """With no samples and no open gate. `pods` are pods or views of pods; `fields` are Snapshot's own."""
    views = tuple(each if isinstance(each, PodView) else view(each) for each in pods)
    on, fields = on or node(), {"now_s": NOW_S, "wall_s": WALL_S} | fields
    return Snapshot(on, settings(spec, config, on=on), kernel, tiers, views, **fields)


def targeted(outcome, knob):
    """One knob's values, by `pod`, `pod/container` or `@tier`."""
    found = [(_short(target.cgroup), target.value) for target in outcome.targets if target.knob is knob]
    assert len(dict(found)) == len(found), f"two wishes for one file: {found}"
    return dict(found)


def _short(cgroup):
    for tier in (TIERS.burstable, TIERS.best_effort, TIERS.root):
        if cgroup == tier:
            return f"@{tier.rpartition('/')[2]}"
        if cgroup.startswith(f"{tier}/"):
            return cgroup.removeprefix(f"{tier}/")
    return cgroup
