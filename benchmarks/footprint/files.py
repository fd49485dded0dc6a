"""Sees an agent's writes by inotify, which costs its reads next to nothing."""

import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from inotify_simple import INotify, flags

from koordlet.demo.errors import DemoError

Wanted = Mapping[str, range]  # by path, the values that count as right


def wrong(wanted: Wanted) -> set[str]:
    words = {path: "".join(Path(path).read_text().split()[:1]) for path in wanted}
    return {path for path, word in words.items() if not (word.isdigit() and int(word) in wanted[path])}


def count_reads(path: str, seconds: float) -> int:
    with INotify() as inotify:
        inotify.add_watch(path, flags.ACCESS)
        reads, deadline_s = 0, time.monotonic() + seconds
        while (left_s := deadline_s - time.monotonic()) > 0:
            reads += len(inotify.read(timeout=left_s * 1000))
        return reads


class Watch(INotify):
    def __init__(self, paths: Iterable[str]) -> None:
        super().__init__()
        self._paths = {self.add_watch(path, flags.MODIFY): path for path in paths}

    def written(self, timeout_s: float = 0) -> set[str]:
        """Since the last call."""
        return {self._paths[event.wd] for event in self.read(timeout=timeout_s * 1000) if event.wd in self._paths}

    def until_right(self, wanted: Wanted, waiting: set[str], timeout_s: float) -> tuple[float, float]:
        """When the first and the last of the files in `waiting` were written; now, if there is none."""
        deadline_s, seen_s = time.monotonic() + timeout_s, []
        while waiting:
            if time.monotonic() > deadline_s:
                path = min(waiting)
                raise DemoError(
                    f"{len(waiting)} files are not right after {timeout_s} s: "
                    f"{path} holds {Path(path).read_text().strip()}, not {wanted[path].start}"
                )
            if written := self.written(timeout_s=0.5) & waiting:
                seen_s.append(time.monotonic())
                waiting = (waiting - written) or wrong(wanted)
                time.sleep(0.001)  # waking for every file would take CPU from the agent
        return (seen_s[0], seen_s[-1]) if seen_s else (time.monotonic(),) * 2
