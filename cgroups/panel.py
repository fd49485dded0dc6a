"""Reads and spells dials."""

import os
from pathlib import Path

from msgspec import Struct

from cgroups.dials import UNSET, Dial, tidied
from cgroups.errors import UnreadableError
from cgroups.hierarchy import Hierarchy

MOST_PROCESSES = 4096  # in one cgroup
_FEATURE_FILES = ("kernel/debug/sched/features", "kernel/debug/sched_features")
_V1_FILES = {
    Dial.IO_WEIGHT: "blkio.cost.weight",
    Dial.IO_COST_QOS: "blkio.cost.qos",
    Dial.IO_COST_MODEL: "blkio.cost.model",
}


class Panel(Struct, frozen=True):
    tree: Hierarchy
    proc: Path
    sys: Path

    def read(self, dial: Dial, place: str) -> dict[str, str]:
        """The value in each of its files, by path. Empty if there is no such setting."""
        if dial is Dial.OOM_SCORE:
            paths = (self.proc / f"{pid}/oom_score_adj" for pid in self.tree.processes(place)[:MOST_PROCESSES])
            return {str(path): text for path in paths if (text := _text(path))}
        path = self.file(dial, place)
        text = _text(path)
        if text is None:
            return {}
        if dial is Dial.SCHEDULER_FEATURE:
            states = {word.removeprefix("NO_"): str(int(not word.startswith("NO_"))) for word in text.split()}
            return {str(path): states[place]} if place in states else {}
        if dial in UNSET:
            lines = dict(line.partition(" ")[::2] for line in text.splitlines())
            return {str(path): tidied(lines.get(place.rpartition(" ")[2], UNSET[dial]))}
        return {str(path): text}

    def spell(self, dial: Dial, place: str, value: str) -> str:
        """The text that sets it."""
        if dial is Dial.SCHEDULER_FEATURE:
            return place if value == "1" else f"NO_{place}"
        return f"{place.rpartition(' ')[2]} {value}" if dial in UNSET else value

    def inode(self, dial: Dial, place: str) -> int | None:
        """Of its cgroup, or 0 if it is in none. None if the cgroup is gone."""
        if dial is Dial.OOM_SCORE:
            return self.tree.inode(place)
        mounted = dial in UNSET and self.tree.inode("", "blkio")
        return self.tree.inode(place.rpartition(" ")[0], "blkio") if mounted else 0

    def file(self, dial: Dial, place: str) -> Path:
        if dial in UNSET:
            name = dial.value if self.tree.v2 else _V1_FILES.get(dial, dial.value)
            return Path(self.tree.folder(place.rpartition(" ")[0], "blkio"), name)
        if dial is Dial.SCHEDULER_FEATURE:
            newer, older = (self.sys / name for name in _FEATURE_FILES)
            return older if os.path.exists(older) else newer
        return self.sys / place if dial is Dial.SYSFS else self.proc / "sys" / place


def _text(path: Path) -> str | None:
    try:
        return path.read_text().strip()
    except (FileNotFoundError, ProcessLookupError):
        return None
    except (OSError, ValueError) as error:
        raise UnreadableError(f"reading {path}: {error}") from error
