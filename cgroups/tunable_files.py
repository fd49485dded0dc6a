"""Finds, reads and formats the files of tunables."""

import os
from pathlib import Path

from msgspec import Struct

from cgroups.errors import UnreadableError
from cgroups.hierarchy import Hierarchy
from cgroups.tunables import UNSET, Tunable, cgroup_of, normalized

MAX_PROCESSES = 4096  # in one cgroup
_FEATURE_FILES = ("kernel/debug/sched/features", "kernel/debug/sched_features")
_V1_FILES = {
    Tunable.IO_WEIGHT: "blkio.cost.weight",
    Tunable.IO_COST_QOS: "blkio.cost.qos",
    Tunable.IO_COST_MODEL: "blkio.cost.model",
}


class TunableFiles(Struct, frozen=True):
    tree: Hierarchy
    proc: Path
    sys: Path

    def read(self, tunable: Tunable, place: str) -> dict[str, str]:
        """Return the value in each of the tunable's files, by path. There are none if the kernel lacks it."""
        if tunable is Tunable.OOM_SCORE:
            paths = (self.proc / f"{pid}/oom_score_adj" for pid in self.tree.processes(place)[:MAX_PROCESSES])
            return {str(path): text for path in paths if (text := _text(path))}
        path = self.file(tunable, place)
        text = _text(path)
        if text is None:
            return {}
        if tunable is Tunable.SCHEDULER_FEATURE:
            states = {word.removeprefix("NO_"): str(int(not word.startswith("NO_"))) for word in text.split()}
            return {str(path): states[place]} if place in states else {}
        if tunable in UNSET:
            lines = dict(line.partition(" ")[::2] for line in text.splitlines())
            return {str(path): normalized(lines.get(place.rpartition(" ")[2], UNSET[tunable]))}
        return {str(path): text}

    def spell(self, tunable: Tunable, place: str, value: str) -> str:
        """Return the text that sets the tunable to a value."""
        if tunable is Tunable.SCHEDULER_FEATURE:
            return place if value == "1" else f"NO_{place}"
        return f"{place.rpartition(' ')[2]} {value}" if tunable in UNSET else value

    def inode(self, tunable: Tunable, place: str) -> int | None:
        """Return the inode of the tunable's cgroup: 0 if it has none, and None if the cgroup is gone."""
        if tunable is Tunable.OOM_SCORE:
            return self.tree.inode(place)
        mounted = tunable in UNSET and self.tree.inode("", "blkio")
        return self.tree.inode(cgroup_of(tunable, place), "blkio") if mounted else 0

    def file(self, tunable: Tunable, place: str) -> Path:
        if tunable in UNSET:
            name = tunable.value if self.tree.v2 else _V1_FILES.get(tunable, tunable.value)
            return Path(self.tree.folder(cgroup_of(tunable, place), "blkio"), name)
        if tunable is Tunable.SCHEDULER_FEATURE:
            newer, older = (self.sys / name for name in _FEATURE_FILES)
            return older if os.path.exists(older) else newer
        return self.sys / place if tunable is Tunable.SYSFS else self.proc / "sys" / place


def _text(path: Path) -> str | None:
    try:
        return path.read_text().strip()
    except (FileNotFoundError, ProcessLookupError):
        return None
    except (OSError, ValueError) as error:
        raise UnreadableError(f"reading {path}: {error}") from error
