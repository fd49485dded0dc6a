"""A mounted cgroup tree, v1 or v2. A cgroup is named by its path below the root, such as `a/b`."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TypeVar

from cgroups.errors import GoneError, NotMountedError, UnreadableError
from cgroups.files import OpenFiles
from cgroups.knobs import CPU_QUOTA_US, CPUS, UNLIMITED, Knob

T = TypeVar("T")

UNIFIED = "unified"  # on a v1 host, the v2 tree beside the controllers: it has the pressure files
# A privileged container can make cgroups of its own, so a walk is bounded.
MAX_SUBTREE_CGROUPS, MAX_LEVELS = 1000, 16


class Hierarchy:
    def __init__(self, root: Path, max_open_files: int = 512) -> None:
        self.root = root
        self.v2 = (root / "cgroup.controllers").exists()
        self.files = OpenFiles(max_open_files)
        names = ("cpu", "cpuacct", "cpuset", "memory", "blkio", "pids", UNIFIED)
        self._mounts = {name: str(root if self.v2 else _v1_mount(root, name)) for name in names}
        if not os.path.isdir(self._mounts["cpu"]):
            raise NotMountedError(f"{root} has neither cgroup.controllers (v2) nor a cpu folder (v1)")

    def folder(self, cgroup: str, controller: str = "cpu") -> str:
        return f"{self._mounts[controller]}/{cgroup}"

    def file(self, cgroup: str, knob: Knob) -> str:
        return f"{self._mounts[knob.controller]}/{cgroup}/{knob.name if self.v2 else knob.v1_file}"

    def read_only(self) -> bool:
        return bool(os.statvfs(self._mounts["cpu"]).f_flag & os.ST_RDONLY)

    def children(self, cgroup: str, controller: str = "cpu") -> dict[str, int]:
        """Return the children's names and inodes, or none if the cgroup is gone."""
        try:
            with os.scandir(self.folder(cgroup, controller)) as entries:
                return {entry.name: entry.inode() for entry in entries if entry.is_dir(follow_symlinks=False)}
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            raise UnreadableError(f"listing {error.filename}: {error.strerror}") from error

    def subtree(self, cgroup: str, controller: str = "cpu", levels: int = MAX_LEVELS) -> Iterator[str]:
        """Yield the cgroup and those up to `levels` below it, level by level."""
        found = [(cgroup, levels)]
        for parent, levels_left in islice(found, MAX_SUBTREE_CGROUPS):  # the list grows as it is walked
            yield parent
            if levels_left and len(found) < MAX_SUBTREE_CGROUPS and not self._is_leaf(parent, controller):
                found += ((f"{parent}/{child}", levels_left - 1) for child in self.children(parent, controller))

    def _is_leaf(self, cgroup: str, controller: str) -> bool:
        """Each child adds a link to the folder's own two. Counting those is much cheaper than listing its files."""
        try:
            return os.stat(self.folder(cgroup, controller)).st_nlink == 2
        except OSError:
            return False  # the listing meets the same fault

    def inode(self, cgroup: str, controller: str = "cpu") -> int | None:
        """Return the inode, which tells a cgroup from a later one at the same path, or None if it is gone."""
        try:
            return os.stat(self.folder(cgroup, controller)).st_ino
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise UnreadableError(f"looking at {error.filename}: {error.strerror}") from error

    def has(self, cgroup: str, knob: Knob) -> bool:
        return os.path.exists(self.file(cgroup, knob))

    def populated(self, cgroup: str) -> bool:
        """Return whether a process runs in the cgroup or below."""
        # v1 lists only the processes of the reader's PID namespace, but its pids controller counts them all.
        tasks: int | None = None if self.v2 else self.parse(f"{self.folder(cgroup, 'pids')}/pids.current", int)
        if tasks:
            return True
        return any(self._ids(each, "cgroup.procs") for each in self.subtree(cgroup))

    def threads(self, cgroup: str) -> list[int]:
        """Return the threads in the cgroup or below. One outside the reader's PID namespace is 0, or on v1 absent."""
        file = "cgroup.threads" if self.v2 else "tasks"
        return [thread for each in self.subtree(cgroup) for thread in self._ids(each, file)]

    def processes(self, cgroup: str) -> list[int]:
        """Return the processes in the cgroup or below that are in the reader's PID namespace."""
        return [pid for each in self.subtree(cgroup) for pid in self._ids(each, "cgroup.procs") if pid]

    def _ids(self, cgroup: str, file: str) -> list[int]:
        try:
            # Never through a kept descriptor: v1 would repeat its first list until a second passes without a read.
            return self.parse(f"{self.folder(cgroup)}/{file}", _parse_ids) or []
        except UnreadableError as error:
            if isinstance(error.__cause__, OSError) and error.__cause__.errno == errno.EOPNOTSUPP:
                return []  # the processes of a threaded cgroup are listed by the domain above it
            raise

    def parse(self, path: str, parser: Callable[[bytes], T], *, keep_open: bool = False) -> T | None:
        """Return a file's content as `parser` reads it, or None if there is no such file."""
        content = self.files.read(path, keep_open=keep_open)
        try:
            return None if content is None else parser(content)
        except (ValueError, LookupError) as error:
            raise UnreadableError(f"{path} holds something unexpected: {content!r:.80}") from error

    def read(self, cgroup: str, knob: Knob) -> int | None:
        return self.parse(self.file(cgroup, knob), lambda content: knob.parse(content.decode().strip()))

    def usable_cpus(self, cgroup: str) -> int | None:
        """Return the CPUs that the cgroup can use. On v2 its own set may be empty, or wider than its parent's."""
        path = f"{self.folder(cgroup, 'cpuset')}/{'cpuset.cpus.effective' if self.v2 else 'cpuset.effective_cpus'}"
        own, effective = self.read(cgroup, CPUS), self.parse(path, lambda content: CPUS.parse(content.decode()))
        return (own & effective or effective) if own and effective else own or effective

    def period_us(self, cgroup: str) -> int:
        path = f"{self.folder(cgroup)}/{'cpu.max' if self.v2 else 'cpu.cfs_period_us'}"
        period_us = self.parse(path, lambda content: int(content.split()[1 if self.v2 else 0]))
        if period_us is None:
            raise GoneError(path)
        return period_us

    def spell(self, cgroup: str, knob: Knob, value: int) -> str:
        """Return the text that sets a knob to a value."""
        if not self.v2 and value == UNLIMITED and knob.v1_file != knob.name:
            return "-1"
        if self.v2 and knob is CPU_QUOTA_US:
            return f"{knob.render(value)} {self.period_us(cgroup)}"
        return knob.render(value)

    def close_except(self, cgroups: Iterable[str]) -> None:
        """Drop the descriptors that were kept for any other cgroup."""
        mounts = set(self._mounts.values())
        self.files.close_except({f"{mount}/{cgroup}" for cgroup in cgroups for mount in mounts})


def _parse_ids(content: bytes) -> list[int]:
    return list(map(int, content.split()))


def _v1_mount(root: Path, controller: str) -> Path:
    """Find a controller's folder. Several may share one, such as `cpu,cpuacct`, with or without a link to it."""
    shared = (path for path in root.glob("*,*") if controller in path.name.split(","))
    return root / controller if (root / controller).is_dir() else next(shared, root / controller)
